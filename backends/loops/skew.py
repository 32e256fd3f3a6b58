"""Loop skewing: the parts from which a loop of stencil sweeps is reordered, bit for bit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce

from autopar.analysis import ir
from autopar.analysis.dataflow.cost import Work, work_expression, work_of
from autopar.analysis.dependence.distances import SkewedBody, SkewedLoop
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import TRUE, ZERO, cast, integer, minus, op, plus, select, times
from autopar.analysis.ir.builder import StatementBuilder
from autopar.analysis.ir.traversal import assigned, copied, in_order, rewrite, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.schedule import runtime_params
from autopar.backends.schedule.loop_kinds import LoopKind
from autopar.backends.schedule.options import GRAIN

FAR = 1 << 58  # beyond every position
_LONGEST = 1 << 40
_WAVE_WORK = 4_000  # of one sweep in one wave, in simple instructions


def ceiling(dividend: Expr, divisor: Expr | int) -> Expr:
    return op("floordiv", plus(dividend, divisor, -1), divisor)


def clamp(least: Expr | int, value: Expr, most: Expr | int) -> Expr:
    return op("max", op("min", value, most), least)


class TileBuilder(StatementBuilder):
    """Adds the sizes and edges of tiles, as variables with known limits."""

    def size(self, name: str, value: Expr) -> Var:
        """Names a count. Its limits keep the passes from writing it out at every use."""
        return self.name(name, value, (0, FAR))

    def position(self, name: str, value: Expr) -> Var:
        return self.name(name, value, (-2 * FAR, 2 * FAR))

    def slice(self, number: Expr, count: Expr, first: Expr, width: Expr) -> tuple[Var, Var]:
        """One of `count` runs of positions. The outermost are open, so that none is missed."""
        low = plus(first, times(number, width))
        return (
            self.position("low", select(op("eq", number, 0), integer(-FAR), low)),
            self.position(
                "high", select(op("eq", plus(number, 1), count), integer(FAR), plus(low, width))
            ),
        )


class SkewedNest:
    def __init__(
        self, loop: ir.For, found: SkewedBody, dependences: Dependences, *, force_parallel: bool
    ) -> None:
        self.loop, self.found, self.dependences, self.force_parallel = (
            loop,
            found,
            dependences,
            force_parallel,
        )
        self.moving = [sweep.loop for sweep in found.sweeps if sweep.loop]
        self._scalars = tuple(part for part in found.parts if not isinstance(part, SkewedLoop))
        array, axis = found.axes[0]
        self.prologue = self.builder()
        self.extent = self.prologue.size("extent", op("max", array.shape[axis], 1))
        self.steps = self.prologue.size("steps", clamp(0, minus(loop.stop, loop.start), FAR))
        self.work_each = self.prologue.size("work", self._work_at_a_position())

    def builder(self, start: Body = ()) -> TileBuilder:
        return TileBuilder(self.loop.span, start)

    def tuned(self, gene: str, rule: Expr) -> Expr:
        return runtime_params.tuned(self.dependences.program.decisions, self.loop.span, gene, rule)

    def _work_at_a_position(self) -> Expr:
        varying = assigned([self.loop])
        terms: dict[tuple[Expr, ...], float] = {}
        for loop in self.moving:
            for lengths, weight in work_of(loop.body).terms.items():
                known = tuple(length for length in lengths if not length.variables & varying)
                terms[known] = terms.get(known, 0) + weight
        work = work_expression(Work(terms, is_guess=False))
        return clamp(1, cast(op("min", work, float(_LONGEST)), ScalarType.I64), _LONGEST)

    def has_work_for(self, grains: int, steps: Expr) -> Expr:
        sizes = (cast(n, ScalarType.F64) for n in (self.work_each, self.extent, steps))
        return (
            TRUE
            if self.force_parallel
            else op("le", grains * GRAIN, reduce(partial(op, "mul"), sizes))
        )

    @property
    def wave_width(self) -> Expr:
        return ceiling(integer(_WAVE_WORK * len(self.moving)), self.work_each)

    @property
    def bytes_at_a_position(self) -> Expr:
        origins = self.dependences.aliasing.origins
        strides = (
            (op("min", op("abs", a.strides[axis]), _LONGEST), a) for a, axis in self.found.axes
        )
        return op("max", plus(*(times(stride, len(origins(a.owner))) for stride, a in strides)), 1)

    def keep_cells(self, out: TileBuilder) -> Body:
        """Notes the cells' present values, and gives the statements that put those back."""
        cells = (variable for variable in in_order(assigned(self._scalars)) if variable.is_cell)
        return tuple(Assign(cell, out.name(cell.name, cell), out.span) for cell in cells)

    def scalar_steps(
        self,
        start: Expr,
        stop: Expr,
        *,
        checks: bool,
        instead: Callable[[SkewedLoop], Body] = lambda _: (),
    ) -> Body:
        """Some steps without their sweeps, which takes the cells to where they are after those."""
        body = tuple(
            s for p in self.found.parts for s in (instead(p) if isinstance(p, SkewedLoop) else (p,))
        )
        return self._steps(start, stop, body if checks else _unchecked(body), LoopKind.BOOKKEEPING)

    def steps_within(
        self, start: Expr, stop: Expr, positions: Callable[[SkewedLoop], tuple[Expr, Expr]]
    ) -> Body:
        """Some steps, in each of which a sweep covers only the positions given for it."""

        def clipped(part: Stmt | SkewedLoop) -> Iterator[Stmt]:
            if not isinstance(part, SkewedLoop):
                yield from _unchecked((part,))
                return
            first, end = (minus(edge, part.base) for edge in positions(part))
            if part.loop:
                first, end = op("max", part.loop.start, first), op("min", part.loop.stop, end)
                plan = LoopKind.BOOKKEEPING if self._has_totals(part.loop) else part.loop.plan
                yield replace(part.loop, start=first, stop=end, plan=plan)
            else:
                is_reached = op("and", op("le", first, 0), op("lt", 0, end))
                yield ir.If(is_reached, part.body, (), self.loop.span)

        body = tuple(s for part in self.found.parts for s in clipped(part))
        return self._steps(start, stop, body, LoopKind.STEPS)

    def _has_totals(self, sweep: ir.For) -> bool:
        """Whether loops in it sum floats. Its iterations must then not be unrolled in groups.

        A group and a remainder sum in different orders, and the threads decide where a run ends.
        """
        for loop in (s for s in walk(sweep.body) if isinstance(s, ir.For)):
            totals = self.dependences.recurrences(loop, loop.body)
            # An element that a loop keeps updating will be held in a register, and so be a total.
            varying = assigned([loop])
            elements = (
                s.array
                for s in walk(loop.body)
                if isinstance(s, ir.Store) and not any(i.variables & varying for i in s.indices)
            )
            if any(r.operation == "add" and r.cells[0].kind.is_inexact for r in totals) or any(
                array.kind.is_inexact for array in elements
            ):
                return True
        return False

    def _steps(self, start: Expr, stop: Expr, body: Body, loop_kind: LoopKind) -> Body:
        return copied((replace(self.loop, start=start, stop=stop, body=body, plan=loop_kind),))

    def counted(self, index: Var, count: Expr, body: Iterable[Stmt], loop_kind: LoopKind) -> ir.For:
        return replace(
            self.loop, index=index, start=ZERO, stop=count, body=tuple(body), plan=loop_kind
        )


def _unchecked(body: Body) -> Body:
    return rewrite(body, lambda s: () if isinstance(s, ir.Check) else (s,))
