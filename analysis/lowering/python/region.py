"""The lowering driver: lowers the longest prefix of a region that compiles, with restarts."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import cached_property
from types import FunctionType
from typing import Any, NoReturn

from autopar.analysis import ir
from autopar.analysis.common.fp_errors import FpError
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import Aliasing
from autopar.analysis.host.effects import Effects
from autopar.analysis.ir.algebra import ZERO
from autopar.analysis.ir.traversal import rewrite, walk
from autopar.analysis.lowering import libraries  # noqa: F401
from autopar.analysis.lowering.containers.input_objects import InputObjects
from autopar.analysis.lowering.core import control, deferred_reads, fp_checks, scalars
from autopar.analysis.lowering.core.boxing import Boxer
from autopar.analysis.lowering.core.builder import (
    Builder,
    Failure,
    InferenceState,
    InlinedScope,
    limit_stores,
)
from autopar.analysis.lowering.core.effects import effects_of, written_arrays
from autopar.analysis.lowering.core.inputs import Inputs
from autopar.analysis.lowering.core.refusals import MixedTypes, TooLarge, Unsupported
from autopar.analysis.lowering.core.signals import PathEnded, Retry
from autopar.analysis.lowering.core.values import NONE, PyObjectValue, TupleValue, Unread, Value
from autopar.analysis.lowering.core.visitor import Visitor
from autopar.analysis.lowering.heap.heap import Heap
from autopar.analysis.lowering.numba.inline_njit import PYTHON_AND_NJIT
from autopar.analysis.lowering.python import rebinding, recursion
from autopar.analysis.lowering.python.body_facts import closed_over, nonlocal_names
from autopar.analysis.lowering.python.call_summaries import is_worth_a_dry_run
from autopar.analysis.lowering.python.loop_slices import LoopSlice
from autopar.analysis.lowering.python.statements import FLOWS, lives_in
from autopar.analysis.source import regions
from autopar.analysis.source.liveness import Live
from autopar.analysis.source.regions import RegionStart
from autopar.analysis.source.scopes import (
    Names,
    NestedScope,
    assigned_names,
    read_names,
    walk_scope,
)

_MAX_ATTEMPTS = 200
_CLOSING = NestedScope | ast.GeneratorExp


@dataclass(frozen=True)
class LoweringRequest:
    start: RegionStart
    function: FunctionType
    exact: bool
    objection_to: Callable[[FunctionType], str | None]
    fp_errors: frozenset[FpError] = frozenset()  # those that the kernel must notice
    has_fp_flags: bool = False  # and whether it may leave that to the processor's flags
    sliced_loops: Collection[regions.LoopId] = ()
    takes_options: bool = True  # else the strings among its own inputs are data
    takes_device_arrays: bool = False
    is_remote: bool = False  # its kernel may run on other machines
    is_independent: bool = False  # the function is a marked coroutine
    takes_side_exits: bool = False


@dataclass(frozen=True)
class BoxingCode:
    """Python source that acts on what a kernel returned; see `boxing`."""

    format: str
    lines: Sequence[str]
    validations: Sequence[str] = ()  # see `Boxer`


@dataclass
class Lowered:
    inputs: Inputs
    count: int  # of the start's statements that it covers
    body: ir.Body = ()
    spans: Sequence[ir.Span] = ()
    outcomes: list[BoxingCode] = field(default_factory=list)  # each ends by setting `result`
    failures: list[tuple[Failure, BoxingCode]] = field(default_factory=list)  # these set `operands`
    may_leave_loop: bool = False  # other tasks may run while its kernel does
    effects: Effects = field(default_factory=lambda: Effects())
    reads_fp_flags: bool = False
    refusal: Unsupported | None = None  # why the next statement is not covered
    pranges: set[ast.AST] = field(default_factory=set)  # see `Builder`
    has_work: bool = True  # see `Builder`
    is_only_text: bool = False  # it has no work but single operations on strings
    temporaries: dict[int, int] = field(default_factory=dict)  # see `Builder`


def lower_region(
    request: LoweringRequest,
    arguments: Sequence[Any],
    new_visitor: Callable[[], Visitor] = lambda: PYTHON_AND_NJIT,
) -> Lowered:
    """The result covers no statement at all if the first one has to run in CPython."""
    inference = InferenceState()
    try:
        return _lower_region(request, arguments, new_visitor, inference)
    finally:
        inference.schema = None  # which holds the call's objects


def _lower_region(
    request: LoweringRequest,
    arguments: Sequence[Any],
    new_visitor: Callable[[], Visitor],
    inference: InferenceState,
) -> Lowered:
    count, refusal = len(request.start.statements), None
    furthest = -1  # the statement that was refused last, with or without tables of objects
    conversions: dict[Hashable, Any] = {}
    texts = [] if request.takes_options else [a for a in arguments if type(a) is str]
    for _ in range(_MAX_ATTEMPTS):
        inference.facts.update(("text", id(text)) for text in texts)
        inputs = Inputs(arguments, inference.facts, conversions)
        inputs.takes_device_arrays = request.takes_device_arrays
        lowering = RegionLowering(request, inputs, inference, count, new_visitor())
        if inference.is_dry:
            inference.is_dry = lowering.dry_run() and bool(inference.summaries)
            inputs.release()
            continue
        try:
            return replace(lowering.run(), refusal=refusal)
        except Retry:
            inference.is_dry = bool(inference.summaries) and is_worth_a_dry_run(lowering.b)
            inputs.release()
            continue
        except (Unsupported, RecursionError) as error:
            inputs.release()
            if lowering.b.heap.is_unsettled:
                continue
            if lowering.position >= furthest:
                furthest = lowering.position
                latest = (
                    error.bare()
                    if isinstance(error, Unsupported)
                    else TooLarge("it nests too deeply")
                )
            if lowering.b.heap.grant_wishes():
                continue
            count, refusal, furthest = furthest, latest, -1
            inference.forget_facts()
        if count == 0:
            break
    return Lowered(inputs, 0, refusal=refusal or MixedTypes("its types do not settle"))


class RegionLowering:
    """One attempt at a region: its entry, its statements, and each way out of it."""

    def __init__(
        self,
        request: LoweringRequest,
        inputs: Inputs,
        inference: InferenceState,
        count: int,
        visitor: Visitor,
    ) -> None:
        b = self.b = Builder(visitor, inputs, inference, exact=request.exact)
        b.fp_errors, b.has_fp_flags = request.fp_errors, request.has_fp_flags
        b.sliced_loops, b.awaits_independent = request.sliced_loops, request.is_independent
        b.takes_side_exits, b.is_remote = request.takes_side_exits, request.is_remote
        start = self.start = request.start
        b.input_objects, b.heap = InputObjects(b), Heap(b)
        b.objection_to = request.objection_to
        self.position = 0  # of the statement being lowered
        self.statements = start.statements[:count]
        self.assigned = assigned_names(self.statements)
        b.rebound_cells = self.assigned & start.captured
        if start.source.is_module_level:
            inputs.rebound_globals = request.function.__globals__, self.assigned
        function = PyObjectValue(inputs.constant(request.function), request.function)
        b.scope = InlinedScope(start.source, function, start.variables, None, None)
        b.scope.always_live = closed_over(self.statements) | start.captured
        b.scope.leave = lambda value: self._leave(regions.RETURN, start.visible_on_return, value)
        b.scope.loops.append(
            {
                ast.Break: lambda: self._leave(regions.BREAK, start.visible_on_break),
                ast.Continue: lambda: self._leave(regions.CONTINUE, start.visible_on_continue),
            }
        )
        b.scope.nonlocals = nonlocal_names(self.statements) & self.assigned
        self._last_statement = start.source.node.body[-1]
        b.root = b.scope
        b.span = b.span_of(self.statements[0])
        b.failures.append(Failure(b.span, None, (), "a product of floats is not finite"))
        b.env = {(b.scope, name): Unread(k) for k, name in enumerate(start.inputs)}
        b.input_objects.globals.open(is_one_statement=count == 1)
        self._exits: list[tuple[control.JoinPoint, int, int, Names]] = []
        self._assigned_so_far: set[str] = set()
        self._unseen_failures = self._stores = 0
        self._outcomes: list[BoxingCode] = []

    def dry_run(self) -> bool:
        """Whether inference has learnt something. A refusal is left for a true attempt to meet."""
        try:
            self._with_exits()
        except Retry:
            return True
        except (Unsupported, RecursionError):
            pass
        return False

    def run(self) -> Lowered:
        b = self.b
        self._with_exits()
        b.heap.close()
        raised = self._count_raised_natively()
        b.failures[raised:] = [replace(f, action=None, operands=()) for f in b.failures[raised:]]
        boxers = [Boxer(b) for _ in b.failures]
        failures = []
        for failure, boxer in zip(b.failures, boxers, strict=True):
            operands = boxer.source(TupleValue(failure.operands))
            failures.append((failure, BoxingCode(boxer.format, [f"operands = {operands}"])))

        def completed(statement: ir.Stmt) -> list[ir.Stmt]:
            if isinstance(statement, ir.Check):
                failure = b.failures[statement.failure]
                replays, ends_slice = (
                    not failure.action,
                    failure.is_side_exit and self.start.is_head,
                )
                operands = (*statement.operands, *boxers[statement.failure].scalars)
                return [
                    replace(statement, operands=operands, replays=replays, ends_slice=ends_slice)
                ]
            return [statement]

        body = b.heap.privatised(rewrite((*b.prologue, *b.body), completed))
        deferred_reads.verify(b, body)
        program = ir.Program(tuple(b.inputs.native.values()), (), body, b.exact)
        fp_checks.require_flagged_results_used(b, program)
        writes = b.input_objects.close(program)
        self._outcomes = [replace(o, lines=[*writes, *o.lines]) for o in self._outcomes]
        count, effects = len(self.statements), self._effects(program)
        # `gather` suspends, but only work that nobody can see may be moved to that moment.
        is_unseen = effects.is_pure and not b.inputs.rng_records
        return Lowered(
            b.inputs,
            count,
            body,
            b.spans,
            self._outcomes,
            failures,
            b.awaits_independent or (b.gathers and is_unseen),
            effects,
            bool(b.flagged),
            pranges=b.pranges,
            has_work=b.has_work,
            is_only_text=not b.has_work
            and any(isinstance(s, ir.For) and s.on_characters for s in walk(body)),
            temporaries=b.temporaries,
        )

    def _effects(self, program: ir.Program) -> Effects:
        b = self.b
        start, shared = self.start, self.start.captured - self._private_cells
        for span, loop in b.outer_loops.items():
            if loop.statement and not span.caller and read_names([loop.statement]) & shared:
                b.outer_loops[span] = replace(loop, reads_shared=True)
        variables = self.assigned & start.visible_on_exception - self._private_cells
        return effects_of(b, program, variables)

    @cached_property
    def _private_cells(self) -> Names:
        """The function's own cells, where no other code is left to read them once it has ended."""
        own = self.start.captured.intersection(self.start.source.code.co_cellvars)
        return own if self._makes_every_closure() else frozenset()

    def _count_raised_natively(self) -> int:
        """How many of the failures need no replay, as they come before any effect."""
        b = self.b
        inputs = tuple(b.inputs.native.values())
        program = ir.Program(inputs, (), (*b.prologue, *b.body), b.exact)
        has_effects = b.inputs.rng_records or written_arrays(b, program, Aliasing(program))
        if has_effects or b.leaves_errors_to_cpython or self.start.is_head:
            return 0
        return self._unseen_failures

    def _note_if_unseen(self) -> None:
        """Called after each statement, to find those that change nothing for a handler to see."""
        b = self.b
        self._assigned_so_far |= assigned_names([self.statements[self.position]])
        visible = self.start.visible_on_exception - self._private_cells
        if not b.input_objects.writes_back and self._assigned_so_far.isdisjoint(visible):
            self._unseen_failures = len(b.failures)

    def _statement(self, live: Live) -> None:
        b, first = self.b, len(self.b.body)
        changes, loops = len(b.changed), len(b.outer_loops)
        try:
            b.statement(self.statements[self.position], live)
        except PathEnded:
            self._count_stores(b.body[first:])
            raise
        finally:
            self._note_if_unseen()
        self._count_stores(b.body[first:])
        if len(b.outer_loops) > loops:
            b.changed_by_loops.update(*(items.places for items in b.changed[changes:]))

    def _count_stores(self, body: Sequence[ir.Stmt]) -> None:
        """The builder counts only places in the source, of which each may write many times."""
        self._stores += sum(isinstance(statement, ir.Store) for statement in walk(body))
        limit_stores(self._stores)

    def _with_exits(self) -> None:
        """Lowers the statements, and after them the ending of each jump out of the region."""
        b = self.b
        start, before, horizon = self.start, b.env, ir.next_serial()
        after = start.visible_after[len(self.statements) - 1]
        live = Live(
            after, start.visible_on_return, start.visible_on_break, start.visible_on_continue
        )
        b.env = dict(before)
        with b.nested() as body, suppress(PathEnded):
            if start.is_head:
                self._slice(live)
            if result := recursion.as_first_call(b, start, self.statements):
                self._return(result)
            for position, around in enumerate(lives_in(self.statements, live)):
                self.position = position
                self._statement(around)
            self._finish(None, after, NONE)
        for join_point, position, kind, visible in self._exits:
            self.position = position
            with b.nested() as outer, suppress(PathEnded):
                self._finish(kind, visible, control.close(b, join_point, body, [], before, horizon))
            body = outer
        b.body += body

    def _slice(self, live: Live) -> NoReturn:
        """Ends with `continue` if the loop is to go on, and with `break` if it is over."""
        b = self.b
        (loop,), start = self.statements, self.start
        assert isinstance(loop, ast.For | ast.While)
        description, first, count = (
            control.value_of(b, b.env, (b.root, name)) for name in regions.SLICE_INPUTS[:3]
        )
        part = LoopSlice(
            description,
            scalars.as_index(b, first) if isinstance(loop, ast.For) else ZERO,
            scalars.as_index(b, count),
            lambda: self._leave(regions.CONTINUE, start.visible_at_head),
        )
        # A handler may raise before the loop's `else`, or its next iteration, assigns anything.
        b.visitor.loop(b, loop, replace(live, after=live.after | start.visible_at_head), part)
        self._finish(regions.BREAK, live.after, NONE)

    def _return(self, result: Value) -> NoReturn:
        """Ends the whole function, through any statement that can."""
        returning = [k for k, s in enumerate(self.statements) if ast.Return in FLOWS.of(s).exits]
        self.position = returning[0] if returning else len(self.statements) - 1
        self._finish(regions.RETURN if returning else None, frozenset(), result)

    def _leave(self, kind: int, visible: Names, value: Value = NONE) -> NoReturn:
        b = self.b
        join_point = control.JoinPoint(b.root, visible)
        is_nested = b.span.node is not self.statements[self.position]
        if not is_nested:
            self._finish(kind, visible, value)
        self._exits.append((join_point, self.position, kind, visible))
        control.jump(b, join_point, value)

    def _finish(self, kind: int | None, visible: Names, value: Value) -> NoReturn:
        b = self.b
        b.heap.settle()
        boxer = Boxer(b)
        b.input_objects.write_back_copies(boxer)
        entries = [f"{regions.STOP}: {self.start.first + self.position}"]
        if kind:
            entries.append(f"{regions.EXIT}: {kind}, {regions.VALUE}: {boxer.source(value)}")
        is_last = self.statements[self.position] is self._last_statement
        is_over = kind == regions.RETURN or (is_last and kind != regions.CONTINUE)
        if is_over:
            visible -= self._private_cells
        named, later = rebinding.variables(self, boxer, self.assigned, visible, is_over=is_over)
        entries += named
        later += b.input_objects.last_writes(boxer)
        later += [b.deferred_calls.source(boxer)] if b.deferred_calls else []
        lines = [*boxer.definitions, f"result = {{{', '.join(entries)}}}", *later]
        b.emit(
            ir.RegionExit(len(self._outcomes), tuple(boxer.scalars), tuple(boxer.arrays), b.span)
        )
        self._outcomes.append(BoxingCode(boxer.format, lines, boxer.validations))
        raise PathEnded

    def _makes_every_closure(self) -> bool:
        """If so, nothing is left to read the function's own cells once it has returned."""
        start = self.start
        made = set(walk_scope(self.statements))
        nested = (n for n in walk_scope(start.source.node.body) if isinstance(n, _CLOSING))
        is_watched = start.handled or start.in_loop or start.visible_on_return != start.captured
        return not is_watched and made.issuperset(nested)
