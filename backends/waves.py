"""Reorders a loop of sweeps, so that threads can share it and its data stays in the cache.

Where positions are independent, each *tile* of them goes through all the steps by itself.
Otherwise a *wave* carries a few steps across the positions together, each trailing the one before,
and the next thread follows with the next few steps. Neither changes a bit of the result.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from autopar.analysis import ir
from autopar.analysis.algebra import (
    ONE,
    TRUE,
    ZERO,
    all_of,
    cast,
    integer,
    minus,
    op,
    plus,
    select,
    times,
)
from autopar.analysis.aliasing import touches
from autopar.analysis.cost import Work, work_expression, work_of
from autopar.analysis.dependence import Dependences
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.kinds import Kind
from autopar.analysis.sweeps import Sweep, Sweeps
from autopar.analysis.traversal import assigned, copied, has_loop, in_order, rewrite
from autopar.backends.hints import MOST_IN_STEP, THREADS, Hint
from autopar.backends.schedule import GRAIN

_CACHE_BYTES = 384 << 10  # of a core's own, less room for what only passes through
_STRIDED_TILE = 16
_SHORTEST_TILE = 64
# The work of one step on one tile or wave, in simple instructions.
_TILE_WORK, _STREAMING_TILE_WORK, _WAVE_WORK = 16_000, 32_000, 4_000
_FEWEST_STEPS, _MOST_STEPS = 4, 32
_LONGEST = 1 << 40
_FAR = 1 << 58


def _ceiling(dividend: Expr, divisor: Expr | int) -> Expr:
    return op("floordiv", plus(dividend, divisor, -1), divisor)


def _clamp(least: Expr | int, value: Expr, most: Expr | int) -> Expr:
    return op("max", op("min", value, most), least)


@dataclass
class Reordering:
    loop: ir.For
    found: Sweeps
    dependences: Dependences
    is_eager: bool

    def __post_init__(self) -> None:
        self._span, self.prologue = self.loop.span, list[Stmt]()
        array, axis = self.found.axes[0]
        self.extent = self._name("extent", op("max", array.shape[axis], 1))
        self.steps = self._size("steps", _clamp(0, minus(self.loop.stop, self.loop.start), _FAR))
        self._scalars = tuple(part for part in self.found.parts if not isinstance(part, Sweep))
        self._cells = [v for v in in_order(assigned(self._scalars)) if v.is_cell]
        self._moving = [sweep.loop for sweep in self.found.sweeps if sweep.loop]
        self._is_flat = not any(has_loop(loop.body) for loop in self._moving)
        self._work_each = self._size("work", self._work_at_a_position())

    def _name(
        self,
        name: str,
        value: Expr,
        into: list[Stmt] | None = None,
        limits: tuple[int, int] | None = None,
    ) -> Var:
        variable = Var(name, value.kind, limits=limits)
        (self.prologue if into is None else into).append(Assign(variable, value, self._span))
        return variable

    def _size(self, name: str, value: Expr, into: list[Stmt] | None = None) -> Var:
        """Names a count. Its limits keep the passes from writing it out at every use."""
        return self._name(name, value, into, (0, _FAR))

    def _work_at_a_position(self) -> Expr:
        varying = assigned([self.loop])
        terms: dict[tuple[Expr, ...], float] = {}
        for loop in self._moving:
            for lengths, weight in work_of(loop.body).terms.items():
                known = tuple(length for length in lengths if not length.variables & varying)
                terms[known] = terms.get(known, 0) + weight
        work = work_expression(Work(terms, is_guess=False))
        return _clamp(1, cast(op("min", work, float(_LONGEST)), Kind.I64), _LONGEST)

    def _has_work_for(self, grains: int) -> Expr:
        sizes = (cast(n, Kind.F64) for n in (self._work_each, self.extent, self.steps))
        return (
            TRUE
            if self.is_eager
            else op("le", float(grains * GRAIN), reduce(lambda x, y: op("mul", x, y), sizes))
        )

    def _keep_cells(self, into: list[Stmt]) -> Body:
        """Notes the cells' present values, and gives the statements that put those back."""
        return tuple(
            Assign(cell, self._name(cell.name, cell, into), self._span) for cell in self._cells
        )

    def _scalar_steps(self, start: Expr, stop: Expr, *, checks: bool) -> Body:
        body = self._scalars if checks else _unchecked(self._scalars)
        return copied(
            (
                replace(
                    self.loop, start=start, stop=stop, body=body, fused=(), plan=Hint.BOOKKEEPING
                ),
            )
        )

    def _steps_within(self, start: Expr, stop: Expr, low: Expr, high: Expr, lag: Expr) -> Body:
        """Some steps, in each of which the sweeps cover only positions from `low` to `high`."""

        def clipped(part: Stmt | Sweep) -> Iterator[Stmt]:
            if not isinstance(part, Sweep):
                yield from _unchecked((part,))
                return
            first, end = (minus(edge, plus(part.base, lag, part.delay)) for edge in (low, high))
            if part.loop:
                bounds: list[Stmt] = []
                first = self._name("first", op("max", part.loop.start, first), bounds)
                end = self._name("end", op("min", part.loop.stop, end), bounds)
                yield from (*bounds, replace(part.loop, start=first, stop=end))
            else:
                yield ir.If(
                    op("and", op("le", first, 0), op("lt", 0, end)), part.body, (), self._span
                )

        body = tuple(s for part in self.found.parts for s in clipped(part))
        return copied((replace(self.loop, start=start, stop=stop, body=body, plan=Hint.STEPS),))

    def _edges(
        self, number: Var, start: Expr, stop: Expr, width: Expr, into: list[Stmt]
    ) -> tuple[Expr, Expr]:
        """The positions of a tile or wave. The outermost are open, so that none can be missed."""
        low = plus(self.found.first, times(number, width))
        is_first, is_last = op("eq", number, start), op("eq", plus(number, 1), stop)
        return (
            self._name("low", select(is_first, integer(-_FAR), low), into),
            self._name("high", select(is_last, integer(_FAR), plus(low, width)), into),
        )

    def in_tiles(self) -> Body:
        loop, out = self.loop, list[Stmt]()
        arrays = [
            touch.array
            for touch in touches(loop.body)
            if touch.array and loop.index in {v for i in touch.indices for v in i.variables}
        ]
        width = _ceiling(integer(_STREAMING_TILE_WORK if arrays else _TILE_WORK), self._work_each)
        shortest = _SHORTEST_TILE if self._is_flat and not self.is_eager else 1
        if self._is_flat and any(
            a.strides[axis] != integer(a.kind.size) for a, axis in self.found.axes
        ):
            width, shortest = integer(_STRIDED_TILE), min(shortest, _STRIDED_TILE)
        # As many tiles for each thread, and each a whole number of cache lines.
        count = times(
            _ceiling(self.extent, times(self._size("width", width, out), THREADS)), THREADS
        )
        width = times(
            _ceiling(_ceiling(self.extent, self._size("count", count, out)), shortest), shortest
        )
        width = self._size("width", select(self._has_work_for(2), width, self.extent), out)
        count = self._size("tiles", _ceiling(self.extent, width), out)

        at_start = self._keep_cells(out)
        out += self._scalar_steps(loop.start, loop.stop, checks=True)
        at_end = self._keep_cells(out)
        number, tile = Var("tile", Kind.I64), list[Stmt](at_start)
        edges = self._edges(number, ZERO, count, width, tile)
        tile += self._steps_within(loop.start, loop.stop, *edges, ZERO)
        return (
            *out,
            ir.For(number, ZERO, count, tuple(tile), self._span, loop.from_numpy, plan=Hint.TILES),
            *at_end,
        )

    def _row_bytes(self) -> Expr:
        origins = self.dependences.aliasing.origins
        sizes = (
            times(op("min", op("abs", a.strides[axis]), _LONGEST), len(origins(a.owner)))
            for a, axis in self.found.axes
        )
        return op("max", plus(*sizes), 1)

    def in_waves(self, *, has_parallel_sweeps: bool) -> tuple[Expr, Body]:
        """When waves are the better way to run the loop, and the loop in waves."""
        loop, lag, extent = self.loop, max(self.found.lag, 1), self.extent
        row_bytes = self._size("row_bytes", self._row_bytes())
        width = _clamp(
            1,
            _ceiling(integer(_WAVE_WORK * len(self._moving)), self._work_each),
            op("floordiv", extent, times(THREADS, 4)),
        )
        width = self._size("width", width)
        cached = op("floordiv", minus(op("floordiv", _CACHE_BYTES, row_bytes), plus(width, 2)), lag)
        # A thread must be well across before the first of the others needs to follow it again.
        overlapping = op("floordiv", extent, times(THREADS, 4 * lag))
        depth = self._size(
            "depth", _clamp(1, _clamp(_FEWEST_STEPS, cached, _MOST_STEPS), overlapping)
        )
        conditions = [
            op("le", op("max", THREADS, 2), self.steps),
            op("lt", self.steps, _FAR),
            self._has_work_for(8),
        ]
        if not self.is_eager:
            conditions.append(op("le", 1, overlapping))
            bytes_each = op("floordiv", times(THREADS, 2 * _CACHE_BYTES), row_bytes)
            conditions.append(
                op("lt", bytes_each, extent) if has_parallel_sweeps else op("lt", 1, THREADS)
            )

        most = self._size(
            "most",
            op("max", times(op("floordiv", MOST_IN_STEP, THREADS), THREADS), MOST_IN_STEP // 2),
            out := list[Stmt](),
        )
        length = self._size("length", times(most, depth), out)
        number, body = Var("round", Kind.I64), list[Stmt]()
        start = self._name("start", plus(loop.start, times(number, length)), body)
        steps = self._size("steps", op("min", minus(loop.stop, start), length), body)
        blocks = op(
            "min", op("min", times(_ceiling(steps, times(depth, THREADS)), THREADS), most), steps
        )
        blocks = self._size("blocks", blocks, body)
        at_start = self._keep_cells(body)
        body += self._scalar_steps(start, plus(start, steps), checks=True)
        at_end = self._keep_cells(body)
        block = Var("block", Kind.I64)
        crossing = (*at_start, *self._crossing(start, steps, block, blocks, width))
        body += [
            ir.For(block, ZERO, blocks, crossing, self._span, loop.from_numpy, plan=Hint.PIPELINE),
            *at_end,
        ]
        rounds = ir.For(
            number,
            ZERO,
            _ceiling(self.steps, length),
            tuple(body),
            self._span,
            plan=Hint.BOOKKEEPING,
        )
        return all_of(conditions), (*out, rounds)

    def _crossing(self, start: Expr, steps: Expr, block: Var, blocks: Expr, width: Expr) -> Body:
        """One thread's share of a round's steps, carried across all the positions."""
        out, lag = list[Stmt](), self.found.lag
        skipped, done = (
            self._size("step", op("floordiv", times(k, steps), blocks), out)
            for k in (block, plus(block, ONE))
        )
        out += self._scalar_steps(start, plus(start, skipped), checks=False)
        restart = self._keep_cells(out)
        delay = max(sweep.delay for sweep in self.found.sweeps)
        # Every share starts from the first wave and ends at the last, so that all agree on each.
        count = self._size(
            "waves", _ceiling(plus(self.extent, times(steps, lag), delay), width), out
        )
        number, wave = Var("wave", Kind.I64), list[Stmt](restart)
        edges = self._edges(number, ZERO, count, width, wave)
        behind = times(minus(self.loop.index, start), lag)
        wave += self._steps_within(plus(start, skipped), plus(start, done), *edges, behind)
        return (*out, ir.For(number, ZERO, count, tuple(wave), self._span, plan=Hint.IN_STEP))


def _unchecked(body: Body) -> Body:
    return rewrite(body, lambda s: () if isinstance(s, ir.Check) else (s,))
