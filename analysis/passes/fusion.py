"""Loop fusion: merges loops over one range, so that memory is read once and temporaries go."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from itertools import product

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import MemoryAccess, memory_accesses
from autopar.analysis.dependence import graph
from autopar.analysis.dependence.graph import Node
from autopar.analysis.dependence.patterns import Pattern
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Body
from autopar.analysis.ir.algebra import TRUE, is_op, minus
from autopar.analysis.ir.traversal import map_bodies, perfect_nest, size_of, substituted
from autopar.analysis.passes.manager import PassContext

_MAX_FUSED_STATEMENTS = 1500
_WINDOW = 32  # loops
_ORDERED_PATTERNS = frozenset({Pattern.SCAN, Pattern.SEARCH})


def fuse(program: ir.Program, context: PassContext) -> ir.Program:
    return replace(program, body=_Fuser(context.dependences).body(program.body))


def _stays_parallel(merged: Node) -> bool:
    """Whether the merged loop needs no order, private scratch memory or guard."""
    verdict = merged.verdict
    return (
        not (merged.is_serial or verdict.private)
        and verdict.guard == TRUE
        and _ORDERED_PATTERNS.isdisjoint(merged.patterns)
    )


def _share_data(first: Node, second: Node) -> bool:
    """Whether they use the same array, other than in rows that are far apart, as two edges are."""
    if first.owners.isdisjoint(second.owners):
        return False
    varying = first.defines | second.defines

    def are_near(one: MemoryAccess, other: MemoryAccess) -> bool:
        pairs = zip(one.indices, other.indices, strict=True) if one.array == other.array else ()
        fixed = (minus(x, y) for x, y in pairs if not (x.variables | y.variables) & varying)
        return all(isinstance(gap, ir.Const) for gap in fixed)

    return any(
        x.owner == y.owner and are_near(x, y) for x in first.accesses for y in second.accesses
    )


def _clears_for_a_product(first: Node, second: Node) -> bool:
    """A perfect nest of three loops can be tiled, which gains far more than merging would."""
    only_writes = all(access.writes for access in first.accesses)
    depths = [len(perfect_nest(node.statement)[0]) for node in (first, second)]
    return only_writes and depths == [2, 3]


def _wraps_around(writer: Node, reader: Node) -> bool:
    """Whether one fills an array that the other rolls along their axis. No query is needed then."""
    rolled = {
        (access.array, axis)
        for access in reader.accesses
        for axis, index in enumerate(access.indices)
        if (is_op(index, "mod") or is_op(index, "remainder"))
        and reader.loop.index in index.variables
    }
    return bool(rolled) and any(
        _row_of(access, writer.loop)[2] in rolled for access in writer.accesses if access.writes
    )


def _needs_no_check(first: Node, second: Node) -> bool:
    """Whether the second loop reads only what the first does, and so is as safe."""
    one, other = first.loop, second.loop
    if not all(isinstance(s, ir.Assign) for s in (*one.body, *other.body)):
        return False
    read = {(access.array, access.indices) for access in first.accesses}
    again = memory_accesses(substituted(other.body, {other.index: one.index}))
    return all(access.array and (access.array, access.indices) in read for access in again)


def _row_of(access: MemoryAccess, loop: ir.For) -> tuple[ir.Expr, bool, Hashable]:
    """Its owner, whether it writes, and its array with the axis that the loop's index picks."""
    is_own = access.array and loop.index in access.indices
    row = (access.array, access.indices.index(loop.index)) if is_own else None
    return access.owner, access.writes, row


