"""`collections.deque`: a list whose first few places are unused."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

from autopar.analysis.algebra import ZERO, minus, op, plus, times
from autopar.analysis.ir import Expr
from autopar.analysis.lowering import control, iteration, lists, packed, scalars
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.containers import columns, elements, routines
from autopar.analysis.lowering.containers.outside import OPENERS, RESIDENTS, Resident
from autopar.analysis.lowering.library import function, method
from autopar.analysis.lowering.values import (
    NONE,
    Host,
    ListValue,
    ListView,
    TupleValue,
    Value,
    known,
    python_int,
)

if TYPE_CHECKING:
    from autopar.analysis.lowering.outcomes import Number, Packer

_SLACK = 32


@dataclass(frozen=True)
class Deque(ListView):
    """The parts are the list, another whose length counts the unused places, and `maxlen`."""

    def describe(self) -> str:
        return "a deque"

    def python_type(self, b: Builder) -> type:
        return deque

    def storage(self) -> tuple[ListValue, ...]:
        return tuple(part for part in self.parts if isinstance(part, ListValue))

    def head(self, b: Builder) -> Expr:
        return lists.length(b, self.storage()[1])

    def move_head(self, b: Builder, head: Expr) -> None:
        lists.shorten(b, self.storage()[1], head)

    def length(self, b: Builder) -> Expr:
        return minus(lists.length(b, self.storage()[0]), self.head(b))

    def item(self, b: Builder, index: Expr) -> Value:
        return lists.item(b, self.storage()[0], plus(self.head(b), index))

    def put(self, b: Builder, index: Expr, value: Value) -> None:
        lists.put(b, self.storage()[0], plus(self.head(b), index), value)

    def append(self, b: Builder, value: Value) -> None:
        lists.append(b, self.storage()[0], value)
        if self.parts[2] is not NONE:
            control.branch(b, self.is_overfull(b), lambda: self.drop_first(b), lambda: None)

    def shorten(self, b: Builder, count: Expr) -> None:
        lists.shorten(b, self.storage()[0], plus(self.head(b), count))

    def is_overfull(self, b: Builder) -> Expr:
        return op("lt", self.integer(2), self.length(b))

    def drop_first(self, b: Builder) -> None:
        head = plus(self.head(b), 1)

        def close_up() -> None:
            routines.run(b, routines.close_gap, self.parts[0], known(0), python_int(head))
            self.move_head(b, ZERO)

        is_sparse = op("lt", plus(times(self.length(b), 2), _SLACK), head)
        control.branch(b, is_sparse, close_up, lambda: self.move_head(b, head))

    def source(self, packer: Packer, number: Number) -> str:
        items = f"{packer.items_source(self.storage()[0])}[{number(self.head(packer.b))}:]"
        made = f"{packer.b.inputs.constant(deque)}({items}, {packer.source(self.parts[2])})"
        return packer.once(self.storage()[1].owner, made)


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
    made = Deque((lists.new(b, "deque"), lists.new(b, "head"), _limit(b, maxlen)))
    iteration.extend(b, made, iterable)
    return made


@method(Deque, "popleft")
def _popleft(b: Builder, queue: Deque) -> Value:
    b.require(op("lt", 0, queue.length(b)), lambda: deque[int]().popleft(), raises=IndexError)
    item = queue.item(b, ZERO)
    queue.drop_first(b)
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
        routines.run(b, routines.open_gap, items, known(0), stored, python_int(width))
        queue.move_head(b, width)

    control.branch(b, op("eq", queue.head(b), 0), make_room, lambda: None)
    queue.move_head(b, minus(queue.head(b), 1))
    queue.put(b, ZERO, stored)
    if queue.parts[2] is not NONE:
        control.branch(b, queue.is_overfull(b), lambda: queue.shorten(b, count), lambda: None)
    return NONE


def _resident(b: Builder, host: Host) -> Resident:
    column = columns.column_of(b, host).then("items")
    items, head = (packed.new_at(b, (role, column)) for role in ("resident", "head"))
    maxlen = _limit(b, b.inputs.fetch(f"{host.path}.maxlen", host.sample.maxlen, "maxlen"))
    rows = elements.copy_in(b, column, lambda _, item: lists.append(b, items, item))
    queue = Deque((items, head, maxlen))

    def hand_back(packer: Packer, is_changed: bool) -> None:
        if is_changed or rows:
            made = elements.hand_back_items(packer, items, rows, is_changed)
            refill = f"{host.path}.extend({made}[{packer.word(queue.head(b))}:])"
            packer.definitions += [f"{host.path}.clear()", refill] * is_changed
            packer.define(packer.once(items.owner, made))
        packer.define(packer.once(head.owner, host.path))

    return Resident(queue, (items, head), elements.holders_of(host, rows), hand_back)


def _open(b: Builder, host: Host) -> None:
    if type(host.sample) is deque:
        b.outside.move_in(host)


RESIDENTS[deque] = _resident
OPENERS.append(_open)
