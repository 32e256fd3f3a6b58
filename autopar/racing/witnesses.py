"""Race classification: turns shadow-memory collisions into races, with witnesses and remedies."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import MemoryAccess, memory_accesses_of
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.array_reductions import from_memory, reduction_operation
from autopar.analysis.ir.traversal import assigned, rewrite, targets
from autopar.backends.cpu.runtime.shadow_memory import Collision
from autopar.backends.parallel.race_instrument import (
    AccessSite,
    LocationKind,
    Watched,
    without_markers,
)


class Remedy(StrEnum):
    REDUCE = "reduce"  # iterations only accumulate into the same place
    PRIVATISE = "privatise"  # each writes the place before it reads it
    LAST_WINS = "last write wins"  # they only write it
    GUARD = "guard"  # two names share memory in this call
    COLOR = "color"  # the data decides which iteration needs which
    SPLIT = "split"  # the racing statements can be parted from the rest, or from one another
    SERIAL = "serial"  # each iteration needs the one before it


@dataclass(frozen=True)
class RacingAccess:
    name: str
    writes: bool
    iteration: int | None  # None for a read after the loop, or a write in an earlier run of it
    span: ir.Span
    owner: ir.Expr | None


@dataclass(frozen=True)
class Race:
    """Two accesses of one place, in the order in which the serial loop makes them."""

    loop: ir.Span
    location_kind: LocationKind
    cell: tuple[int, ...]  # the indices of an element, in the array of the second access
    first: RacingAccess
    second: RacingAccess
    remedy: Remedy

    @property
    def array(self) -> str:
        return self.second.name

    @property
    def iterations(self) -> tuple[int | None, int | None]:
        return self.first.iteration, self.second.iteration

    @property
    def lines(self) -> tuple[int, int]:
        return self.first.span.line, self.second.span.line


@dataclass(frozen=True)
class _AccessPair:
    first: AccessSite
    second: AccessSite
    collision: Collision

    @property
    def passes_a_value(self) -> bool:
        return self.first.writes and not self.second.writes


def races_in(
    watched: Watched, collisions: Sequence[Collision], commuting: Collection[ir.Stmt]
) -> list[Race]:
    """One race for each array, list or variable in which the iterations of a loop collide."""
    groups: dict[object, list[_AccessPair]] = {}
    for collision in collisions:
        pair = _AccessPair(
            watched.sites[collision.first], watched.sites[collision.second], collision
        )
        if not _is_benign(pair, watched, commuting):
            memory = frozenset(map(_memory_of, (pair.first, pair.second)))
            groups.setdefault((pair.first.loop, memory), []).append(pair)
    # A list's items move as it grows, so only the race for its length means anything.
    lists = {p.first.access.owner for p, *_ in groups.values() if p.first.access and _is_length(p)}
    return [
        _race(pairs)
        for pairs in groups.values()
        if any(map(_is_length, pairs)) or _memory_of(pairs[0].first) not in lists
    ]


def _is_length(pair: _AccessPair) -> bool:
    return pair.first.subject is LocationKind.LENGTH


def _memory_of(site: AccessSite) -> object:
    return site.access.owner if site.access else site.name


def _is_benign(pair: _AccessPair, watched: Watched, commuting: Collection[ir.Stmt]) -> bool:
    first, second = pair.first, pair.second
    if first.statement in commuting and second.statement in commuting:
        return True
    if first.subject is LocationKind.VARIABLE:
        # Each thread has its own, and those of a reduction are combined when the loop ends.
        return not pair.passes_a_value or (first.is_reducing and not second.loop)
    if not (first.writes and second.writes and first.access and first.loop):
        return False
    # As in `seen[k[i]] = True`: whichever write comes last, the element ends up the same.
    values = {
        site.statement.value if isinstance(site.statement, ir.Store) else None
        for site in watched.sites
        if site.loop is first.loop and site.writes and site.access
        if watched.aliasing.may_overlap(site.access.owner, first.access.owner)
    }
    value = values.pop()
    return not values and value is not None and not value.variables & assigned([first.loop])


def _race(pairs: Sequence[_AccessPair]) -> Race:
    lengths = [pair for pair in pairs if _is_length(pair)]
    pair = min(lengths or pairs, key=lambda p: (not p.passes_a_value, not p.second.loop))
    first, second, collision = pair.first, pair.second, pair.collision
    assert first.loop
    axes = len(second.access.indices) if second.access else 0
    return Race(
        first.loop.span,
        first.subject,
        collision.indices[:axes],
        _access(first, collision.first_iteration),
        _access(second, collision.second_iteration if second.loop else None),
        _remedy(pair, pairs),
    )


def _access(site: AccessSite, iteration: int | None) -> RacingAccess:
    owner = site.access.owner if site.access else None
    return RacingAccess(_name_of(site), site.writes, iteration, site.statement.span, owner)


def _name_of(site: AccessSite) -> str:
    """The user's name for what a site accesses. The IR is sure to keep only those of inputs."""
    match site.statement.span.node, site.access:
        case ast.Subscript(ast.Name(name), key), MemoryAccess(
            owner=ir.Var(role=role), indices=indices
        ):
            axes = key.elts if isinstance(key, ast.Tuple) else [key]
            if role != "input" and len(axes) == len(indices):
                return name
    return site.name


def _remedy(witness: _AccessPair, pairs: Sequence[_AccessPair]) -> Remedy:
    first, second, loop = witness.first, witness.second, witness.first.loop
    assert loop
    if first.subject is LocationKind.VARIABLE:
        return Remedy.SERIAL if second.loop else Remedy.LAST_WINS
    if not (first.access and first.access.array and second.access):
        return Remedy.SPLIT
    if first.access.owner != second.access.owner:
        return Remedy.GUARD
    sites = {site for pair in pairs for site in (pair.first, pair.second)}
    if all(site.writes for site in sites):
        return Remedy.LAST_WINS
    is_overwritten = any(pair.first.writes and pair.second.writes for pair in pairs)
    if not witness.passes_a_value:
        return Remedy.PRIVATISE if is_overwritten else Remedy.SPLIT
    if is_overwritten and reduction_operation(first.access.array, _as_witnessed(loop.body, sites)):
        return Remedy.REDUCE
    loaded = from_memory(loop.body)
    if any(i.variables & loaded for s in sites if s.access for i in s.access.indices):
        return Remedy.COLOR
    flow = TaintFlow(loop.body)
    is_circular = flow.depends(first.statement, flow.influenced(targets(second.statement)))
    return Remedy.SERIAL if is_overwritten or is_circular else Remedy.SPLIT


def _as_witnessed(body: ir.Body, sites: Collection[AccessSite]) -> ir.Body:
    """A loop body without instrumentation, and without accesses that played no part in the race."""
    witnessed = {site.statement for site in sites}

    def kept(s: ir.Stmt) -> ir.Body:
        is_idle = any(t.owner in owners for t in memory_accesses_of(s)) and s not in witnessed
        return () if is_idle else without_markers(s)

    owners = {site.access.owner for site in sites if site.access}
    return rewrite(body, kept)
