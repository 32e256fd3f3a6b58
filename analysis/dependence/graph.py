"""The semantic graph of a list of statements, and its coloring.

A node's color is one more than that of its deepest earlier conflict. So nodes of one color may run
in any order or at once, and running the colors in turn keeps the meaning of the source.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, MemoryAccess, memory_accesses
from autopar.analysis.ir import Body, Expr, Span, Stmt, Var
from autopar.analysis.ir.traversal import assigned, bodies, has_loop, open_exits, used, walk


class MemoryUse(Enum):
    PURE = "pure"
    REGULAR = "regular memory"
    INDIRECT = "indirect memory"  # at indices that were themselves loaded


@dataclass(eq=False)
class Node:
    statement: Stmt
    defines: set[Var]
    uses: set[Var]
    accesses: list[MemoryAccess]
    raises: bool
    leaves: bool  # it may jump out of the list, or never end
    protects: bool  # what follows may count on a check that it makes
    producers: list[Node] = field(default_factory=list)  # by data edges
    predecessors: list[Node] = field(default_factory=list)  # by data and control edges
    consumers: list[Node] = field(default_factory=list)
    color: int = 0

    @property
    def effect(self) -> MemoryUse:
        loads = {t.statement.target for t in self.accesses if isinstance(t.statement, ir.Assign)}
        if any(index.variables & loads for touch in self.accesses for index in touch.indices):
            return MemoryUse.INDIRECT
        return MemoryUse.REGULAR if self.accesses else MemoryUse.PURE

    @property
    def has_effects(self) -> bool:
        return bool(self.accesses) or self.raises or self.leaves or self.protects

    @property
    def awaited_loops(self) -> list[Span]:
        """The loops among its predecessors, and those that it waits for through other nodes."""
        found: dict[Span, None] = {}
        waiting, seen = list(self.predecessors), set(self.predecessors)
        while waiting:
            node = waiting.pop()
            loops = list(_outermost_loops(node.statement))
            found |= dict.fromkeys(loops)
            behind = [] if loops else [other for other in node.predecessors if other not in seen]
            waiting += behind
            seen.update(behind)
        return list(found)

    def owners(self, *, written: bool = False) -> set[Expr]:
        return {touch.owner for touch in self.accesses if touch.writes or not written}


def _outermost_loops(statement: Stmt) -> Iterator[Span]:
    if isinstance(statement, ir.For | ir.While):
        yield statement.span
        return
    for body in bodies(statement):
        for inner in body:
            yield from _outermost_loops(inner)


def _node(statement: Stmt) -> Node:
    inside = list(walk([statement]))
    checks = [s for s in inside if isinstance(s, ir.Check)]
    return Node(
        statement,
        assigned([statement]),
        used([statement]),
        memory_accesses([statement]),
        raises=any(not check.replays for check in checks),
        leaves=bool(open_exits([statement]))
        or any(isinstance(s, ir.RegionExit | ir.While | ir.Call) for s in inside),
        protects=bool(checks) and not isinstance(statement, ir.For),
    )


def _shares_data(earlier: Node, later: Node, aliasing: Aliasing) -> bool:
    if earlier.defines & later.uses or later.defines & (earlier.uses | earlier.defines):
        return True
    return any(
        aliasing.may_overlap(written, other)
        for writer, rival in ((earlier, later), (later, earlier))
        for written in writer.owners(written=True)
        for other in rival.owners()
    )


def _must_precede(earlier: Node, later: Node) -> bool:
    if earlier.leaves or later.leaves:
        return True
    allocates = isinstance(later.statement, ir.Allocate)
    # A replay would find an earlier error itself, but a raised error would hide an earlier replay.
    may_fail = earlier.raises or any(isinstance(s, ir.Check) for s in walk([earlier.statement]))
    return (earlier.protects and (later.has_effects or allocates)) or (later.raises and may_fail)


def build(body: Body, aliasing: Aliasing) -> list[Node]:
    nodes: list[Node] = []
    for statement in body:
        node = _node(statement)
        for earlier in nodes:
            is_data = _shares_data(earlier, node, aliasing)
            if is_data:
                node.producers.append(earlier)
                earlier.consumers.append(node)
            if is_data or _must_precede(earlier, node):
                node.predecessors.append(earlier)
        # Only loops take time worth scheduling, so only they move the color on.
        node.color = max((p.color + has_loop([p.statement]) for p in node.predecessors), default=0)
        nodes.append(node)
    return nodes
