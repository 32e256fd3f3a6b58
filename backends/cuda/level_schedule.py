"""Level scheduling on the GPU: an indirect loop runs as one launch for each level.

The host gives each iteration a level above those of the earlier ones that it meets in memory. So
the iterations of a level are independent, and each element sees its accesses in the loop's order.
"""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.cost import work_of
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.array_reductions import verdict_with_array_reductions
from autopar.analysis.dependence.indirect import IndirectLoop, indirect_loop_of
from autopar.analysis.dependence.inspector import Inspection, inspection_of
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.dependence.recurrences import Recurrence
from autopar.analysis.ir import Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    ONE,
    ZERO,
    minus,
    op,
    plus,
    times,
)
from autopar.analysis.ir.traversal import assigned, copied, map_bodies, rewrite, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.parallel.irregular.level_inspector import MOST_ITERATIONS, LevelInspector
from autopar.backends.schedule.builder import IrBuilder

_NARROWEST_LEVELS, _FEWEST_ITERATIONS = 1024, 16384
# Levels that serve only once must cost this many times less than the loop.
_CHEAPER = 10


@dataclass(frozen=True)
class Level(ir.Annotation):
    """The plan of a loop whose iterations do not meet in these arrays."""

    written: tuple[ir.Array, ...]


def with_levels(program: ir.Program, *, force_parallel: bool) -> ir.Program:
    dependences = Dependences(program)

    def visit(body: Body, parent: Stmt | None, ahead: list[Stmt]) -> Body:
        return tuple(new for s in body for new in levelled(s, parent, ahead))

    def levelled(s: Stmt, parent: Stmt | None, ahead: list[Stmt]) -> Body:
        if isinstance(s, ir.RecursiveFunction):
            return (s,)
        if isinstance(s, ir.For):
            if not verdict_with_array_reductions(s, dependences)[0].conflict:
                return (s,)
            if levels := _levels_for(s, dependences, force_parallel):
                is_steady = parent is not None and levels.are_steady_in(parent)
                pays = force_parallel or is_steady or levels.are_cheap
                if program.decisions.allows(s.span, "spread", pays):
                    ahead += levels.finding * is_steady
                    return (*levels.finding * (not is_steady), *levels.running())
        own: list[Stmt] = []
        loop = s if isinstance(s, ir.For | ir.While) else None
        changed = map_bodies(s, lambda inner: visit(inner, loop, own))
        return (*own, changed)

    return replace(program, body=visit(program.body, None, []))


def _levels_for(loop: ir.For, dependences: Dependences, force_parallel: bool) -> _Levels | None:
    # An iteration that never ends might be run ahead of one that fails.
    if any(isinstance(s, ir.While) for s in walk(loop.body)):
        return None
    indirect = indirect_loop_of(loop, dependences)
    if indirect is None or any(
        dependences.aliasing.may_be_null(t.owner) for t in memory_accesses([loop])
    ):
        return None
    rest = indirect.rest
    if rest.conflict or rest.scans or rest.private or rest.appended:
        return None
    flow = TaintFlow(loop.body)
    if not all(_takes_any_order(recurrence, flow) for recurrence in rest.recurrences):
        return None
    inspection = inspection_of(indirect, dependences)
    return _Levels(indirect, inspection, dependences, force_parallel) if inspection else None


def _takes_any_order(recurrence: Recurrence, flow: TaintFlow) -> bool:
    test, cells = recurrence.test, recurrence.cells
    if test and (test.name != "lt" or test.is_negated):
        return False
    return recurrence.form == "associative" or all(
        _is_a_flag(cell, flow) for cell in cells[bool(test) :]
    )


def _is_a_flag(cell: Var, flow: TaintFlow) -> bool:
    """Whether the only new value that it can get is one constant."""
    holders, new = flow.cycle([cell]), set[Expr]()
    pending = [s.value for holder in holders for s in flow.assignments[holder]]
    while pending:
        value = pending.pop()
        if isinstance(value, ir.Op) and value.name == "select":
            pending += value.operands[1:]
        elif value not in holders:
            new.add(value)
    return len(new) == 1 and isinstance(new.pop(), ir.Const)


