"""Lists that are held by reference: a row with an extent, in a block of items that many share."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host.heap import plans
from autopar.analysis.ir import Expr, Load
from autopar.analysis.ir.algebra import ZERO, constant, op, plus, times
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import columns
from autopar.analysis.lowering.containers.input_objects import ITEMS
from autopar.analysis.lowering.core import control, list_storage, lists
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ItemType, ListValue, ListView, SharedStorage
from autopar.analysis.lowering.core.values import Compound, Value, python_int

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number
    from autopar.analysis.lowering.heap.schema import Table

_LEAST_ROOM = 4


@dataclass(frozen=True)
class SharedList(ListView):
    """The part is its row."""

    table: Table
    is_boxed: ClassVar[bool] = True

    @classmethod
    def moved_from(cls, b: Builder, table: Table, source: ListValue) -> SharedList:
        """Takes the place of a list that has just been made, and that nothing else holds."""
        b.heap.note_growth(table)
        count, source.items.was_read = lists.length(b, source), True
        start = _reserved(b, table, count)
        made = cls((python_int(b.heap.add_row(table, (start, count, count))),), table)

        def copy(k: Expr) -> None:
            b.heap.store(table, ITEMS, plus(start, k), lists.item(b, source, k), is_birth=True)

        if source.items.layout:
            with b.input_objects.identities.moving(), b.overhead_loops():
                control.loop(b, count, [], copy, from_numpy=True)
        return made

    def _extent(self, b: Builder, which: int) -> Expr:
        b.heap.note_use(self.table, ITEMS)
        column = b.heap.columns(self.table, plans.ROWS)[which]
        return columns.bounded(b, Load(column, (self.integer(0),)))

    def _set_extent(self, b: Builder, which: int, value: Expr) -> None:
        column = b.heap.columns(self.table, plans.ROWS)[which]
        b.emit(ir.Store(column, (self.integer(0),), value, b.span))

    def length(self, b: Builder) -> Expr:
        return self._extent(b, plans.LENGTH)

    def item(self, b: Builder, index: Expr) -> Value:
        return b.heap.load(self.table, ITEMS, plus(self._extent(b, plans.START), index))

    def put(self, b: Builder, index: Expr, value: Value) -> None:
        b.heap.store(self.table, ITEMS, plus(self._extent(b, plans.START), index), value)
        b.input_objects.stores += 1

    def append(self, b: Builder, value: Value) -> None:
        b.heap.note_growth(self.table)
        count, room = self.length(b), self._extent(b, plans.ROOM)

        def move_to_the_end() -> None:
            more, old = op("max", times(room, 2), _LEAST_ROOM), self._extent(b, plans.START)
            start = _reserved(b, self.table, more)
            fields = b.heap.columns(self.table, plans.ITEMS)

            def copy(k: Expr) -> None:
                values = [b.read(Load(field, (plus(old, k),))) for field in fields]
                list_storage.store(b, fields, (plus(start, k),), values)

            with b.overhead_loops():
                control.loop(b, count, [], copy, from_numpy=True)
            self._set_extent(b, plans.START, start)
            b.heap.note_link(self.table, self)  # its row refers to the new places
            self._set_extent(b, plans.ROOM, more)

        control.branch(b, op("eq", count, room), move_to_the_end, lambda: None)
        self.put(b, count, value)
        self.shorten(b, plus(count, 1))

    def shorten(self, b: Builder, count: Expr) -> None:
        for writes in (False, True):
            b.heap.note_use(self.table, ITEMS, writes=writes)
        self._set_extent(b, plans.LENGTH, count)
        b.resized.append(self.storage()[0].items)
        b.input_objects.stores += 1

    def storage(self) -> tuple[ListValue, ...]:
        """Only its place counts, which all the lists of the table have in common."""
        nowhere = constant(ScalarType.POINTER, 0)
        return (SharedStorage(nowhere, ItemType(frozenset({self.table}), None), view=self),)

    def converted(self, b: Builder, other: Value) -> Compound | None:
        if isinstance(other, SharedList):
            b.heap.insist(("same lists", self.table.key, other.table.key))
        return None

    def source(self, boxer: Boxer, number: Number) -> str:
        update = boxer.b.heap.update_in(boxer, self)
        return f"{update}.at({self.table.number}, {number(self.integer(0))})"


def _reserved(b: Builder, table: Table, count: Expr) -> Expr:
    """The start of so many new places for items."""
    owner, size = b.heap.growing(table, plans.ITEMS), b.heap.format_of(table, plans.ITEMS).size
    start = list_storage.count_in(b, owner)
    if count != ZERO:
        b.heap.require_room(plus(start, count), size)
        b.emit(ir.Resize(owner, plus(start, count), size, b.span))
    return start
