"""Outer-loop vectorisation: moves a parallel loop inside inner loops that stride memory.

A strip of its iterations then advances together, each in a vector lane. The scalars that an
iteration kept between inner loops become short arrays. Every sum keeps its order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import ZERO, integer, minus, op, plus, times
from autopar.analysis.ir.decisions import Decisions
from autopar.analysis.ir.traversal import (
    assigned,
    copied,
    has_loop,
    in_order,
    reads,
    rewrite_top_down,
    used,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.interchange import gains_from_lanes
from autopar.analysis.passes.manager import PassContext
from autopar.backends.schedule.loop_kinds import THREADS, LoopKind
from autopar.backends.schedule.runtime_params import tuned

_WIDEST, _NARROWEST = 256, 16


def vectorise_outer(program: ir.Program, context: PassContext) -> ir.Program:
    dependences = context.dependences

    def moved_in(s: ir.Stmt) -> Body | None:
        if isinstance(s, ir.For) and _sinks(s, dependences):
            return _in_strips(s, program.decisions)
        return None

    return replace(program, body=rewrite_top_down(program.body, moved_in))


def _sinks(loop: ir.For, dependences: Dependences) -> bool:
    inside, varying = list(walk(loop.body)), assigned([loop])
    inner = [s for s in inside if isinstance(s, ir.For)]
    of_a_lane = varying - {s.index for s in inner}
    if (
        loop.plan
        or not inner
        or not all(isinstance(s, Assign | ir.Store | ir.For) for s in inside)
        or any(s.plan or (s.start.variables | s.stop.variables) & of_a_lane for s in inner)
        or any(v.kind is ScalarType.POINTER for v in varying)
        or any(t.array is None for t in memory_accesses(loop.body))
    ):
        return False

    def is_legal() -> bool:
        verdict = dependences.verdict(loop)
        return verdict.is_doall

    def is_rule() -> bool:
        """Where a loop further in can sink too, that one has the shorter strips to keep."""
        deep = (s for s in inner if has_loop(s.body))
        return gains_from_lanes(loop) and all(dependences.verdict(s).conflict for s in deep)

    return dependences.program.decisions.allows(loop.span, "sink", is_rule(), is_legal)


def _in_strips(loop: ir.For, decisions: Decisions) -> Body:
    span, number = loop.span, Var("strip", ScalarType.I64)
    length = op("max", minus(loop.stop, loop.start), 0)
    width = Var("width", ScalarType.I64, limits=(_NARROWEST, _WIDEST))
    low, high = Var("low", ScalarType.I64), Var("high", ScalarType.I64)
    share = op("floordiv", plus(length, THREADS, -1), THREADS)
    rounded = times(op("floordiv", plus(share, _NARROWEST - 1), _NARROWEST), _NARROWEST)
    strip = _Strip(loop, low, high)
    body = (
        Assign(low, plus(loop.start, times(number, width)), span),
        Assign(high, op("min", plus(low, width), loop.stop), span),
        *strip.allocations,
        *strip.distributed(loop.body),
    )
    count = op("floordiv", plus(length, width, -1), width)
    wanted = tuned(decisions, span, "tile", rounded)
    return (
        Assign(width, op("max", op("min", wanted, _WIDEST), _NARROWEST), span),
        replace(loop, index=number, start=ZERO, stop=count, body=body, plan=LoopKind.STRIPS),
    )


class _Strip:
    def __init__(self, loop: ir.For, low: Var, high: Var) -> None:
        self._loop, self._low, self._high = loop, low, high
        self.allocations: list[Stmt] = []
        self._arrays: dict[Expr, ir.Array] = {}
        runs = list(self._runs(loop.body))
        for variable in in_order(assigned(s for run in runs for s in run)):
            if variable.is_cell or sum(variable in assigned(run) | used(run) for run in runs) > 1:
                owner, data = (
                    Var(variable.name, ScalarType.POINTER),
                    Var(variable.name, ScalarType.POINTER),
                )
                size = integer(variable.kind.size)
                self.allocations.append(
                    ir.Allocate(owner, data, times(size, _WIDEST), False, loop.span)
                )
                self._arrays[variable] = ir.Array(
                    variable.name, variable.kind, owner, data, (integer(_WIDEST),), (size,)
                )

    def _runs(self, body: Body) -> Iterator[Body]:
        for is_loop, group in groupby(body, lambda s: isinstance(s, ir.For)):
            statements = tuple(group)
            if is_loop:
                yield from (
                    r for s in statements if isinstance(s, ir.For) for r in self._runs(s.body)
                )
            else:
                yield statements

    def distributed(self, body: Body) -> Iterator[Stmt]:
        for is_loop, group in groupby(body, lambda s: isinstance(s, ir.For)):
            if is_loop:
                yield from (
                    replace(s, body=tuple(self.distributed(s.body)), plan=LoopKind.STEPS)
                    for s in group
                    if isinstance(s, ir.For)
                )
            else:
                yield from self._across(tuple(group))

    def _across(self, run: Body) -> Body:
        """Straight-line statements, in a loop over the strip."""
        lane, span = (minus(self._loop.index, self._low),), self._loop.span
        brought = [
            v for v in in_order(used(run) - assigned(run)) if v in self._arrays and not v.is_cell
        ]
        body: list[Stmt] = [Assign(v, ir.Load(self._arrays[v], lane), span) for v in brought]
        for s in run:
            if isinstance(s, Assign) and s.target.is_cell:
                body.append(ir.Store(self._arrays[s.target], lane, s.value, s.span))
                continue
            is_cell_read = isinstance(s, Assign) and any(
                v.is_cell and v in self._arrays for v in reads(s)
            )
            body.append(
                replace(s, value=ir.Load(self._arrays[s.value], lane))
                if is_cell_read and isinstance(s, Assign)
                else s
            )
            if isinstance(s, Assign) and s.target in self._arrays:
                body.append(ir.Store(self._arrays[s.target], lane, s.target, s.span))
        return copied((replace(self._loop, start=self._low, stop=self._high, body=tuple(body)),))