class _Levels:
    def __init__(
        self,
        indirect: IndirectLoop,
        inspection: Inspection,
        dependences: Dependences,
        force_parallel: bool,
    ) -> None:
        self._indirect, self._inspection, self._aliasing = (
            indirect,
            inspection,
            dependences.aliasing,
        )
        loop = self._loop = indirect.loop
        w = self._w = IrBuilder(loop.span, self._aliasing, None)
        self.are_cheap = _CHEAPER * work_of(inspection.body).typical < work_of(loop.body).typical
        with w.collecting() as finding:
            length, fewest = (
                minus(loop.stop, loop.start),
                1 if force_parallel else _FEWEST_ITERATIONS,
            )
            is_fit = op("and", op("le", fewest, length), op("le", length, MOST_ITERATIONS))
            count = w.read(ir.Op("select", ScalarType.I64, (is_fit, length, ZERO)))
            self._order = w.array("order", ScalarType.I32, count)
            self._starts = w.array("starts", ScalarType.I32, plus(count, 2), zeroed=True)
            self._depth = w.cell("depth", ZERO)  # zero if there are no levels to use
            with w.when(is_fit), w.block() as give_up:
                levels = w.array("levels", ScalarType.I32, count)
                depth = self._assign(levels, give_up)
                w.leave(
                    give_up,
                    op("lt", count, times(depth, 1 if force_parallel else _NARROWEST_LEVELS)),
                )
                self._sort(levels, depth)
                w.set(self._depth, depth)
        self.finding: Body = tuple(finding)

    def are_steady_in(self, outer: Stmt) -> bool:
        written = [access.owner for access in memory_accesses([outer]) if access.writes]
        read = (
            access.owner for access in memory_accesses(self._inspection.body) if not access.writes
        )
        is_changed = any(
            self._aliasing.may_overlap(one, other) for one in read for other in written
        )
        return not is_changed and exposed(self.finding).isdisjoint(assigned([outer]))

    def _assign(self, levels: ir.Array, give_up: ir.Label) -> Expr:
        """Numbers the levels from one, and counts each one's members in the place after its own."""
        w = self._w
        inspector = LevelInspector(w, self._loop, self._inspection, give_up)
        depth = w.cell("deepest", ZERO)
        with w.count(ZERO, levels.shape[0]) as iteration:
            level = inspector.assign_level(iteration, w.cell("below", ZERO))
            w.store(levels, (iteration,), level)
            self._increase(plus(level, 1), ONE)
            w.set(depth, op("max", w.read(depth), level))
        return w.read(depth)

    def _increase(self, place: Expr, amount: Expr) -> Expr:
        before = self._w.number(self._starts, place)
        self._w.store(self._starts, (place,), plus(before, amount))
        return before

    def _sort(self, levels: ir.Array, depth: Expr) -> None:
        """Each level's start moves on as it is filled, and so becomes that of the next."""
        w = self._w
        with w.count(ONE, plus(depth, 1)) as level:
            self._increase(plus(level, 1), w.number(self._starts, level))
        with w.count(ZERO, levels.shape[0]) as iteration:
            w.store(self._order, (self._increase(w.number(levels, iteration), ONE),), iteration)

    def running(self) -> Body:
        w, loop, rest = self._w, self._loop, self._indirect.rest
        extremes = [r.cells[0] for r in rest.recurrences if r.test and r.cells[0].kind.is_float]
        with w.collecting() as by_level:
            before = [w.read(cell) for cell in extremes]
            with w.count(ZERO, w.read(self._depth)) as level:
                first, end = w.number(self._starts, level), w.number(self._starts, plus(level, 1))
                place = Var("place", ScalarType.I64)
                with w.collecting() as body:
                    index = w.read(plus(loop.start, w.number(self._order, place)))
                    w.emit(*rewrite(copied(loop.body, {loop.index: index}), _replaying))
                plan = Level(self._indirect.written)
                w.emit(
                    replace(loop, index=place, start=first, stop=end, body=tuple(body), plan=plan)
                )
            for cell, old in zip(extremes, before, strict=True):
                # Only the order could tell which of the two zeros wins.
                is_clear = op("or", op("ne", w.read(cell), 0), op("eq", old, 0))
                w.emit(ir.Check(is_clear, ir.REGROUPING_FAILURE, (), True, loop.span))
        with w.collecting() as either:
            has_levels = op("and", op("lt", 0, w.read(self._depth)), rest.guard)
            w.emit(ir.If(has_levels, tuple(by_level), (loop,), loop.span))
        return tuple(either)


def _replaying(s: Stmt) -> Body:
    """Out of order, the first failure may not be the loop's first. CPython finds that one."""
    if isinstance(s, ir.Check) and not s.replays:
        return (ir.Check(s.condition, ir.REGROUPING_FAILURE, (), True, s.span),)
    return (s,)
