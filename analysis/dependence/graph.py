"""The semantic graph of a list of statements, and its coloring.

A node is a statement, and an edge is a data or control dependence. A node's color is one more than
that of the latest loop that it depends on. So nodes of one color may run in any order or at once,
and running the colors in turn keeps the meaning of the source.

A loop's node also carries its verdict and its patterns. Fusion, tiling, distribution, tasks and
the parallel plan all decide from those and from the colors.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from itertools import compress
from typing import NamedTuple

from autopar.analysis import ir
from autopar.analysis.common.lock import cached_property
from autopar.analysis.dataflow.alias import MemoryAccess, memory_accesses
from autopar.analysis.dependence.array_reductions import (
    ArrayReduction,
    verdict_with_array_reductions,
)
from autopar.analysis.dependence.patterns import Pattern, patterns_of
from autopar.analysis.dependence.query import Dependences, Verdict
from autopar.analysis.ir import Body, Expr, Span, Stmt, Var
from autopar.analysis.ir.calls import open_calls
from autopar.analysis.ir.traversal import assigned, bodies, has_loop, open_exits, used, walk


class MemoryUse(Enum):
    PURE = "pure"
    REGULAR = "regular memory"
    INDIRECT = "indirect memory"  # at indices that were themselves loaded


class Classification(NamedTuple):
    """A loop's verdict, which holds if each chunk has a private copy of these arrays."""

    verdict: Verdict
    array_reductions: list[ArrayReduction]


Classifier = Callable[[ir.For], Classification]


def classify(dependences: Dependences, loop: ir.For) -> Classification:
    if loop.plan and loop.plan.is_proved_parallel:
        return Classification(Verdict(), [])
    return Classification(*verdict_with_array_reductions(loop, dependences))


class Node:
    """Each of its summaries is computed when it is first needed."""

    def __init__(self, statement: Stmt, classifier: Classifier) -> None:
        self.statement, self._classifier = statement, classifier
        self.producers: list[Node] = []  # by data edges
        self.predecessors: list[Node] = []  # by data and control edges
        self.color = 0

    @property
    def loop(self) -> ir.For:
        assert isinstance(self.statement, ir.For)
        return self.statement

    @cached_property
    def _classification(self) -> Classification:
        return self._classifier(self.loop)

    @property
    def verdict(self) -> Verdict:
        return self._classification.verdict

    @property
    def array_reductions(self) -> list[ArrayReduction]:
        return self._classification.array_reductions

    @property
    def is_serial(self) -> bool:
        """Whether its iterations depend on one another in a way that no regular pattern covers."""
        return self.verdict.conflict is not None

    @cached_property
    def patterns(self) -> tuple[Pattern, ...]:
        """None for a statement that is no loop."""
        if isinstance(self.statement, ir.While):
            is_function = isinstance(self.statement, ir.RecursiveFunction)
            recurs = is_function or open_calls(self.statement.body)
            return (Pattern.RECURSION if recurs else Pattern.WHILE,)
        if not isinstance(self.statement, ir.For):
            return ()
        return patterns_of(
            self.statement,
            self.verdict,
            has_array_reductions=bool(self.array_reductions),
            is_indirect=self.memory_use is MemoryUse.INDIRECT,
        )

    @cached_property
    def defines(self) -> set[Var]:
        return assigned([self.statement])

    @cached_property
    def uses(self) -> set[Var]:
        return used([self.statement])

    @cached_property
    def outer_variables(self) -> tuple[set[Var], set[Var]]:
        """Those that it uses and defines, less the plain ones that only its own bodies can see."""
        if not self.statement.signature.bodies:
            return self.uses, self.defines
        local = {variable for variable in self.defines if not variable.is_cell}
        return self.uses - local, self.defines - local

    @cached_property
    def accesses(self) -> list[MemoryAccess]:
        return memory_accesses([self.statement])

    @cached_property
    def owners(self) -> set[Expr]:
        return {access.owner for access in self.accesses}

    @cached_property
    def written_owners(self) -> set[Expr]:
        return {access.owner for access in self.accesses if access.writes}

    @cached_property
    def checks(self) -> list[ir.Check]:
        return [s for s in walk([self.statement]) if isinstance(s, ir.Check)]

    @cached_property
    def raises(self) -> bool:
        return any(not check.replays for check in self.checks)

    @cached_property
    def leaves(self) -> bool:
        """Whether it may jump out of the list, or never end."""
        return bool(open_exits([self.statement])) or any(
            isinstance(s, ir.RegionExit | ir.While | ir.Call) for s in walk([self.statement])
        )

    @property
    def protects(self) -> bool:
        """Whether what follows may count on a check that it makes."""
        return bool(self.checks) and not isinstance(self.statement, ir.For)

    @property
    def needs_protection(self) -> bool:
        has_effects = self.accesses or self.raises or self.protects
        return bool(has_effects) or isinstance(self.statement, ir.Allocate)

    @cached_property
    def has_loop(self) -> bool:
        return has_loop([self.statement])

    @property
    def memory_use(self) -> MemoryUse:
        loads = {a.statement.target for a in self.accesses if isinstance(a.statement, ir.Assign)}
        if any(index.variables & loads for access in self.accesses for index in access.indices):
            return MemoryUse.INDIRECT
        return MemoryUse.REGULAR if self.accesses else MemoryUse.PURE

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


