"""Function splitting: in a large region, each array operation gets a function of its own.

LLVM's time grows faster than the size of a function. What is left between the calls needs no
optimising, and operations of one form share their code.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.ir import Body, Stmt
from autopar.analysis.ir.parallel import DEFAULT_LAUNCH, Chunks, ParallelFor
from autopar.analysis.ir.traversal import assigned, bodies, has_loop, open_exits, walk
from autopar.backends.cpu.codegen.expressions import CodegenUnit
from autopar.backends.cpu.codegen.launch_layout import VariableRecord, in_order_of_use
from autopar.backends.cpu.codegen.statements import StatementWriter
from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm.builder import I32, PTR, Function, SsaValue
from autopar.backends.schedule.directives import Directive
from autopar.backends.schedule.loop_kinds import LoopKind

# Of innermost loops of array operations. So many compile quickly enough in one function.
_MOST_IN_THE_ENTRY = 32  # where they may be so short that a call would slow them
_MOST_IN_A_TILE = 8
_MOVABLE = (
    ir.Assign,
    ir.Store,
    ir.Allocate,
    ir.Check,
    ir.If,
    ir.For,
    ir.While,
    ir.Block,
    ir.Exit,
    ir.ExternalCall,
    ir.RngOp,
)


def is_large(body: Body, *, is_tile: bool = False) -> bool:
    count = sum(isinstance(s, ir.For) and s.from_numpy and not has_loop(s.body) for s in walk(body))
    return count > (_MOST_IN_A_TILE if is_tile else _MOST_IN_THE_ENTRY)


def chunk_can_stand_in(plan: Chunks) -> bool:
    """Whether a lone chunk does just what the loop's serial version would."""
    has_state = plan.is_ordered or plan.opening or plan.results or plan.merge
    return not has_state and plan.options == DEFAULT_LAUNCH and _is_movable(plan.body)


def needs_a_launch(plan: Chunks) -> bool:
    """A chunk's allocations count on an arena of their own, and might reuse a caller's buffers."""
    return any(isinstance(s, ir.Allocate) and s.place == "arena" for s in walk(plan.body))


def _is_movable(body: Body) -> bool:
    for s in walk(body):
        plan = getattr(s, "plan", None)
        if type(s) not in _MOVABLE or isinstance(plan, Directive) or plan is LoopKind.IN_STEP:
            return False
    return not open_exits(body)


def _is_an_array_operation(loop: ir.For | ir.While) -> bool:
    """Or a few of them in one loop, as over strips, or over the rows of a tile."""
    if isinstance(getattr(loop, "plan", None), LoopKind):
        return False
    if isinstance(loop, ir.For) and loop.from_numpy:
        return True
    inner = [s for s in walk(loop.body) if isinstance(s, ir.For) and not has_loop(s.body)]
    return 0 < len(inner) <= _MOST_IN_A_TILE and all(s.from_numpy for s in inner)


def _is_a_call(s: Stmt) -> bool:
    return isinstance(s, ParallelFor) or (isinstance(s, ir.For) and s.from_numpy)


def to_outline(body: Body, *, is_repeated: bool = False) -> set[Stmt]:
    """The array operations, and any other small loop that runs no more often than those."""
    found: set[Stmt] = set()
    for s in body:
        if isinstance(s, ParallelFor):
            found |= to_outline(s.chunks.serial, is_repeated=is_repeated)
        elif not isinstance(s, ir.For | ir.While):
            found.update(*(to_outline(inner, is_repeated=is_repeated) for inner in bodies(s)))
        elif _is_movable((s,)) and (
            _is_an_array_operation(s) or not (is_repeated or is_large(s.body, is_tile=True))
        ):
            found.add(s)
        elif not isinstance(s, ir.RecursiveFunction):
            found |= to_outline(s.body, is_repeated=not any(map(_is_a_call, s.body)))
    return found


def is_glue(body: Body, outlined: Collection[Stmt]) -> bool:
    """Whether each loop among the statements is sure to spend its time in other functions."""

    def calls(statements: Body) -> bool:
        return any(
            s in outlined
            or isinstance(s, ParallelFor)
            or (isinstance(s, ir.For | ir.Block) and calls(s.body))
            for s in statements
        )

    for s in body:
        if isinstance(s, ParallelFor):
            inner: tuple[Body, ...] = (s.chunks.serial, s.chunks.merge)
        elif s in outlined:
            continue
        elif isinstance(s, ir.For | ir.While) and not calls(s.body):
            return False
        else:
            inner = bodies(s)
        if not all(is_glue(each, outlined) for each in inner):
            return False
    return True


class SplittingWriter(StatementWriter):
    def call_outlined(self, nest: Stmt) -> None:
        if isinstance(nest, ir.For):  # so that loops which differ only in their range share code
            nest = replace(nest, start=self._named(nest.start), stop=self._named(nest.stop))
        changed = assigned([nest])
        variables = [v for v in in_order_of_use([nest]) if v.is_cell or v not in changed]
        given = VariableRecord(variables)
        results = VariableRecord((v for v in variables if v in changed), given.end)
        f = self.f
        with f.module.shared_function("nest", I32, [PTR, PTR], attributes="noinline") as inner:
            writer = _NestWriter(inner, nest, self.unit)
            writer.looks_ahead, writer.prefetched = self.looks_ahead, self.prefetched
            writer.write(given, results)
        record = f.reserve(f"[{results.end} x i8]")
        given.write(self, record)
        self.call_with_budget(inner.name, record)
        results.read(self, record)

    def _named(self, bound: ir.Expr) -> ir.Expr:
        if isinstance(bound, ir.Const | ir.Var):
            return bound
        variable = ir.Var("bound", bound.kind)
        self.bind(variable, self.parts(bound))
        return variable

    def call_with_budget(self, name: str, *arguments: SsaValue | int) -> None:
        """Calls a function that takes the task first, and gives a status."""
        abi.BUDGET(self.task).set(self.budget.get())
        status = self.f.call(name, I32, self.task, *arguments)
        self.budget.set(abi.BUDGET(self.task).get())
        self.stop_unless_ok(status)


class _NestWriter(StatementWriter):
    def __init__(self, f: Function, nest: Stmt, unit: CodegenUnit) -> None:
        super().__init__(f, f.arguments[0], unit)
        self._nest, self.alias_scopes = nest, unit.scopes_within([nest])

    def parallel_for(self, loop: ParallelFor) -> None:
        raise NotImplementedError("a nest that holds a parallel loop is not outlined")

    def write(self, given: VariableRecord, results: VariableRecord) -> None:
        f, record = self.f, self.f.arguments[1]
        given.read(self, record)
        self.body([self._nest])
        results.write(self, record)
        f.place(self.exit)
        abi.BUDGET(self.task).set(self.budget.get())
        f.ret(self.status.get())
