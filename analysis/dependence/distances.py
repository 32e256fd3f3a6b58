"""Dependence distances: reads a serial loop's body as stencil sweeps along one axis.

Time steps over a grid have this form, and so do the rows of a dynamic program. Every iteration of
a sweep has a *position* on the axis, and accesses what the loop writes only at fixed distances from
there. A later sweep may therefore follow an earlier one closely, instead of waiting for its end.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import field

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import MemoryAccess, memory_accesses
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Assign, Body, Const, Expr, Stmt, Var
from autopar.analysis.ir.algebra import ZERO, linear_terms, minus
from autopar.analysis.ir.traversal import assigned, has_loop, open_exits, used, walk
from autopar.analysis.ir.types import ScalarType

_FARTHEST = 64


@dataclass(eq=False)
class SkewedLoop:
    body: Body
    loop: ir.For | None = None  # the body's one loop, if that moves along the axis
    base: Expr = ZERO  # the position, less the loop's index if there is one
    # For each group of arrays: the distances from the position of its accesses, and of its writes.
    accessed: dict[int, set[int]] = field(default_factory=dict)
    written: dict[int, set[int]] = field(default_factory=dict)
    delay: int = 0  # how far it must trail the first sweep of its step
    advance: int = 0  # the same, if they all went the other way


@dataclass(frozen=True)
class SkewedBody:
    parts: list[
        Stmt | SkewedLoop
    ]  # the statements outside the sweeps access nothing that is written
    axes: list[tuple[ir.Array, int]]  # an array of each group, and the axis that is swept
    first: Expr  # about the least position
    lag: int  # how far each step must trail the one before it
    lead: int  # the same, if they all went the other way

    @property
    def sweeps(self) -> list[SkewedLoop]:
        return [part for part in self.parts if isinstance(part, SkewedLoop)]

    @property
    def are_positions_independent(self) -> bool:
        return all(d == {0} for sweep in self.sweeps for d in sweep.accessed.values())


class _NoDistance(Exception):
    pass


def skewed_body_of(loop: ir.For, dependences: Dependences) -> SkewedBody | None:
    inside, every = list(walk(loop.body)), memory_accesses(loop.body)
    if open_exits(loop.body) or not all(
        t.array and not dependences.aliasing.is_unknown(t.owner) for t in every
    ):
        return None
    try:
        parts = _parts(loop, dependences)
        sweeps = [part for part in parts if isinstance(part, SkewedLoop)]
        within = {s for sweep in sweeps for s in walk(sweep.body) if isinstance(s, ir.Check)}
        # Out of order, the first error to be met would not be the first in the source.
        if within and any(isinstance(s, ir.Check) and not s.replays for s in inside):
            return None
        axes, first = _place(sweeps, list(_groups(loop, sweeps, dependences)), loop)
    except _NoDistance:
        return None
    (delays, lag), (advances, lead) = _trailing(sweeps, 1), _trailing(sweeps, -1)
    for sweep, delay, advance in zip(sweeps, delays, advances, strict=True):
        sweep.delay, sweep.advance = delay, advance
    return SkewedBody(parts, axes, first, lag, lead)


def _trailing(sweeps: Sequence[SkewedLoop], direction: int) -> tuple[list[int], int]:
    """How far each sweep must trail the first of its step, and each step the one before."""
    delays: dict[SkewedLoop, int] = {}

    def needed(later: SkewedLoop) -> int:
        reaches = (delays[s] + reach for s in delays for reach in _reaches(s, later, direction))
        return max([0, *reaches])

    for sweep in sweeps:
        delays[sweep] = needed(sweep)
    return list(delays.values()), max([0, *(needed(sweep) - delays[sweep] for sweep in sweeps)])


def _reaches(earlier: SkewedLoop, later: SkewedLoop, direction: int) -> Iterator[int]:
    """How far beyond its own position the later sweep may need the earlier one to have got."""
    for mine, theirs in ((earlier.written, later.accessed), (earlier.accessed, later.written)):
        for group in mine.keys() & theirs.keys():
            yield from (direction * (far - near) for far in theirs[group] for near in mine[group])


def _parts(loop: ir.For, dependences: Dependences) -> list[Stmt | SkewedLoop]:
    """Statements with no loop that pass values from memory to one another make up one sweep."""
    written = {access.owner for access in memory_accesses(loop.body) if access.writes}
    parts: list[Stmt | SkewedLoop] = []
    pending: list[Stmt] = []
    for position, statement in enumerate(loop.body):
        owners = {access.owner for access in memory_accesses([statement])}
        is_hot = any(
            dependences.aliasing.origins(x) & dependences.aliasing.origins(y)
            for x in owners
            for y in written
        )
        # What lies outside the sweeps is repeated by every tile, which must get the same values.
        if not is_hot and any(isinstance(s, ir.Allocate) for s in walk([statement])):
            raise _NoDistance
        if has_loop([statement]) and (pending or not is_hot):
            raise _NoDistance
        if not is_hot and assigned(pending).isdisjoint(used([statement])):
            parts.append(statement)
            continue
        pending.append(statement)
        if assigned(pending).isdisjoint(used(loop.body[position + 1 :])):
            parts.append(SkewedLoop(tuple(pending)))
            pending = []
    # A cell that a sweep uses must be its own, and hold nothing from one iteration to the next.
    sweeps = [part for part in parts if isinstance(part, SkewedLoop)]
    scalars = [part for part in parts if not isinstance(part, SkewedLoop)]
    outside = assigned(scalars) | used(scalars) | dependences.live_after[loop.index]
    changing = {v for v in assigned(loop.body) if v.is_cell}
    for sweep in sweeps:
        first, *rest = sweep.body
        is_loop = isinstance(first, ir.For)
        taken = exposed(first.body if isinstance(first, ir.For) else sweep.body)
        if (is_loop and rest) or changing & (taken | (assigned(sweep.body) & outside)):
            raise _NoDistance
    return parts


def _groups(
    loop: ir.For, sweeps: Sequence[SkewedLoop], dependences: Dependences
) -> Iterator[list[tuple[SkewedLoop, MemoryAccess]]]:
    """The uses of each set of arrays that may be the same memory, and of which some are written."""
    aliasing = dependences.aliasing
    rest = [
        (sweep, access)
        for sweep in sweeps
        for access in memory_accesses(sweep.body)
        if not aliasing.origins(access.owner) <= assigned(sweep.body)
    ]
    while seed := next((use for use in rest if use[1].writes), None):
        owners, size = {seed[1].owner}, 0
        while size != (size := len(owners)):
            owners |= {
                t.owner
                for _, t in rest
                if any(aliasing.origins(t.owner) & aliasing.origins(o) for o in owners)
            }
        group = [use for use in rest if use[1].owner in owners]
        rest = [use for use in rest if use[1].owner not in owners]
        _require_same_layout(
            {access.array for _, access in group if access.array}, loop, dependences
        )
        if not (_is_new_each_step(group, loop) and _has_no_order(group[0][0], dependences)):
            yield group


def _has_no_order(sweep: SkewedLoop, dependences: Dependences) -> bool:
    verdict = dependences.verdict(only) if isinstance(only := sweep.body[0], ir.For) else None
    return verdict is None or (verdict.is_doall)


def _is_new_each_step(group: list[tuple[SkewedLoop, MemoryAccess]], loop: ir.For) -> bool:
    """Whether one sweep alone uses it, in a slice for each step, and so waits for nothing."""
    varying = assigned([loop])
    if len({sweep for sweep, _ in group}) > 1 or len({access.array for _, access in group}) > 1:
        return False
    return any(
        len(set(indices)) == 1
        and [a for a, _ in linear_terms(indices[0])[0] if a.variables & varying] == [loop.index]
        for indices in zip(*(access.indices for _, access in group), strict=True)
    )


def _require_same_layout(arrays: set[ir.Array], loop: ir.For, dependences: Dependences) -> None:
    """Buffers that change places must be either the very same array, or apart."""
    varying, program = assigned([loop]), dependences.program
    layouts = {(array.kind, array.shape, array.strides) for array in arrays}
    if len(layouts) > 1 or any(
        n.variables & varying for a in arrays for n in (*a.shape, *a.strides)
    ):
        raise _NoDistance
    if len(arrays) == 1 and not any(array.data.variables & varying for array in arrays):
        return
    copies = [
        s
        for s in walk(program.body)
        if isinstance(s, Assign) and s.target.kind is ScalarType.POINTER
    ]
    starts = {s.data for s in walk(program.body) if isinstance(s, ir.Allocate)}
    inputs = dependences.aliasing.inputs
    shared = {
        owner
        for given in inputs
        if given.overlaps
        for owner in (given.array.owner, *given.overlaps)
    }
    roots = starts | {given.array.data for given in inputs if given.array.owner not in shared}
    pending, seen = [array.data for array in arrays], set[Expr]()
    while pending:
        pointer = pending.pop()
        if pointer not in roots and pointer not in seen:
            seen.add(pointer)
            values = [s.value for s in copies if s.target == pointer]
            if not values:
                raise _NoDistance
            pending += values


def _place(
    sweeps: Sequence[SkewedLoop], groups: list[list[tuple[SkewedLoop, MemoryAccess]]], loop: ir.For
) -> tuple[list[tuple[ir.Array, int]], Expr]:
    """Picks an axis of each group, and gives every sweep its position."""
    axes = [_axis_of(group) for group in groups]
    if not groups:
        raise _NoDistance
    offsets: dict[int, Expr] = {}  # of each group's indices from positions
    for sweep in sweeps:
        only = sweep.body[0]
        uses = [
            (g, t, t.indices[axes[g]])
            for g, group in enumerate(groups)
            for s, t in group
            if s is sweep
        ]
        if isinstance(only, ir.For) and (
            not uses or any(only.index in index.variables for _, _, index in uses)
        ):
            sweep.loop = only
        moving = sweep.loop.index if sweep.loop else ZERO
        # A write is the likeliest to be at the centre.
        uses.sort(key=lambda use: (use[0] not in offsets, not use[1].writes))
        if uses:
            sweep.base = minus(minus(uses[0][2], offsets.get(uses[0][0], ZERO)), moving)
        if sweep.base.variables & assigned(sweep.body):
            raise _NoDistance
        for group, access, index in uses:
            offset = minus(minus(index, moving), sweep.base)
            distance = minus(offset, offsets.setdefault(group, offset))
            if (
                offsets[group].variables & assigned([loop])
                or not isinstance(distance, Const)
                or abs(distance.value) > _FARTHEST
            ):
                raise _NoDistance
            sweep.accessed.setdefault(group, set()).add(distance.value)
            if access.writes:
                sweep.written.setdefault(group, set()).add(distance.value)
    arrays = [group[0][1].array for group in groups]
    return [(a, axis) for a, axis in zip(arrays, axes, strict=True) if a], minus(0, offsets[0])


def _axis_of(group: list[tuple[SkewedLoop, MemoryAccess]]) -> int:
    """The axis along which the outer loop of the group's deepest sweep moves."""

    def depth(use: tuple[SkewedLoop, MemoryAccess]) -> int:
        return sum(isinstance(s, ir.For) for s in walk(use[0].body))

    sweep, access = max(group, key=depth)
    outer = sweep.body[0]
    counter: Var | None = outer.index if isinstance(outer, ir.For) else None
    for axis, index in enumerate(access.indices):
        if counter in index.variables:
            return axis
    raise _NoDistance
