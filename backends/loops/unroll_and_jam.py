"""Unroll-and-jam: interleaves independent iterations, so that they share their inner loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.intervals import Intervals
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import ZERO, minus, op, plus, select, substitute, times
from autopar.analysis.ir.traversal import assigned, copied, has_loop, in_order, rewrite, substituted
from autopar.analysis.ir.types import ScalarType
from autopar.backends.schedule.loop_kinds import LoopKind

_MODEST = 1 << 61


def unrolled(loop: ir.For, factor: int, *, fewest: int | None = None) -> Body:
    """The loop in groups of iterations that share their inner loops, and then the remainder.

    With `fewest`, a shorter loop makes no groups, and so its remainder is a loop like any other.
    """
    if factor == 1:
        return (loop,)
    group, length = Var(loop.index.name, ScalarType.I64), op("max", minus(loop.stop, loop.start), 0)
    groups = op("floordiv", length, factor)
    if fewest:
        groups = select(op("lt", length, fewest), ZERO, groups)
    first = plus(loop.start, times(group, factor))
    copies = [_own_cells(copied(loop.body, {loop.index: plus(first, k)})) for k in range(factor)]
    body = tuple(_jammed(copies, is_needed=fewest is None))
    rest = plus(loop.start, times(groups, factor))
    return (
        replace(loop, index=group, start=ZERO, stop=groups, body=body),
        replace(loop, start=rest, plan=None if fewest else LoopKind.REMAINDER),
    )


def aligned(loop: ir.For, intervals: Intervals) -> ir.For:
    """Renumbers the innermost loops, so that iterations meet the same elements at the same count.

    That makes `for j in range(n - i): a[i + j]` into `for j in range(i, n): a[j]`.
    """

    def shifted(inner: Stmt) -> Body:
        if not isinstance(inner, ir.For) or has_loop(inner.body):
            return (inner,)
        ends = (end for e in (loop.index, inner.start, inner.stop) for end in intervals.of(e))
        if any(abs(end) > _MODEST for end in ends):
            return (inner,)
        index = Var(inner.index.name, ScalarType.I64)
        other = replace(
            inner,
            index=index,
            start=plus(inner.start, loop.index),
            stop=plus(inner.stop, loop.index),
            body=substituted(inner.body, {inner.index: minus(index, loop.index)}),
        )
        return (other if shared_reads(other, loop) > shared_reads(inner, loop) else inner,)

    return replace(loop, body=rewrite(loop.body, shifted))


def shared_reads(inner: ir.For, outer: ir.For) -> int:
    """How many of the inner loop's runs of elements are the same in every outer iteration."""
    own = {outer.index} | {v for v in assigned(outer.body) if v.kind is ScalarType.POINTER}
    return sum(
        any(inner.index in index.variables for index in access.indices)
        and not any(part.variables & own for part in (*access.indices, *access.array.parts))
        for access in memory_accesses(inner.body)
        if access.array and not access.writes
    )


def is_ragged(inner: ir.For, outer: ir.For) -> bool:
    """Whether its range moves with the outer loop, by a fixed step."""
    ends = (inner.start, inner.stop)
    steps = [minus(substitute(end, {outer.index: plus(outer.index, 1)}), end) for end in ends]
    return all(isinstance(step, ir.Const) for step in steps) and set(steps) != {ZERO}


def _own_cells(body: Body) -> Body:
    fresh: dict[Expr, Var] = {v: replace(v) for v in in_order(assigned(body)) if v.is_cell}

    def renamed(s: Stmt) -> Body:
        if isinstance(s, Assign):
            return (Assign(fresh.get(s.target, s.target), fresh.get(s.value, s.value), s.span),)
        return (s,)

    return rewrite(body, renamed)


def _jammed(copies: Sequence[Body], *, is_needed: bool) -> Iterator[Stmt]:
    """Statements between loops stay together, so that no update of an element is cut in two.

    Unless it `is_needed` that all the loops merge, those that would gain nothing stay apart.
    """
    start = 0
    for position, first in enumerate(copies[0]):
        if isinstance(first, ir.For):
            yield from (s for body in copies for s in body[start:position])
            loops = [s for body in copies if isinstance(s := body[position], ir.For)]
            is_apart = not is_needed and first.plan is LoopKind.REMAINDER
            yield from loops if is_apart else _merged(loops, is_needed=is_needed)
            start = position + 1
    yield from (s for body in copies for s in body[start:])


def _merged(loops: Sequence[ir.For], *, is_needed: bool) -> Iterator[Stmt]:
    """Where the ranges differ by constants, each loop runs alone over the ends that stick out."""
    first = loops[0]
    starts = _offsets([loop.start for loop in loops])
    stops = _offsets([loop.stop for loop in loops])
    if starts is None or stops is None or (any(starts + stops) and not _read_alike(loops)):
        assert not is_needed
        yield from loops
        return
    start, stop = plus(first.start, max(starts)), plus(first.stop, min(stops))
    for loop, offset in zip(loops, starts, strict=True):
        if offset < max(starts):
            yield from copied(
                (replace(loop, stop=op("min", loop.stop, start), plan=LoopKind.REMAINDER),)
            )
    bodies = [copied(loop.body, {loop.index: first.index}) for loop in loops]
    yield replace(first, start=start, stop=stop, body=tuple(_jammed(bodies, is_needed=is_needed)))
    for loop, offset in zip(loops, stops, strict=True):
        if offset > min(stops):
            yield from copied(
                (replace(loop, start=op("max", start, stop), plan=LoopKind.REMAINDER),)
            )


def _offsets(ends: Sequence[Expr]) -> list[int] | None:
    gaps = [minus(end, ends[0]) for end in ends]
    offsets = [gap.value for gap in gaps if isinstance(gap, ir.Const)]
    return offsets if len(offsets) == len(gaps) else None


def _read_alike(loops: Sequence[ir.For]) -> bool:
    one, other = loops[:2]
    if has_loop(one.body):
        return False
    theirs = memory_accesses(substituted(other.body, {other.index: one.index}))
    return any(
        (mine.array, mine.indices) == (access.array, access.indices)
        and any(one.index in index.variables for index in mine.indices)
        for mine, access in zip(memory_accesses(one.body), theirs, strict=True)
    )
