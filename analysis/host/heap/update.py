"""Write-back of an object graph: builds the new objects that can be reached, and stores changes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any

import numpy as np

from autopar.analysis.host import bulk, commits, marshal, revival, write_back
from autopar.analysis.host.heap import plans
from autopar.analysis.host.heap.codecs import Columns
from autopar.analysis.host.heap.graph import ABSENT, Graph
from autopar.analysis.host.heap.plans import Field
from autopar.analysis.host.marshal import Table
from autopar.analysis.host.pools import Pools, Serials

_NOWHERE = np.empty(0, np.int64)


class Update:
    """`at` hands out objects, of which the new ones are empty until `finish`."""

    pools: Pools
    serials: Serials

    def __init__(self, graph: Graph, grown: Mapping[tuple[int, int], Table]) -> None:
        """`grown` has the blocks to which the kernel may have added rows."""
        self.graph, self._plans = graph, graph.plan.tables
        self._memory = {key: memory[:-1] for key, memory in graph.memory.items()} | dict(grown)
        self._given = [len(table.objects) for table in graph.tables]
        self.objects: list[list[Any]] = [table.objects for table in graph.tables]
        for number in {number for number, _ in grown}:
            count = grown[number, plans.ROWS].size // self._plans[number].formats[plans.ROWS].size
            self.objects[number] = self.objects[number] + [None] * (count - self._given[number])
        self._wanted: list[list[int]] = [[] for _ in self._plans]
        self._columns: dict[tuple[int, int], Columns] = {}

    def at(self, number: int, row: int) -> Any:
        found = self.objects[number][row]
        if found is None:
            kind = self._plans[number].kind
            found = self.objects[number][row] = [] if kind is list else object.__new__(kind)
            self._wanted[number].append(row)
        return found

    def finish(self, pools: Pools, serials: Serials) -> None:
        self.pools, self.serials = pools, serials
        written = [n for n in self.graph.plan.given if self._plans[n].is_written and self._given[n]]
        if sum(map(len, self.objects)) > sum(self._given):
            reached = self._reached(written)
            for number, rows in enumerate(reached):
                self._make_empty(number, rows)
            for number, rows in enumerate(reached):
                if len(rows):
                    is_list = self._plans[number].kind is list
                    (self._fill_lists if is_list else self._fill_objects)(number, rows)
        for number in written:
            (self._write_lists if self._plans[number].kind is list else self._write_objects)(number)

    def _block(self, number: int, block: int) -> Columns:
        if (number, block) not in self._columns:
            row = self._plans[number].formats[block]
            self._columns[number, block] = row.columns(self._memory[number, block])
        return self._columns[number, block]

    def _before(self, number: int, block: int) -> Columns:
        return self._plans[number].formats[block].columns(self.graph.before[number, block])

    def _columns_of(self, number: int, field: Field) -> Columns:
        plan = self._plans[number]
        return self._block(number, len(plan.formats) - 1)[plan.places[field.name]]

    def _values(self, number: int, field: Field, places: Table) -> list[Any]:
        if not (field.codec and len(places)):
            return []
        columns = self._columns_of(number, field)[field.is_ranked :]
        return field.codec.decode(self, [column[places] for column in columns], len(places))

    def _reached(self, written: list[int]) -> list[Table]:
        """For each table, the new rows that are reached from what is handed out or was given."""
        counts = np.array(list(map(len, self.objects)))
        firsts = marshal.starts_of(counts)
        is_marked = np.zeros(counts.sum() + 1, np.uint8)  # the last stands for no object
        is_marked[-1] = True
        pending: list[list[int]] = []
        for number, (first, given) in enumerate(zip(firsts.tolist(), self._given, strict=True)):
            is_marked[first : first + given] = True
            is_marked[first + np.array(self._wanted[number], np.int64)] = True
            pending.append(self._wanted[number] + list(range(given * (number in written))))
        tables = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        marks, table_of, starts = is_marked.data, tables.data, firsts.tolist()
        links: dict[int, list[memoryview]] = {}
        while any(pending):
            for number, rows in enumerate(pending):
                if rows and number not in links:
                    links[number] = list(self._links(number, firsts, len(is_marked) - 1))
                if not (rows and links[number]):
                    rows.clear()
                    continue
                for place in self._drained(number, rows):
                    for link in links[number]:
                        if not marks[node := link[place]]:
                            marks[node] = True
                            pending[table_of[node]].append(node - starts[table_of[node]])
        return [
            given + np.flatnonzero(is_marked[first + given : first + count])
            for first, given, count in zip(starts, self._given, counts.tolist(), strict=True)
        ]

    def _drained(self, number: int, rows: list[int]) -> Iterator[int]:
        """The places of the rows' values. More rows may come meanwhile."""
        if self._plans[number].kind is not list:
            while rows:
                yield rows.pop()
            return
        starts, lengths, _ = self._block(number, plans.ROWS)
        while rows:
            start = starts.item(row := rows.pop())
            yield from range(start, start + lengths.item(row))

    def _links(self, number: int, firsts: Table, nothing: int) -> Iterator[memoryview]:
        """The columns of references, as positions among all rows. Unused places hold anything."""
        for field in self._plans[number].fields:
            columns = self._columns_of(number, field)
            is_assigned = columns[0] != 0 if field.is_ranked else True
            found = field.codec.links(columns[field.is_ranked :]) if field.codec else ()
            for tags, rows, is_there in found:
                nodes = np.minimum(firsts.take(tags, mode="clip") + rows, nothing)
                yield np.where(is_there & is_assigned, nodes, nothing).data

    def _make_empty(self, number: int, rows: Table) -> None:
        kind, objects = self._plans[number].kind, self.objects[number]
        new = list if kind is list else object.__new__
        operand: Any = () if kind is list else kind
        for row in rows.tolist():
            if objects[row] is None:
                objects[row] = new(operand)

    def _fill_lists(self, number: int, rows: Table) -> None:
        starts, lengths, _ = (column[rows] for column in self._block(number, plans.ROWS))
        items = self._values(number, self._plans[number].fields[0], _runs(starts, lengths))
        contents = bulk.rows_end_to_end(items, lengths)
        deque(map(list.extend, bulk.picked(self.objects[number], rows), contents), 0)

    def _fill_objects(self, number: int, rows: Table) -> None:
        plan = self._plans[number]
        fields, assign = {f.name: f for f in plan.fields}, revival.setter_for(plan.kind)
        for birth, names in enumerate(plan.births):
            own = rows[self._block(number, 0)[plans.BIRTH][rows] == birth] if plan.header else rows
            objects = bulk.picked(self.objects[number], own)
            for name in names:
                deque(
                    map(assign, objects, repeat(name), self._values(number, fields[name], own)), 0
                )
        for field, own in self._gained(number, rows):
            objects = bulk.picked(self.objects[number], own)
            deque(map(assign, objects, repeat(field.name), self._values(number, field, own)), 0)

    def _gained(self, number: int, rows: Table) -> Iterator[tuple[Field, Table]]:
        """The attributes that some of the rows have gained, in the order in which each did."""
        plan = self._plans[number]
        ranks = [(f, self._columns_of(number, f)[0][rows]) for f in plan.fields if f.is_ranked]
        for rank in range(self._block(number, 0)[plans.GAINED][rows].max() if ranks else 0):
            for field, own in ranks:
                if len(gaining := rows[own == rank + 1]):
                    yield field, gaining

    def _write_objects(self, number: int) -> None:
        plan, count, before = self._plans[number], self._given[number], self._before(number, 0)
        writes = []
        for field in (field for field in plan.fields if field.is_written):
            old = before[plan.places[field.name]]
            new = [column[:count] for column in self._columns_of(number, field)]
            is_changed = write_back.differing(new, old, count)
            writes.append(
                (field, np.flatnonzero(is_changed & (old[0] != 0 if field.is_ranked else 1)))
            )
        for field, rows in (*writes, *self._gained(number, np.arange(count))):
            objects = bulk.picked(self.objects[number], rows)
            if field.is_read and commits.is_guarded():
                commits.watch(getattr, objects, [field.name] * len(rows), [ABSENT] * len(rows))
            values = self._values(number, field, rows)
            commits.write_each(setattr, objects, repeat(field.name), values)

    def _write_lists(self, number: int) -> None:
        lists, (field,) = self.graph.tables[number].objects, self._plans[number].fields
        extents, old_extents = self._block(number, plans.ROWS), self._before(number, plans.ROWS)
        items = write_back.ListCopy(
            (), 0, self._block(number, plans.ITEMS), self._before(number, plans.ITEMS)
        )
        copy = write_back.InnerListsCopy(lists, items, extents[:2], old_extents[:2])
        rows, places, resized, old_lengths = copy.changes()
        starts, lengths = extents[plans.START], extents[plans.LENGTH][resized]
        if len(rows):
            values = self._values(number, field, starts[rows] + places)
            write_back.assign_items(lists, rows, places, values)
        gains = np.maximum(lengths - old_lengths, 0)
        added = self._values(number, field, _runs(starts[resized] + old_lengths, gains))
        ends = bulk.rows_end_to_end(added, gains)
        for change in zip(
            bulk.picked(lists, resized), lengths.tolist(), old_lengths.tolist(), ends, strict=True
        ):
            write_back.resize(*change)


def _runs(starts: Table, lengths: Table) -> Table:
    """The positions in some ranges, end to end."""
    if not len(starts):
        return _NOWHERE
    positions: Table = np.repeat(starts - marshal.starts_of(lengths), lengths)
    return positions + np.arange(len(positions))
