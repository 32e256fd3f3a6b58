"""RNG slicing: separates a loop's random draws from the rest of its work.

A loop that draws from a generator made outside it is serial. But often all that decides which
draws it makes is a small part of it, its *schedule of draws*, which can run ahead of the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses, memory_accesses_of
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.ir import Body, Expr, Stmt
from autopar.analysis.ir.algebra import ONE, TRUE, ZERO, all_of, integer, negate, op
from autopar.analysis.ir.rng_ops import RESEEDING
from autopar.analysis.ir.traversal import (
    assigned,
    bodies,
    map_bodies,
    reads,
    rewrite,
    targets,
    walk,
)

_UNDERSTOOD = (
    *(ir.Assign, ir.Store, ir.Allocate, ir.Append, ir.Resize, ir.RngOp, ir.Check, ir.ExternalCall),
    *(ir.If, ir.For, ir.While, ir.Block, ir.Exit),
)


@dataclass(frozen=True)
class DrawSite:
    """A draw, and the statements of the loop's body that it lies in, outermost first."""

    draw: ir.RngOp
    around: tuple[Stmt, ...]

    @property
    def loops(self) -> list[ir.For]:
        return [s for s in self.around if isinstance(s, ir.For)]

    def has_fixed_ranges(self, varying: set[ir.Var]) -> bool:
        """Whether it runs at most once at each point of a box that no iteration changes."""
        in_while = any(isinstance(s, ir.While) for s in self.around)
        return not in_while and all(varying.isdisjoint(reads(loop)) for loop in self.loops)


def _placed(body: Body, around: tuple[Stmt, ...] = ()) -> Iterator[tuple[Stmt, tuple[Stmt, ...]]]:
    for statement in body:
        yield statement, around
        for inner in bodies(statement):
            yield from _placed(inner, (*around, statement))


def shared_sites(loop: ir.For, aliasing: Aliasing) -> list[DrawSite]:
    """The draws from generators that outlive an iteration."""
    varying = assigned([loop])
    return [
        DrawSite(s, around)
        for s, around in _placed(loop.body)
        if isinstance(s, ir.RngOp) and not _is_local(s.owner, varying, aliasing)
    ]


def _is_local(owner: Expr, varying: set[ir.Var], aliasing: Aliasing) -> bool:
    origins = aliasing.origins(owner)
    return bool(origins) and origins <= varying


def are_reseeded(loop: ir.For, sites: list[DrawSite]) -> bool:
    """Whether each iteration is sure to seed every generator afresh before it draws from it."""
    order = list(walk(loop.body))

    def is_sure_to_reseed(site: DrawSite) -> bool:
        is_unconditional = all(type(outer) is ir.Block for outer in site.around)
        earlier = order[: order.index(site.draw)]
        labels = {outer.label for outer in site.around if isinstance(outer, ir.Block)}
        may_be_skipped = any(isinstance(s, ir.Exit) and s.label in labels for s in earlier)
        return site.draw.action in RESEEDING and is_unconditional and not may_be_skipped

    firsts = {site.draw.state: site for site in reversed(sites)}
    return all(map(is_sure_to_reseed, firsts.values()))


def with_draws_as_data(loop: ir.For, sites: list[DrawSite]) -> ir.For:
    """For analysis only: the loop as if each of these draws read a number from memory."""
    draws = {site.draw for site in sites}

    def as_data(s: Stmt) -> Body:
        if not (isinstance(s, ir.RngOp) and s in draws):
            return (s,)
        array = ir.Array("generator", s.target.kind, s.owner, s.state, (ONE,), (integer(8),))
        return (ir.Assign(s.target, ir.Load(array, (ZERO,)), s.span),)

    return replace(loop, body=rewrite(loop.body, as_data))