def node_of(statement: Stmt, dependences: Dependences) -> Node:
    """A node with no edges, for a decision about one loop."""
    return Node(statement, partial(classify, dependences))


def classified(loop: ir.For, verdict: Verdict, array_reductions: list[ArrayReduction]) -> Node:
    """The node of a loop whose verdict a transform has brought about."""
    return Node(loop, lambda _: Classification(verdict, array_reductions))


def build(body: Body, dependences: Dependences, classifier: Classifier | None = None) -> list[Node]:
    """The colored graph, in the order of the statements."""
    return Grapher(dependences, classifier).build(body)


class Grapher:
    """Builds the graphs of a list that changes. Each graph takes over the last one's nodes."""

    def __init__(self, dependences: Dependences, classifier: Classifier | None = None) -> None:
        self._aliasing = dependences.aliasing
        self._classifier = classifier or partial(classify, dependences)
        self._nodes: dict[Stmt, Node] = {}
        self._overlapping: dict[Expr, set[Expr]] = {}  # among the owners that have been met

    def build(self, body: Body) -> list[Node]:
        known = self._nodes
        nodes = [known.pop(s) if s in known else Node(s, self._classifier) for s in body]
        self._nodes = {node.statement: node for node in nodes}
        for node in nodes:
            for owner in node.owners - self._overlapping.keys():
                self._meet(owner)
        # The places of the nodes so far, as bits: by variable or owner, and by property.
        defining, using, writing, accessing = (defaultdict[Expr, int](int) for _ in range(4))
        leaving = protecting = checking = 0
        for place, node in enumerate(nodes):
            bit, data = 1 << place, 0
            uses, defines = node.outer_variables
            for variable in uses:
                data |= defining[variable]
            for variable in defines:
                data |= defining[variable] | using[variable]
                defining[variable] |= bit
            for variable in uses:
                using[variable] |= bit
            for owner in node.owners:
                rivals = accessing if owner in node.written_owners else writing
                for other in self._overlapping[owner]:
                    data |= rivals[other]
            for owner in node.owners:
                accessing[owner] |= bit
                writing[owner] |= bit * (owner in node.written_owners)
            # A replay would find an earlier error itself, but a raised one would hide a replay.
            control = leaving | protecting * node.needs_protection | checking * node.raises
            node.producers = _chosen(nodes, data & bit - 1)
            node.predecessors = _chosen(nodes, (-1 if node.leaves else data | control) & bit - 1)
            # Only loops take time worth scheduling, so only they move the color on.
            node.color = max([p.color + p.has_loop for p in node.predecessors], default=0)
            leaving |= bit * node.leaves
            protecting |= bit * node.protects
            checking |= bit * bool(node.checks)
        return nodes

    def _meet(self, owner: Expr) -> None:
        found = {other for other in self._overlapping if self._aliasing.may_overlap(owner, other)}
        for other in found:
            self._overlapping[other].add(owner)
        self._overlapping[owner] = found | {owner}


def _chosen(nodes: list[Node], bits: int) -> list[Node]:
    return list(compress(nodes, map("1".__eq__, reversed(bin(bits))))) if bits else []


def loops_by_color(nodes: list[Node]) -> list[list[Node]]:
    """The `for` loops of each color that has any, lowest first."""
    found: dict[int, list[Node]] = {}
    for node in nodes:
        if isinstance(node.statement, ir.For):
            found.setdefault(node.color, []).append(node)
    return [found[color] for color in sorted(found)]


def _outermost_loops(statement: Stmt) -> Iterator[Span]:
    if isinstance(statement, ir.For | ir.While):
        yield statement.span
        return
    for body in bodies(statement):
        for inner in body:
            yield from _outermost_loops(inner)
