"""Copies in place of aliases: a copy stands for a list or array if nothing tells them apart.

That is how a history is kept: `path.append(state)`, and then on to a new `state`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import ANYWHERE, Aliasing, memory_accesses, memory_accesses_of
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO
from autopar.analysis.ir.traversal import bodies, targets, walk
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import ContainerUse, NeededLater


@dataclass(frozen=True)
class _CopyAlias:
    what: str
    owner: Expr  # of the one that is not in the container
    container: Expr | None  # the owner of the items of its rows; None if the twin came out of it
    since: ir.Var  # the statement that assigns this is the first to see two of them
    is_only: bool  # the container has no other row that stands for the same object


def freeze(
    b: Builder, what: str, owner: Expr, container: Expr | None, *, is_only: bool = False
) -> None:
    finaliser = b.input_objects.finalisers.setdefault(_verify, partial(_verify, [], b))
    assert isinstance(finaliser, partial)
    finaliser.args[0].append(_CopyAlias(what, owner, container, b.read(ZERO), is_only))


def _verify(twins: list[_CopyAlias], b: Builder, program: ir.Program) -> list[str]:
    aliasing, everything = Aliasing(program), memory_accesses(program.body)
    defined = {target for statement in walk(program.body) for target in targets(statement)}
    ends = (touch for touch in everything if isinstance(touch.statement, ir.RegionExit))
    handed_out = {touch.owner for touch in ends}
    escaping = frozenset[Expr]().union(*map(aliasing.origins, handed_out))
    # What only later iterations can reach is as safe as it is in this kernel, which has them all.
    exposed = frozenset[Expr]().union(*map(aliasing.origins, handed_out - b.for_next_slice))
    # The others come from a pass through a loop that was lowered again.
    for twin in (twin for twin in twins if twin.since in defined):
        origins, early = (
            aliasing.origins(twin.owner),
            set(map(id, _before(program.body, twin.since))),
        )
        for touch in everything:
            is_same = touch.owner is ANYWHERE or not origins.isdisjoint(
                aliasing.origins(touch.owner)
            )
            if touch.writes and is_same and id(touch.statement) not in early:
                raise ContainerUse(f"it changes {twin.what} that a container holds too")
        if twin.container is None and not escaping.isdisjoint(origins):
            raise NeededLater(f"{twin.what} from a list is needed after the compiled code")
        is_out = twin.container and not escaping.isdisjoint(aliasing.origins(twin.container))
        if is_out and not (twin.is_only and exposed.isdisjoint(origins)):
            raise ContainerUse(f"it puts {twin.what} in a container, and more may hold it")
    return []


def _before(body: ir.Body, since: ir.Var) -> Iterator[ir.Stmt]:
    """The statements that touch only memory made since control last passed the place."""
    new = set[Expr]()
    for statement in body:
        if any(since in targets(inner) for inner in walk([statement])):
            new.clear()
        elif isinstance(statement, ir.Allocate):
            new.add(statement.owner)
        for inner in walk([statement]) if new else ():
            if all(touch.owner in new for touch in memory_accesses_of(inner)):
                yield inner
        for nested in bodies(statement):
            yield from _before(nested, since)