def schedule_of(
    loop: ir.For, sites: list[DrawSite], aliasing: Aliasing, stop: ir.Label
) -> Body | None:
    """The part of the body that makes these draws. None if that needs an earlier iteration's work.

    It changes nothing but the generators, and it never fails. Where it finds that the whole body
    is about to, it exits to `stop`.
    """
    around = dict(_placed(loop.body))
    needed = _needed(loop, sites, around, aliasing)
    if needed is None or any(type(s) not in _UNDERSTOOD for s in needed):
        return None
    missing = assigned(loop.body) - {target for s in needed for target in targets(s)}
    # Whatever could make one of its own values wrong is checked with those values alone.
    checks = {s for s in around if isinstance(s, ir.Check) and missing.isdisjoint(reads(s))}
    checks = {s for s in checks if not _may_be_skipped(s, around, needed)}

    def stop_unless(condition: Expr, span: ir.Span) -> Body:
        return (ir.If(negate(condition), (ir.Exit(stop, span),), (), span),) * (condition != TRUE)

    def kept(body: Body) -> Body:
        result: list[Stmt] = []
        for s in body:
            if isinstance(s, ir.Check) and s in checks:
                result += stop_unless(s.condition, s.span)
            elif s in needed:
                # A check that was left out may have been what kept an index in bounds.
                for access in memory_accesses_of(s):
                    pairs = zip(
                        access.indices, access.array.shape if access.array else (), strict=True
                    )
                    result += stop_unless(all_of(op("within", *pair) for pair in pairs), s.span)
                result.append(map_bodies(s, kept))
        return tuple(result)

    schedule = kept(loop.body)
    return schedule if exposed(schedule).isdisjoint(assigned(loop.body)) else None


def _may_be_skipped(s: Stmt, around: dict[Stmt, tuple[Stmt, ...]], needed: set[Stmt]) -> bool:
    """Whether the body may jump past a statement by an exit that the schedule lacks."""
    earlier = list(around)[: list(around).index(s)]
    labels = {outer.label for outer in around[s] if isinstance(outer, ir.Block)}
    return any(isinstance(e, ir.Exit) and e.label in labels and e not in needed for e in earlier)


def _needed(
    loop: ir.For, sites: list[DrawSite], around: dict[Stmt, tuple[Stmt, ...]], aliasing: Aliasing
) -> set[Stmt] | None:
    varying, shared = assigned([loop]), {site.draw for site in sites}
    writes = [access for access in memory_accesses(loop.body) if access.writes]
    definitions: dict[ir.Var, list[Stmt]] = {}
    for statement in around:
        for target in targets(statement):
            definitions.setdefault(target, []).append(statement)
    needed: set[Stmt] = set()
    pending: list[Stmt] = [*shared]
    while pending:
        statement = pending.pop()
        if statement not in needed:
            needed.add(statement)
            pending += around[statement]
            pending += (s for variable in reads(statement) for s in definitions.pop(variable, ()))
            for access in () if statement in shared else memory_accesses_of(statement):
                writers = [w for w in writes if aliasing.may_overlap(w.owner, access.owner)]
                is_shared = not all(_is_local(w.owner, varying, aliasing) for w in writers)
                if is_shared or aliasing.may_be_null(access.owner):
                    return None
                pending += (writer.statement for writer in writers)
        if not pending:
            pending += (s for s in _deciding_exits(around, needed) if s not in needed)
    return needed


def _deciding_exits(around: dict[Stmt, tuple[Stmt, ...]], needed: set[Stmt]) -> Iterator[Stmt]:
    """The exits that can skip a needed statement, or that end a loop that is needed."""
    for jump, outer in around.items():
        if not isinstance(jump, ir.Exit):
            continue
        blocks = [s for s in outer if isinstance(s, ir.Block) and s.label is jump.label]
        if not blocks:
            yield jump
            continue
        inside, between = list(walk(blocks)), outer[outer.index(blocks[0]) :]
        repeating = (s for s in between if isinstance(s, ir.For | ir.While))
        if not needed.isdisjoint([*inside[inside.index(jump) :], *repeating]):
            yield jump