class _Fuser:
    def __init__(self, dependences: Dependences) -> None:
        self._dependences = dependences
        self._refused: set[tuple[ir.Stmt, ir.Stmt]] = set()
        self._doall: set[ir.For] = set()

    def body(self, body: Body) -> Body:
        """Takes a window of the loops at a time, as the search is cubic in their number."""
        done: list[ir.Stmt] = []
        window: Body = ()
        loops = 0
        for statement in body:
            if isinstance(statement, ir.For) and loops == _WINDOW:
                window = self._all_fused(window)
                kept = [k for k, s in enumerate(window) if isinstance(s, ir.For)][-_WINDOW // 2 :]
                done += window[: kept[0]]
                window, loops = window[kept[0] :], len(kept)
            window += (statement,)
            loops += isinstance(statement, ir.For)
        return tuple(map_bodies(s, self.body) for s in (*done, *self._all_fused(window)))

    def _all_fused(self, body: Body) -> Body:
        grapher = graph.Grapher(self._dependences)
        while sum(isinstance(s, ir.For) for s in body) > 1:
            if not (fused := self._fuse_one_pair(grapher.build(body))):
                break
            body = fused
        return body

    def _fuse_one_pair(self, nodes: list[Node]) -> Body | None:
        loops = [node for node in nodes if isinstance(node.statement, ir.For)]
        for position, second in enumerate(loops):
            for first in reversed(loops[:position]):
                # With a color between theirs, some other loop may have to run between the two.
                if second.color - first.color > 1 and first in second.predecessors:
                    continue
                if (first.statement, second.statement) in self._refused:
                    continue
                if _share_data(first, second) and (fused := self._fused(nodes, first, second)):
                    return fused
                self._refused.add((first.statement, second.statement))
        return None

    def _fused(self, nodes: list[Node], first: Node, second: Node) -> Body | None:
        one, other = first.loop, second.loop
        if (one.start, one.stop) != (other.start, other.stop):
            return None
        between = nodes[nodes.index(first) + 1 : nodes.index(second)]
        waiting, held = [first], {first}
        for node in between:
            if not held.isdisjoint(node.predecessors):
                waiting.append(node)
                held.add(node)
        awaited = second.producers if _needs_no_check(first, second) else second.predecessors
        is_blocked = not (held - {first}).isdisjoint(awaited) or any(
            node.leaves for node in waiting[1:]
        )
        if is_blocked or not self._may_mix(first, second):
            return None
        loop = replace(
            one,
            body=one.body + substituted(other.body, {other.index: one.index}),
            from_numpy=one.from_numpy and other.from_numpy,
            fused=(*one.fused, other.span, *other.fused),
        )
        live = self._dependences.live_after
        alone, live[one.index] = live[one.index], live[one.index] | live[other.index]
        is_small = size_of([loop]) <= _MAX_FUSED_STATEMENTS
        if not is_small or not self._dependences.program.decisions.allows(
            other.span,
            "fuse",
            True,
            lambda: (
                self._is_plainly_doall(loop, first, second)
                or _stays_parallel(graph.node_of(loop, self._dependences))
            ),
        ):
            live[one.index] = alone
            return None
        before = nodes[: nodes.index(first)] + [node for node in between if node not in held]
        after = waiting[1:] + nodes[nodes.index(second) + 1 :]
        return (*(node.statement for node in before), loop, *(node.statement for node in after))

    def _is_plainly_doall(self, merged: ir.For, first: Node, second: Node) -> bool:
        """Whether two independent loops meet only in the same row of each array.

        That spares a dependence query of the whole body at each merge of a long chain.
        """
        if not all(node.loop in self._doall or node.verdict.is_doall for node in (first, second)):
            return False
        overlap = self._dependences.aliasing.may_overlap
        rows = [{_row_of(t, node.loop) for t in node.accesses} for node in (first, second)]
        for (owner, writes, row), (other, also_writes, other_row) in product(*rows):
            if (writes or also_writes) and (not row or row != other_row) and overlap(owner, other):
                return False
        self._doall.add(merged)
        return True

    def _may_mix(self, first: Node, second: Node) -> bool:
        """Whether the two loops' iterations may alternate, as far as all but arrays goes."""
        lists = [{t.owner for t in node.accesses if t.array is None} for node in (first, second)]
        overlap = self._dependences.aliasing.may_overlap
        return not (
            _clears_for_a_product(first, second)
            or _wraps_around(first, second)
            or _wraps_around(second, first)
            or first.leaves
            or second.leaves
            or (second.raises and first.checks)
            or first.defines & (second.uses | second.defines)
            or second.defines & first.uses
            or any(overlap(x, y) for x in lists[0] for y in lists[1])
        )
