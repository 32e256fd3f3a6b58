"""Region-based memory management: the objects that an iteration makes and drops end with it.

An escape analysis by types tells which tables gain only such rows. Each iteration then cuts them
back to the length that it found. A table that nothing outside the loop uses is made by each
iteration for itself, so that it does not keep the loop serial.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from autopar.analysis import ir
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import all_of, op
from autopar.analysis.ir.traversal import open_exits, reads, rewrite_top_down, walk
from autopar.analysis.lowering.core import list_storage
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.layouts import example_of
from autopar.analysis.lowering.core.list_values import ListValue
from autopar.analysis.lowering.core.values import Value, parts_in
from autopar.analysis.lowering.heap.references import Reference
from autopar.analysis.lowering.heap.schema import Table
from autopar.analysis.lowering.heap.shared_lists import SharedList


class Growth(NamedTuple):
    table: Table
    buffer: Expr


class Link(NamedTuple):
    """A store of references, into a table or else into the list with this owner."""

    holder: Table | Expr
    targets: frozenset[Table]
    is_birth: bool = False  # else the row may be older than the iteration


def tables_in(b: Builder, value: Value) -> Iterator[Table]:
    """Those that the value, or a list of the region's own in it, refers to."""
    for part in parts_in(value):
        if isinstance(part, Reference):
            yield from part.tables
        elif isinstance(part, SharedList):
            yield part.table
        elif isinstance(part, ListValue):
            for layout in filter(None, map(b.inference.item_layouts.get, part.items.places)):
                yield from tables_in(b, example_of(layout))
            yield from tables_in(b, part.data) if part.data else ()


def reclaim(
    b: Builder, events: Sequence[Growth | Link], survivors: Iterable[Value]
) -> dict[Expr, Expr]:
    """Completes the body of a loop. Gives the buffers that it cuts back, each by its old length."""
    grown = dict.fromkeys(event for event in events if isinstance(event, Growth))
    links = [event for event in events if isinstance(event, Link)]
    own = {s.owner for s in walk(b.body) if isinstance(s, ir.Allocate)} if grown else set()
    dying = {growth.table for growth in grown}
    dying.difference_update(*(tables_in(b, value) for value in survivors if grown))
    while kept := dying.intersection(
        table
        for link in links
        if link.holder not in dying and link.holder not in own
        for table in link.targets
    ):
        dying -= kept
    if not dying:
        return {}
    buffers = [growth for growth in grown if growth.table in dying]
    with b.nested() as opening:
        lengths = {growth: list_storage.count_in(b, growth.buffer) for growth in buffers}
    # An older row may have come to refer to a new one, unless there were none.
    changed = {link.holder for link in links if not link.is_birth and link.targets & dying}
    risky = [table for table in dict.fromkeys(g.table for g in buffers) if table in changed]
    with b.nested(opening):
        are_empty = [op("eq", list_storage.count_in(b, b.heap.buffer(t, 0)), 0) for t in risky]
    with b.nested() as cuts:
        for growth, length in lengths.items():
            list_storage.set_count(b, growth.buffer, length)
    b.body[:0] = opening
    b.emit(ir.If(all_of(are_empty), tuple(cuts), (), b.span))
    return {length: growth.buffer for growth, length in lengths.items()}


def privatised(body: ir.Body, cut: dict[Expr, Expr], empty: Collection[Expr]) -> ir.Body:
    """Moves each `empty` buffer into the outermost loop that cuts it back and has all its uses."""
    if not cut:
        return body
    uses, moved = _uses(body), dict[Expr, ir.Stmt]()
    made: dict[Expr, ir.Stmt] = {
        s.owner: s for s in body if isinstance(s, ir.Allocate) and s.owner in empty
    }

    def with_own(s: ir.Stmt) -> ir.Body | None:
        if not isinstance(s, ir.For) or open_exits(s.body):
            return None
        buffers = [cut[a.target] for a in s.body if isinstance(a, ir.Assign) and a.target in cut]
        inside = _uses(s.body) if buffers else uses
        own = {o: made[o] for o in buffers if o in made and o not in moved and inside[o] == uses[o]}
        moved.update(own)
        return (replace(s, body=(*own.values(), *rewrite_top_down(s.body, with_own))),)

    return tuple(s for s in rewrite_top_down(body, with_own) if s not in moved.values())


def _uses(body: ir.Body) -> Counter[Expr]:
    return Counter(variable for statement in walk(body) for variable in reads(statement))
