"""Copy-in and write-back of the input containers that a region rearranges."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import TYPE_CHECKING

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import bulk, write_back
from autopar.analysis.ir import Expr, Load
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers import columns, input_lists
from autopar.analysis.lowering.containers.columns import Column, Place
from autopar.analysis.lowering.containers.input_objects import COPIERS, CopiedInput
from autopar.analysis.lowering.core import control, list_storage, lists, nested_lists
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import Path
from autopar.analysis.lowering.core.list_values import ListValue, Nesting
from autopar.analysis.lowering.core.refusals import ContainerUse
from autopar.analysis.lowering.core.values import PyObjectValue, Value, python_int

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer

# To copy it natively, which the cost model would otherwise take for a gain, and to hand it back.
_NANOSECONDS_AN_ITEM = 60


def copy_in(b: Builder, column: Column, add: Callable[[Place, Value], None]) -> Path | None:
    """Hands `add` each of an input's items. If they are lists, it gets copies of them.

    Those lists are then returned.
    """
    has_rows = columns.type_of(b, column) is list if not columns.holds_numbers(b, column) else False
    has_rows &= not b.heap.holds("same lists", column, column)
    changed, resized = len(b.changed), len(b.resized)

    def copy(index: Expr) -> None:
        item = input_lists.load(b, column, (index,))
        if has_rows:
            row = lists.indexed(b, input_lists.InputList((python_int(index),), column))
            target = item = list_storage.new(b, column)
            control.loop(
                b, row.length, [], lambda k: lists.append(b, target, row.item(k)), from_numpy=True
            )
        add((index,), item)

    if columns.types_in(b, column):
        (length,) = columns.shape_of(b, column)
        control.loop(b, columns.size(b, length), [], copy, from_numpy=True)
    del b.changed[changed:], b.resized[resized:]
    if not has_rows:
        return None
    b.input_objects.columns[columns.objects(b, column)] = column
    return columns.objects(b, column)


def _as_at_entry(b: Builder, owner: Expr, kinds: list[ScalarType]) -> Expr:
    """A second buffer, with the records that this one has when the region begins."""
    with b.at_entry(), b.overhead_loops():
        twin, count = list_storage.buffer(b, "given"), list_storage.count_in(b, owner)
        arrays = list_storage.arrays_in(b, owner, kinds, count)

        def copy(k: Expr) -> None:
            list_storage.append_to(b, twin, [b.read(Load(array, (k,))) for array in arrays])

        control.loop(b, count, [], copy, from_numpy=True)
    return twin


def _kinds(items: ListValue) -> list[ScalarType]:
    return items.items.layout.kinds() if items.items.layout else []


@dataclass
class Items:
    """The list that stands for a column of an input. Its methods give source for the host."""

    b: Builder
    column: Column
    items: ListValue
    rows: Path | None  # see `copy_in`
    _twins: dict[Expr, Expr] = field(default_factory=dict)  # see `_as_at_entry`

    def holders(self, pyobject: PyObjectValue) -> tuple[tuple[Path, bool], ...]:
        return ((Path(pyobject.path), False), *([(self.rows, True)] if self.rows else []))

    def _both(
        self, boxer: Boxer, owner: Expr, kinds: list[ScalarType], first: int | None = None
    ) -> str:
        """The fields of a buffer's records as they are, and as they were."""
        if kinds and owner not in self._twins:
            self._twins[owner] = _as_at_entry(self.b, owner, kinds)
        buffers = (owner, self._twins.get(owner, owner))
        return ", ".join(boxer.fields_source(buffer, kinds, first) for buffer in buffers)

    def copy(self, boxer: Boxer, *, of_rows: bool = False) -> str:
        """A `write_back.ListCopy` of the items, or of the items of its rows."""
        b, items = self.b, self.items.data if of_rows else self.items
        assert items
        items.items.was_read = True
        given = columns.objects(b, self.column.then("items") if of_rows else self.column)
        count = boxer.word(list_storage.count_in(b, items.owner))
        fields = self._both(boxer, items.owner, _kinds(items))
        return boxer.call(write_back.ListCopy, given, count, fields)

    def adopt_rows(self, boxer: Boxer, *, is_changed: bool) -> None:
        """Updates the rows that the region was given, and has them stand for their copies."""
        items, nesting = self.items, self.items.items.nesting
        if not self.rows:
            return
        assert items.extents
        if pool := list_storage.pool_of(self.b, items):
            if pool.given not in (None, self.column) or pool.extents in boxer.rows_built:
                raise ContainerUse("it mixes the inner lists of two inputs that it rearranges")
            pool.given = self.column
        is_ragged = nesting is Nesting.RAGGED
        copies = boxer.rows_source(items) if is_ragged else boxer.source(items)
        if is_changed and nesting is not Nesting.SINK:
            extents = (
                self._both(boxer, items.extents, [*nested_lists.EXTENT], 2)
                if is_ragged
                else "(), ()"
            )
            both = boxer.call(
                write_back.InnerListsCopy, self.rows, self.copy(boxer, of_rows=True), extents
            )
            boxer.validations.append(boxer.call(write_back.rows_are_intact, both))
            boxer.definitions.append(boxer.call(write_back.patch_rows, both, copies))
        boxer.definitions.append(boxer.call(write_back.adopt_rows, self.rows, copies))
        boxer.define(boxer.once(items.extents, copies))

    def at(self, boxer: Boxer, positions: str) -> str:
        """A new list of the items at the positions, which are a name."""
        if not self.items.data:
            return boxer.items_source(self.items, positions)
        return boxer.call(bulk.picked, boxer.source(self.items), positions)


def _copied_list(b: Builder, pyobject: PyObjectValue) -> CopiedInput:
    column = columns.column_of(b, pyobject).then("items")
    items = list_storage.new_at(b, ("copied in", column))
    own = Items(b, column, items, copy_in(b, column, lambda _, item: lists.append(b, items, item)))
    columns.charge(b, column.parent, _NANOSECONDS_AN_ITEM)

    def hand_back(boxer: Boxer, is_changed: bool) -> None:
        if is_changed or items.items.nesting is Nesting.RAGGED:
            own.adopt_rows(boxer, is_changed=is_changed)
        if is_changed:
            copy = own.copy(boxer)
            boxer.validations.append(boxer.call(write_back.list_is_intact, pyobject.path, copy))
            copy = boxer.define(copy)
            positions = boxer.define(f"{copy}.written()")
            objects = own.at(boxer, positions)
            boxer.define(boxer.call(write_back.patch_list, pyobject.path, copy, positions, objects))
        boxer.stands_for(items, pyobject.path)

    return CopiedInput(items, (items,), own.holders(pyobject), hand_back)


COPIERS[list] = _copied_list
