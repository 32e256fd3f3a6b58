"""The IR builder: statements so far, the variable environment, and run-time checks."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import field, replace
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn

from autopar.analysis import ir
from autopar.analysis.common.fp_errors import FpError
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.limits import MOST_STORES, InliningBudget
from autopar.analysis.common.reasons import Reason
from autopar.analysis.dataflow.alias import memory_accesses_of
from autopar.analysis.dataflow.assumptions import Assumptions
from autopar.analysis.ir import Expr, Span, Stmt, Var
from autopar.analysis.ir.algebra import FALSE, TRUE, negate, op
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.inputs import Inputs
from autopar.analysis.lowering.core.list_values import ItemType, ListValue, Nesting, RowPool
from autopar.analysis.lowering.core.refusals import ExactBits, TooLarge, Unsupported
from autopar.analysis.lowering.core.signals import PathEnded, Retry
from autopar.analysis.lowering.core.values import Key, PyObjectValue, Value, Visit
from autopar.analysis.lowering.core.visitor import Keywords, Visitor
from autopar.analysis.source.functions import FunctionSource
from autopar.analysis.source.liveness import Live
from autopar.analysis.source.regions import LoopId
from autopar.analysis.source.scopes import Loop, Names

if TYPE_CHECKING:
    from autopar.analysis.lowering.containers.input_objects import InputObjects
    from autopar.analysis.lowering.core.control import Edge
    from autopar.analysis.lowering.core.deferred_reads import DeferredCopy
    from autopar.analysis.lowering.core.layouts import Layout
    from autopar.analysis.lowering.heap.heap import Heap
    from autopar.analysis.lowering.heap.schema import Schema
    from autopar.analysis.lowering.numba.inline_njit import NjitCall
    from autopar.analysis.lowering.python.deferred_calls import DeferredCalls
    from autopar.analysis.lowering.python.recursion import Activation

# Far above real code; a region that passes it is left to CPython before compiling takes long.
MAX_STATEMENTS = 60_000
MAX_EXPRESSION_SIZE = 40


def limit_stores(count: int) -> None:
    if count > MOST_STORES:
        raise TooLarge(f"it writes to arrays in over {MOST_STORES} places")


@dataclass(eq=False)
class InlinedScope:
    """The namespace of one inlined call or comprehension."""

    source: FunctionSource
    function: PyObjectValue  # whose globals and cells it sees
    names: frozenset[str]
    parent: InlinedScope | None
    caller: Span | None
    always_live: frozenset[str] = frozenset()
    give: Visit | None = None  # in a generator: lowers what its consumer does with an item
    consumer_keys: Sequence[Key] = ()  # what that changes, so that the loops here must carry it
    is_comprehension: bool = False
    nonlocals: frozenset[str] = frozenset()  # its variables that inner functions may assign
    leave: Callable[[Value], NoReturn] | None = None
    loops: list[dict[type[ast.stmt], Callable[[], NoReturn]]] = field(default_factory=list)
    is_prelude: bool = False  # one of autopar's own, whose indices and counters need no checks
    is_shared: bool = False  # it holds an object's attributes, which any call may assign
    serial: int = field(default_factory=ir.next_serial)


@dataclass(frozen=True)
class FpWarning:
    """What the host needs in order to give one of NumPy's warnings itself."""

    operation: str
    namespace: dict[str, Any]  # the globals of the code that does it
    kind: Expr  # an `FpError`


@dataclass(frozen=True)
class OuterLoop:
    """One of the user's loops that lies in no other."""

    statement: Loop | None  # None for a comprehension or the like
    carried: Sequence[Key]
    reads_shared: bool  # an attribute, a global or another variable that other code can assign
    reads_containers: bool  # among the inputs
    follows_write_back: bool  # which the host can make only after it


@dataclass(frozen=True)
class Failure:
    """How the host raises an error: it calls `action`, as if at `span`, on the operands."""

    span: Span
    action: Callable[..., Any] | None  # None: run the region in CPython instead
    operands: tuple[Value, ...]
    reason: str = ""
    raises: type[Exception] | None = (
        None  # if CPython is sure to raise this, for a handler to catch
    )
    warning: FpWarning | None = None
    loop: Loop | None = None  # the outermost loop statement around it
    is_side_exit: bool = False


@dataclass(frozen=True)
class SideExit:
    """A branch that is left to CPython; see `side_exits`."""

    reason: Reason
    source: FunctionSource  # of the cause
    cause: ast.stmt | ast.expr
    statements: Sequence[ast.stmt]
    is_scheduled: bool  # see `Odds`


