"""Lowering of `collections.deque`, as a list with a head offset."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.host import commits, write_back
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, integer, minus, op, plus, times
from autopar.analysis.lowering.containers import columns, copy_in_out, prelude
from autopar.analysis.lowering.containers.input_objects import COPIERS, UNBOXERS, CopiedInput
from autopar.analysis.lowering.core import control, list_storage, lists, scalars
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_values import ListValue, ListView
from autopar.analysis.lowering.core.registry import function, method
from autopar.analysis.lowering.core.values import (
    NONE,
    PyObjectValue,
    TupleValue,
    Value,
    known,
    python_int,
)
from autopar.analysis.lowering.python import iteration

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

_ROLES = ("deque", "head", "moved", "resized")
_SLACK = 32
_UNMOVED = 1 << 46


@dataclass(frozen=True)
class Deque(ListView):
    """The parts are the list, another whose length counts the unused places, and `maxlen`.

    Two more lengths serve to write it back: how far the items have been moved towards the front of
    the list, plus `_UNMOVED`; and whether it has been resized.
    """

    def describe(self) -> str:
        return "a deque"

    def python_type(self, b: Builder) -> type:
        return deque

    def storage(self) -> tuple[ListValue, ...]:
        return self.buffers[:2]

    @property
    def buffers(self) -> tuple[ListValue, ...]:
        return tuple(part for part in self.parts if isinstance(part, ListValue))

    def note_resize(self, b: Builder) -> None:
        if b.input_objects.may_be_copied_in(self.buffers[0]):
            list_storage.set_count(b, self.buffers[3].owner, ONE)

    def note_move(self, b: Builder, distance: Expr) -> None:
        if b.input_objects.may_be_copied_in(self.buffers[0]):
            moved = self.buffers[2].owner
            list_storage.set_count(b, moved, plus(list_storage.count_in(b, moved), distance))

    def head(self, b: Builder) -> Expr:
        return lists.length(b, self.storage()[1])

    def move_head(self, b: Builder, head: Expr) -> None:
        lists.shorten(b, self.storage()[1], head)

    def length(self, b: Builder) -> Expr:
        b.input_objects.inspected |= self.buffers[0].items.places
        return self._count(b)

    def _count(self, b: Builder) -> Expr:
        return minus(lists.length(b, self.storage()[0]), self.head(b))

    def item(self, b: Builder, index: Expr) -> Value:
        return lists.item(b, self.storage()[0], plus(self.head(b), index))

    def put(self, b: Builder, index: Expr, value: Value) -> None:
        lists.put(b, self.storage()[0], plus(self.head(b), index), value)

    def append(self, b: Builder, value: Value) -> None:
        lists.append(b, self.storage()[0], value)
        self.note_resize(b)
        if self.parts[2] is not NONE:
            control.branch(b, self.is_overfull(b), lambda: self.drop_first(b), lambda: None)

    def shorten(self, b: Builder, count: Expr) -> None:
        b.input_objects.inspected |= self.buffers[0].items.places
        self.note_resize(b)
        lists.shorten(b, self.storage()[0], plus(self.head(b), count))

    def is_overfull(self, b: Builder) -> Expr:
        return op("lt", self.integer(2), self._count(b))

    def drop_first(self, b: Builder) -> None:
        head = plus(self.head(b), 1)

        def close_up() -> None:
            prelude.run(b, prelude.close_gap, self.parts[0], known(0), python_int(head))
            self.move_head(b, ZERO)
            self.note_move(b, head)

        is_sparse = op("lt", plus(times(self._count(b), 2), _SLACK), head)
        control.branch(b, is_sparse, close_up, lambda: self.move_head(b, head))

    def source(self, boxer: Boxer, number: Number) -> str:
        items = f"{boxer.items_source(self.storage()[0])}[{number(self.head(boxer.b))}:]"
        made = f"{boxer.b.inputs.constant(deque)}({items}, {boxer.source(self.parts[2])})"
        return boxer.once(self.storage()[1].owner, made)


def _limit(b: Builder, maxlen: Value) -> Value:
    if maxlen is NONE:
        return NONE
    limit = scalars.as_index(b, maxlen)
    b.replay_unless(op("le", 0, limit), "a deque's maxlen is negative")
    if scalars.as_scalar(b, maxlen).types != (int,):
        Deque(()).refuse(f"gives {maxlen.describe()} as the maxlen of")
    return python_int(limit)


@function(deque)
def _deque(b: Builder, iterable: Value = TupleValue(()), maxlen: Value = NONE) -> Value:
    items, head, *others = (lists.new(b, role) for role in _ROLES)
    made = Deque((items, head, _limit(b, maxlen), *others))
    iteration.extend(b, made, iterable)
    return made


@method(Deque, "popleft")
def _popleft(b: Builder, queue: Deque) -> Value:
    b.require(op("lt", 0, queue.length(b)), lambda: deque[int]().popleft(), raises=IndexError)
    item = queue.item(b, ZERO)
    queue.drop_first(b)
    queue.note_resize(b)
    return item


@method(Deque, "appendleft")
def _appendleft(b: Builder, queue: Deque, item: Value, /) -> Value:
    # Going in at the far end first, a list in the item is moved just once.
    count, items = queue.length(b), queue.storage()[0]
    lists.append(b, items, item)
    stored = queue.item(b, count)
    queue.shorten(b, count)

    def make_room() -> None:
        width = plus(count, _SLACK)
        prelude.run(b, prelude.open_gap, items, known(0), stored, python_int(width))
        queue.move_head(b, width)
        queue.note_move(b, times(width, -1))

    control.branch(b, op("eq", queue.head(b), 0), make_room, lambda: None)
    queue.move_head(b, minus(queue.head(b), 1))
    queue.put(b, ZERO, stored)
    if queue.parts[2] is not NONE:
        control.branch(b, queue.is_overfull(b), lambda: queue.shorten(b, count), lambda: None)
    return NONE


def _copied_input(b: Builder, pyobject: PyObjectValue) -> CopiedInput:
    column = columns.column_of(b, pyobject).then("items")
    items, head, moved, resized = (list_storage.new_at(b, (role, column)) for role in _ROLES)
    maxlen = _limit(b, b.inputs.fetch(f"{pyobject.path}.maxlen", pyobject.sample.maxlen, "maxlen"))
    rows = copy_in_out.copy_in(b, column, lambda _, item: lists.append(b, items, item))
    own, path = copy_in_out.Items(b, column, items, rows), pyobject.path
    list_storage.set_count(b, moved.owner, integer(_UNMOVED))

    def patch(boxer: Boxer) -> None:
        start, shift, was_resized = (
            boxer.word(minus(list_storage.count_in(b, counter.owner), zero))
            for counter, zero in ((head, 0), (moved, _UNMOVED), (resized, 0))
        )
        if items.items.places.isdisjoint(b.input_objects.inspected):
            # It was only appended to, which cannot conflict with what other threads did.
            first = f"max({start}, len({columns.objects(b, column)}) - {shift})"
            count = boxer.word(lists.length(b, items))
            added = own.at(boxer, boxer.define(boxer.call(np.arange, first, count)))
            boxer.define(boxer.call(commits.write, f"{path}.extend", added))
            return
        queue = boxer.call(write_back.DequeCopy, own.copy(boxer), start, shift, was_resized)
        boxer.validations.append(boxer.call(write_back.deque_is_intact, path, queue))
        queue = boxer.define(queue)
        positions = boxer.define(f"{queue}.written()")
        objects = own.at(boxer, positions)
        boxer.define(boxer.call(write_back.patch_deque, path, queue, positions, objects))

    def hand_back(boxer: Boxer, is_changed: bool) -> None:
        own.adopt_rows(boxer, is_changed=is_changed)
        if is_changed:
            patch(boxer)
        boxer.stands_for(head, path)

    queue = Deque((items, head, maxlen, moved, resized))
    return CopiedInput(queue, (items, head), own.holders(pyobject), hand_back)


def _unbox(b: Builder, pyobject: PyObjectValue) -> None:
    if type(pyobject.sample) is deque:
        b.input_objects.copy_in(pyobject)


COPIERS[deque] = _copied_input
UNBOXERS.append(_unbox)