@dataclass
class InferenceState:
    """What earlier attempts at the same region found out."""

    item_layouts: dict[Hashable, Layout] = field(default_factory=dict)
    # For each recursive function, by its first statement: the parameters that its calls change.
    recursive: dict[ast.stmt, set[str]] = field(default_factory=dict)
    nestings: dict[Hashable, Nesting] = field(default_factory=dict)
    # For each place whose lists share their rows with others: the one that names their pool.
    pooled: dict[Hashable, Hashable] = field(default_factory=dict)
    addressed: set[Hashable] = field(default_factory=set)  # places; see `text_storage`
    texts: dict[int, str | bytes] = field(default_factory=dict)  # constants used as data, by id
    facts: set[Hashable] = field(default_factory=set)  # see `Builder.refine_and_restart`
    schema: Schema | None = None  # of the tables of objects
    eager: bool = False  # compute each array expression at once
    widens_float32: bool = False  # an approximate float32 array goes on to become float64
    # By the route of an `if`, and the outcome of its test.
    exits: dict[Hashable, SideExit] = field(default_factory=dict)
    # By the route of a long call: its result, and whether that is fresh. See `call_summaries`.
    summaries: dict[Hashable, tuple[Layout, bool]] = field(default_factory=dict)
    is_dry: bool = False

    def forget_facts(self) -> None:
        """For when some statements are dropped, whose facts would only cost the rest."""
        vars(self).update(vars(InferenceState(recursive=self.recursive, exits=self.exits)))


class Builder:
    """All the state of one attempt at lowering a region. Lowering functions take it as `b`."""

    root: InlinedScope  # the region's own
    scope: InlinedScope
    span: Span
    input_objects: InputObjects
    heap: Heap
    # Says why a function may not be inlined, or gives None if it may.
    objection_to: Callable[[FunctionType], str | None]

    def __init__(
        self, visitor: Visitor, inputs: Inputs, inference: InferenceState, *, exact: bool
    ) -> None:
        self.visitor = visitor
        # Bound here, as a method that forwards would cost a frame at each level of nesting.
        self.value: Callable[[ast.expr], Value] = MethodType(visitor.expression, self)
        self.test: Callable[[ast.expr], Expr] = MethodType(visitor.condition, self)
        self.variable: Callable[[str], Value] = MethodType(visitor.load, self)
        self.bind_name: Callable[[str, Value], None] = MethodType(visitor.store, self)
        self.bind: Callable[[ast.expr, Value], None] = MethodType(visitor.assignment, self)
        self.statement: Callable[[ast.stmt, Live], None] = MethodType(visitor.statement, self)
        self.block: Callable[[Sequence[ast.stmt], Live], None] = MethodType(visitor.block, self)
        self.inputs, self.inference = inputs, inference
        self.assumptions: Assumptions = inputs.assumptions
        self.exact = exact
        self.fp_errors: frozenset[FpError] = frozenset()  # those that must be noticed here
        self.raises_fp_errors = False  # here, and not only outside the region
        self.has_fp_flags = False  # whether the kernel may read the processor's
        self.flagged: list[tuple[Expr, Span]] = []  # the results for which it counts on them
        self.namespaces: dict[FunctionSource, dict[str, Any]] = {}
        self.definitions: dict[Expr, Expr] = {}  # of the variables that `let` has made
        self.outer_loops: dict[Span, OuterLoop] = {}
        self.recursion_reads_shared = False  # see `OuterLoop`
        self.outer_statement: Loop | None = None  # the outermost loop statement that is open
        self.scratch: set[Expr] = set()  # the inputs that the host made only to watch the kernel
        self.prints = self.gathers = False
        self.env: dict[Key, Value] = {}
        self.body: list[Stmt] = []
        self.prologue: list[Stmt] = []
        self.spans: list[Span] = []
        self.failures: list[Failure] = []
        self.edges: list[Edge] = []
        self.written: list[Expr] = []  # the owner in each write so far
        self.loaded: list[Expr] = []  # and in each read
        self.leaves_errors_to_cpython = False  # whether every failure replays
        self.deferred_calls: DeferredCalls | None = None
        # Inside `try`: deals with a check and gives None, or gives how it is to fail.
        self.divert: Callable[[Expr, Failure], Failure | None] | None = None
        self.numpy_depth = 0  # of the loops that the plain code runs inside NumPy
        self.deferred_copies: list[DeferredCopy] = []  # each one again whenever it is read
        self.epoch = 0
        self.unbound_reads = 0  # of variables that may have no value
        self.loop_depth = 0  # of the user's own loops
        # The open loops over short ranges, by index: the fact that would unroll each.
        self.short_loops: dict[Expr, Hashable] = {}
        self.has_work = False  # a loop that is more than overhead; see `overhead_loops`
        self.is_overhead = self.on_characters = False
        self.skips_refusals = False  # in a pass over a loop's body that only looks for types
        self.has_approximate_float32 = False
        self.resized: list[ItemType] = []
        self.changed: list[ItemType] = []  # those too whose items were only assigned
        self.initial: dict[Key, Value] = {}  # for the keys of shared scopes that `env` lacks
        # What was made in the present pass through the innermost loop, and is in no container yet.
        self.fresh: set[Hashable] = set()
        self.pass_start = 0  # a serial from when that pass began
        self.filling: set[Expr] = set()  # the lists that a comprehension is making
        self.sides: set[Expr] = set()  # the buffers whose lengths are a grid's height or width
        self.moved: set[Expr] = set()  # the lists whose items now lie in a container
        self.row_pools: dict[Hashable, RowPool] = {}  # see `InferenceState.pooled`
        self.changed_by_loops: set[Hashable] = set()  # places, in the region's earlier statements
        self.tuple_pool: ListValue | None = None  # see `long_tuples`
        # The owners of the arrays that a slice hands back only for the loop to go on with.
        self.for_next_slice: set[Expr] = set()
        self.pranges: set[ast.AST] = set()  # the calls of Numba's parallel ranges
        self.temporaries: dict[int, int] = {}  # by span: the bytes of the array that NumPy makes
        # The variables that the region assigns and that closures made elsewhere may read.
        self.rebound_cells: Names = frozenset()
        self.sliced_loops: Collection[LoopId] = ()  # those that run from their own heads
        self.takes_side_exits = self.is_remote = False
        self.summarised_variables = 0  # those made in the calls that a dry run would skip
        self.side_exits: list[SideExit] = []
        self.assumes_flags = False  # in the present test, what the inputs alone decide
        self.awaits_independent = False  # a marked coroutine
        self.inlined: tuple[Sequence[ast.stmt], ...] = ()  # the bodies that are being inlined
        self.activations: tuple[Activation, ...] = ()
        self.call_depth = 0  # in CPython's frames
        self.recursive_count = 0  # of the recursive functions lowered so far
        self.njit: NjitCall | None = None  # inside a function under `numba.njit`
        self._computed: dict[Expr, Var] = {}
        self._condition: Expr = TRUE
        self.inlining_budget = InliningBudget()
        self._emitted = 0
        self._storing: set[Span] = set()  # a loop is lowered again until its types settle
        self._span_of: dict[tuple[int, Span | None], Span] = {}

    def call(
        self,
        callee: Value,
        arguments: Sequence[Value],
        keywords: Keywords,
        *,
        is_awaited: bool = False,
    ) -> Value:
        """Lowers a call of any kind of function."""
        return self.visitor.call(self, callee, arguments, keywords, is_awaited)

    def kept_names(self, live: Names) -> Names:
        """The live variables, with those that inner functions may read at any time."""
        return live | self.scope.always_live

    @property
    def traps_fp(self) -> bool:
        """Whether any floating-point error must be noticed here."""
        return bool(self.fp_errors)

    def refine_and_restart(self, *facts: Hashable) -> None:
        """Adds facts to the inference state and restarts lowering, unless it has them already."""
        if not self.inference.facts.issuperset(facts):
            self.inference.facts.update(facts)
            raise Retry

    @contextmanager
    def overhead_loops(self) -> Iterator[None]:
        """Loops that only hash, compare or copy, as CPython does at least as fast in one step."""
        outer, self.is_overhead = self.is_overhead, True
        try:
            yield
        finally:
            self.is_overhead = outer

    @contextmanager
    def character_loops(self) -> Iterator[None]:
        """Overhead loops that make up one operation on strings; see `ir.For.on_characters`."""
        outer, self.on_characters = self.on_characters, True
        try:
            with self.overhead_loops():
                yield
        finally:
            self.on_characters = outer

    def at(self, node: ast.stmt | ast.expr) -> AbstractContextManager[None]:
        return self.at_span(self.span_of(node))

    def span_of(self, node: ast.stmt | ast.expr) -> Span:
        if self.scope.is_prelude:
            return self.span
        place = (id(node), self.scope.caller)
        if place not in self._span_of:
            self._span_of[place] = Span(len(self.spans), self.scope.source, node, self.scope.caller)
            self.spans.append(self._span_of[place])
            self.namespaces[self.scope.source] = self.scope.function.sample.__globals__
        return self._span_of[place]

    @contextmanager
    def at_span(self, span: Span) -> Iterator[None]:
        outer, self.span = self.span, span
        try:
            yield
        except Unsupported as refusal:
            refusal.span = refusal.span or span
            raise
        finally:
            self.span = outer

    @contextmanager
    def inside(self, scope: InlinedScope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    @contextmanager
    def nested(self, body: list[Stmt] | None = None) -> Iterator[list[Stmt]]:
        """Collects what is emitted into a list of its own."""
        outer = self.body, self._computed
        self.body, self._computed = [] if body is None else body, dict(self._computed)
        try:
            yield self.body
        finally:
            self.body, self._computed = outer

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is emitted runs once, before the region's first statement."""
        outer = self.env, self.fresh, self._condition
        self.env, self.fresh, self._condition = {}, set(), TRUE
        try:
            with self.nested() as body:
                self._computed = {}
                yield
        finally:
            self.env, self.fresh, self._condition = outer
        self.prologue += body

    def emit(self, statement: Stmt) -> None:
        self._emitted += 1
        if self._emitted > MAX_STATEMENTS:
            raise TooLarge(f"with its helpers, it needs over {MAX_STATEMENTS} operations")
        if isinstance(statement, ir.Store):
            self._storing.add(statement.span)
            limit_stores(len(self._storing))
        self.body.append(statement)
        for touch in memory_accesses_of(statement):
            (self.written if touch.writes else self.loaded).append(touch.owner)

    def read(self, changing: Expr, name: str = "t") -> Var:
        """The present value of a cell or of memory."""
        variable = Var(name, changing.kind)
        self.emit(ir.Assign(variable, changing, self.span))
        return variable

    def let(self, expr: Expr) -> Expr:
        """Names a result, unless it is index arithmetic, which analysis wants to see whole."""
        if isinstance(expr, ir.Const | Var):
            return expr
        if expr.kind in (ScalarType.I64, ScalarType.BOOL) and expr.size <= MAX_EXPRESSION_SIZE:
            return expr
        if expr not in self._computed:
            self._computed[expr] = self.read(expr)
            self.definitions[self._computed[expr]] = expr
        return self._computed[expr]

    def op(self, name: str, *operands: Expr | int | float) -> Expr:
        # A formula of the prelude would magnify the error of an approximation.
        is_strict = self.scope.is_prelude and TABLE[name].in_libm
        return self.let(op(f"libm_{name}" if is_strict else name, *operands))

    def hidden_key(self, name: str, value: Value) -> Key:
        """A variable that the user cannot name, such as the total of a `sum`."""
        scope = InlinedScope(self.scope.source, self.scope.function, frozenset({name}), None, None)
        self.env[scope, name] = value
        return scope, name

    @contextmanager
    def only_if(self, condition: Expr) -> Iterator[None]:
        """Waives the checks made inside, wherever the condition is false."""
        outer, self._condition = self._condition, op("and", self._condition, condition)
        try:
            yield
        finally:
            self._condition = outer

    @property
    def condition(self) -> Expr:
        """Where it is false, the values at hand may be arbitrary; see `only_if`."""
        return self._condition

    @property
    def is_unconditional(self) -> bool:
        return self._condition == TRUE

    def require(
        self,
        condition: Expr,
        action: Callable[..., Any],
        *operands: Value,
        raises: type[Exception] | None = None,
    ) -> None:
        """Unless the condition holds, raises what `action` raises for these operands."""
        self.check(condition, Failure(self.span, action, operands, raises=raises))

    def replay_unless(
        self, condition: Expr, reason: str, *, raises: type[Exception] | None = None
    ) -> None:
        self.check(condition, Failure(self.span, None, (), reason, raises))

    def fail(self, action: Callable[..., Any], *operands: Value) -> NoReturn:
        self.require(FALSE, action, *operands)
        raise PathEnded

    def check(self, condition: Expr, failure: Failure) -> None:
        if not self.visitor.keeps_check(condition, failure):
            return
        condition = op("or", negate(self._condition), condition)
        if condition == TRUE:
            return
        if unhandled := self.divert(condition, failure) if self.divert else failure:
            self.failures.append(replace(unhandled, loop=self.outer_statement))
            kind = (unhandled.warning.kind,) if unhandled.warning else ()
            number = len(self.failures) - 1
            self.emit(ir.Check(condition, number, kind, True, self.span, resumable=bool(kind)))

    def refuse_if_exact(self, what: str) -> None:
        if self.exact:
            raise ExactBits(f"only NumPy or CPython gives the very bits of {what}")
