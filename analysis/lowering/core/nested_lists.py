"""Flattening of nested lists into one data buffer, as a grid or with a table of extents.

A container keeps the items of all its inner lists in one list of its own, `data`, so that memory
never holds a pointer. Putting a list in a container thus moves it, which is sound only for one that
nothing else holds; a name for it then stands for the row. Any other, and every array, is copied and
must never change again; see `copy_aliases`.

Containers that take rows from one another keep them in one pool, which lasts as long as the region.
Each holds only the numbers of its rows, so a row may be in several, and is one list in them all.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Array, Expr, Load
from autopar.analysis.ir.algebra import FALSE, TRUE, ZERO, minus, op, plus, select, times
from autopar.analysis.ir.traversal import bodies, walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import (
    arrays,
    control,
    copy_aliases,
    list_storage,
    text_storage,
    views,
)
from autopar.analysis.lowering.core.array_values import ArrayValue, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.layouts import holds_characters
from autopar.analysis.lowering.core.list_values import ItemType, ListValue, ListView, Nesting
from autopar.analysis.lowering.core.refusals import ContainerUse, MixedTypes
from autopar.analysis.lowering.core.signals import Retry
from autopar.analysis.lowering.core.values import (
    Compound,
    ConflictingValue,
    OptionalValue,
    PyObjectValue,
    Record,
    TupleValue,
    Value,
    numpy_scalar,
    parts_in,
    python_int,
)

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number

EXTENT = (ScalarType.I64,) * 3  # of a ragged row: where it starts, its length, and its room
_LEAST_ROOM = 4
_LONGEST_COPIED = 256  # of the arrays that are copied each time that they are taken from a list
# Rows that have been dropped keep their memory until the container dies, but only up to a point.
_MOST_DROPPED_ITEMS = 1 << 24
_MOST_DROPPED_CHARACTERS, _LONG_STRING = 1 << 25, 1 << 10


@dataclass(frozen=True)
class InnerListRef(Compound):
    """What a record holds for an inner list: its number if ragged, and otherwise its length."""

    is_array: bool = False

    def describe(self) -> str:
        return "an array" if self.is_array else "a list"

    def converted(self, b: Builder, other: Value) -> Compound | None:
        """An input's own rows can lie beside new ones once it has been copied in."""
        given = b.input_objects.unboxed(other)
        if isinstance(given, ListView) and given.python_type(b) is list and not self.is_array:
            given.copy_in(b)
        return None

    def source(self, boxer: Boxer, number: Number) -> str:
        return boxer.row_source(number(self.integer(0)))


@dataclass(frozen=True)
class InnerList(ListView):
    """The parts are the container, and the row's number."""

    @property
    def outer(self) -> ListValue:
        assert isinstance(self.parts[0], ListValue)
        return self.parts[0]

    def storage(self) -> tuple[ListValue, ...]:
        return (_data(self.outer),) if self.outer.items.nesting is Nesting.RAGGED else ()

    def length(self, b: Builder) -> Expr:
        if self._is_in_grid(b):
            return _width(b, self.outer)
        count = ir.Var("length", ScalarType.I64, limits=(0, 1 << 47))
        b.emit(ir.Assign(count, Load(_extents(b, self.outer)[1], (self.integer(1),)), b.span))
        return count

    def item(self, b: Builder, index: Expr) -> Value:
        data = _data(self.outer)
        if not self._is_in_grid(b) or data.data:
            return item(b, data, plus(self._start(b), index))
        return list_storage.load(b, data, self._grid(b), (self.integer(1), index))

    def put(self, b: Builder, index: Expr, value: Value) -> None:
        data = _data(self.outer)
        self._note_change(b)
        if not self._is_in_grid(b) or data.data:
            put(b, data, plus(self._start(b), index), value)
            return
        fields = list_storage.fields_of(b, data, _stored(b, data, value))
        _require_few_dropped_strings(b, data)
        list_storage.store(b, self._grid(b), (self.integer(1), index), fields)

    def append(self, b: Builder, value: Value) -> None:
        outer, data, place = self.outer, _data(self.outer), (self.integer(1),)
        require(b, outer, Nesting.RAGGED)
        fields = list_storage.fields_of(b, data, _stored(b, data, value))
        _require_few_dropped_strings(b, data)
        start, count, room = (b.read(Load(field, place)) for field in _extents(b, outer))

        def move_to_the_end() -> None:
            end, more = list_storage.count_in(b, data.owner), op("max", times(room, 2), _LEAST_ROOM)
            control.loop(
                b, more, [], lambda _: list_storage.append(b, data, fields), from_numpy=True
            )
            columns = list_storage.columns(b, data)

            def copy(k: Expr) -> None:
                old = [b.read(Load(column, (plus(start, k),))) for column in columns]
                list_storage.store(b, columns, (plus(end, k),), old)

            control.loop(b, count, [], copy, from_numpy=True)
            list_storage.store(b, _extents(b, outer)[::2], place, (end, more))

        control.branch(b, op("eq", count, room), move_to_the_end, lambda: None)
        list_storage.store(b, list_storage.columns(b, data), (plus(self._start(b), count),), fields)
        self.shorten(b, plus(count, 1))

    def shorten(self, b: Builder, count: Expr) -> None:
        require(b, self.outer, Nesting.RAGGED)
        list_storage.store(b, _extents(b, self.outer)[1:2], (self.integer(1),), (count,))
        b.resized.append(_data(self.outer).items)
        self._note_change(b)

    def source(self, boxer: Boxer, number: Number) -> str:
        return f"{boxer.rows_source(self.outer)}[{number(self.integer(1))}]"

    def _note_change(self, b: Builder) -> None:
        b.changed.append(ItemType(list_storage.pool_mates(b, self.outer), None))

    def _is_in_grid(self, b: Builder) -> bool:
        require(b, self.outer, Nesting.GRID)
        return self.outer.items.nesting is Nesting.GRID

    def _start(self, b: Builder) -> Expr:
        if self._is_in_grid(b):
            return times(self.integer(1), _width(b, self.outer))
        return b.read(Load(_extents(b, self.outer)[0], (self.integer(1),)), "start")

    def _grid(self, b: Builder) -> list[Array]:
        shape = list_storage.count_in(b, self.outer.owner), _width(b, self.outer)
        return [
            replace(field, shape=shape, strides=(times(shape[1], field.strides[0]), *field.strides))
            for field in list_storage.columns(b, _data(self.outer))
        ]


def _data(items: ListValue) -> ListValue:
    assert items.data
    return items.data


def _width(b: Builder, grid: ListValue) -> Expr:
    assert grid.extents
    b.sides |= {grid.owner, grid.extents}
    return list_storage.count_in(b, grid.extents)


def _extents(b: Builder, ragged: ListValue) -> list[Array]:
    assert ragged.extents
    return list_storage.arrays_in(
        b, ragged.extents, EXTENT, list_storage.count_in(b, ragged.extents)
    )


def require(b: Builder, items: ListValue, nesting: Nesting) -> None:
    """Starts over unless the list keeps its rows in this way, or in one that allows more."""
    if (items.items.nesting or 0) < nesting:
        b.inference.nestings.update(dict.fromkeys(items.items.places, nesting))
        raise Retry


def _mapped(value: Value, change: Callable[[Value], Value | None]) -> Value:
    if changed := change(value):
        return changed
    match value:
        case TupleValue(items):
            return replace(value, items=tuple(_mapped(part, change) for part in items))
        case Record(parts):
            return replace(value, parts=tuple(_mapped(part, change) for part in parts))
        case OptionalValue(_, inner) if not any(
            isinstance(part, ListValue) for part in parts_in(inner)
        ):
            return replace(value, value=_mapped(inner, change))
    return value


def item(b: Builder, items: ListValue, index: Expr) -> Value:
    record = list_storage.load(b, items, list_storage.columns(b, items), (index,))

    def row(part: Value) -> Value | None:
        if not isinstance(part, InnerListRef):
            return None
        if part.is_array:
            if part is not record:
                raise ContainerUse("it takes an array out of a tuple in a list that it made")
            return _array_at(b, items, index)
        if part is record and items.items.nesting is not Nesting.RAGGED:
            return InnerList((items, python_int(index)))
        require(b, items, Nesting.RAGGED)
        return InnerList((items, part.parts[0]))

    return _mapped(record, row) if items.data else record


def put(b: Builder, items: ListValue, index: Expr, value: Value) -> None:
    _drop_a_row(b, items)
    fields = list_storage.fields_of(b, items, _stored(b, items, value))
    list_storage.store(b, list_storage.columns(b, items), (index,), fields)
    b.changed.append(items.items)


def append(b: Builder, items: ListValue, value: Value) -> None:
    fields = list_storage.fields_of(b, items, _stored(b, items, value), is_last=True)
    list_storage.append(b, items, fields)
    if pool := list_storage.pool_of(b, items):
        lengths = (list_storage.count_in(b, owner) for owner in (items.owner, pool.longest))
        list_storage.set_count(b, pool.longest, b.op("max", *lengths))


def shorten(b: Builder, items: ListValue, count: Expr) -> None:
    _drop_a_row(b, items)
    list_storage.set_count(b, items.owner, count)
    b.resized.append(items.items)
    b.changed.append(items.items)


def _drop_a_row(b: Builder, items: ListValue) -> None:
    items.items.was_read = True
    text_storage.require_addresses(b, items.items)
    _require_few_dropped_strings(b, items)
    if items.data and items.extents:
        require(b, items, Nesting.RAGGED)
        _require_few_dropped(b, items)


def _characters_in(b: Builder, items: ListValue) -> Expr:
    """Of its own new strings, whether kept or dropped."""
    if items.characters and holds_characters(items.items.layout):
        return text_storage.size(b, items.characters)
    return ZERO


def _require_few_dropped_strings(b: Builder, items: ListValue) -> None:
    if (size := _characters_in(b, items)) != ZERO:
        room = times(list_storage.count_in(b, items.owner), _LONG_STRING)
        is_lean = op("le", size, plus(room, _MOST_DROPPED_CHARACTERS))
        b.replay_unless(is_lean, "a container has dropped too many of its strings")


def _require_few_dropped(b: Builder, ragged: ListValue) -> None:
    assert ragged.extents
    pool = list_storage.pool_of(b, ragged)
    owners = (pool.longest if pool else ragged.owner, ragged.extents, _data(ragged).owner)
    kept, made, size = (list_storage.count_in(b, owner) for owner in owners)
    inner = ragged.data
    while inner:
        size, inner = plus(size, _characters_in(b, inner)), inner.data
    is_lean = op(
        "or", op("le", made, times(kept, 4)), op("le", plus(size, made), _MOST_DROPPED_ITEMS)
    )
    b.replay_unless(is_lean, "a container has dropped too many of its inner lists")


def _stored(b: Builder, items: ListValue, value: Value) -> Value:
    """The value, with each list or array in it moved into the container's data."""

    def store_part(part: Value) -> Value | None:
        part = b.input_objects.copy_if_any(part)
        b.heap.note_item(items, part)
        if isinstance(part, PyObjectValue) and type(part.sample) is str:
            return b.input_objects.unboxed(part)
        if isinstance(part, Compound) and (plain := part.as_item(b)):
            return plain
        is_untracked = isinstance(part, Record) and part.is_mutable and not part.origin
        if isinstance(part, Record) and is_untracked and not b.input_objects.claim(part):
            b.inference.facts.update(("repeats", place) for place in items.items.places)
        if isinstance(part, InnerList):
            if part.outer.owner != items.owner:
                list_storage.share_rows(b, part.outer, items)
            require(b, items, Nesting.RAGGED)
            return InnerListRef(part.parts[1:])
        if isinstance(part, ArrayValue | Masked):
            return _store_array(b, items, part)
        if not isinstance(part, ListValue):
            return None
        require(b, items, Nesting.SINK)
        is_kept = any(("keeps rows", place) in b.inference.facts for place in items.items.places)
        if (
            items.items.nesting is Nesting.SINK
            and not part.data
            and (is_kept or part.owner not in b.fresh)
        ):
            _freeze(b, "a list", part.owner, items, is_whole=True)
            return _move(b, items, part)[0]
        if items.items.nesting is Nesting.GRID and not (part is value and _is_even(b, items, part)):
            require(b, items, Nesting.RAGGED)
        _claim(b, part)
        with b.input_objects.identities.moving():
            stored, row = _move(b, items, part)
        is_named_well = part is value or items.items.nesting is Nesting.RAGGED
        _rename(b, part, row if is_named_well else _MOVED)
        b.resized.append(part.items)
        return stored

    return with_origins(b, items.items.places, _mapped(value, store_part))


def with_origins(b: Builder, places: Collection[Hashable], value: Value) -> Value:
    """The value, as it goes into a container that was made at one of the places."""
    match value:
        case TupleValue(parts):
            value = replace(value, items=tuple(with_origins(b, places, part) for part in parts))
        case Record(parts):
            value = replace(value, parts=tuple(with_origins(b, places, part) for part in parts))
        case OptionalValue(_, inner):
            return replace(value, value=with_origins(b, places, inner))
    return b.input_objects.identities.stored(value, places)


_MOVED = ConflictingValue("it has been put in a container")


def _claim(b: Builder, items: ListValue) -> None:
    if items.owner not in b.fresh:
        b.heap.wish_for_rows(items)
        raise ContainerUse("it puts a list in a container, and something else may hold it too")
    b.fresh.remove(items.owner)


def _move(b: Builder, items: ListValue, source: ListValue) -> tuple[InnerListRef, InnerList]:
    data, count, nesting = _data(items), list_storage.count_in(b, source.owner), items.items.nesting
    assert items.extents
    number = list_storage.count_in(b, items.extents if nesting is Nesting.RAGGED else items.owner)
    if nesting is Nesting.RAGGED:
        if not b.inference.pooled.keys().isdisjoint(items.items.places):
            _require_few_dropped(b, items)  # the rows of a pool outlive their containers
        b.emit(
            ir.Append(items.extents, (list_storage.count_in(b, data.owner), count, count), b.span)
        )
    elif nesting is Nesting.GRID:
        _note_width(b, items, count)

    def copy(k: Expr) -> None:
        taken = item(b, source, k)
        append(b, data, _mapped(taken, lambda part: _copy_of(b, part)))

    source.items.was_read = True
    if source.items.layout:
        if data.data and nesting is Nesting.RAGGED:
            require(b, data, Nesting.RAGGED)
        control.loop(b, count, [], copy, from_numpy=True)
    handle = python_int(number if nesting is Nesting.RAGGED else count)
    return InnerListRef((handle,)), InnerList((items, python_int(number)))


def _copy_of(b: Builder, row: Value) -> Value | None:
    """A row of a list that is itself being moved. One that others may hold goes by its number."""
    if not isinstance(row, InnerList) or row.outer.items.nesting is Nesting.RAGGED:
        return None
    copy = list_storage.new(b, "moved", *row.outer.items.places)

    def add(k: Expr) -> None:
        append(b, copy, _mapped(row.item(b, k), lambda part: _copy_of(b, part)))

    control.loop(b, row.length(b), [], add, from_numpy=True)
    return copy


def _rename(b: Builder, moved: ListValue, replacement: Value) -> None:
    def may_hold(value: Value) -> bool:
        return any(
            isinstance(part, ListValue)
            and not part.items.places.isdisjoint(moved.items.places)
            and part.owner.key >= moved.owner.key
            for part in parts_in(value)
        )

    b.moved.add(moved.owner)
    b.env = {
        key: replacement if value == moved else _MOVED if may_hold(value) else value
        for key, value in b.env.items()
    }


def _store_array(b: Builder, items: ListValue, array: ArrayValue | Masked) -> InnerListRef:
    source = arrays.in_memory(b, array) if isinstance(array, Masked) else array
    if source.ndim > 1:
        raise ContainerUse(f"it puts {source.describe()} in a container")
    require(b, items, Nesting.SINK)
    if items.items.nesting is Nesting.RAGGED:
        raise ContainerUse("it rearranges a list of arrays that it made")
    if items.items.nesting is Nesting.GRID:
        is_short = op("le", source.shape[0], _LONGEST_COPIED)
        if b.assumptions.decide(is_short) is False:
            raise ContainerUse("it takes a long array out of a list that it made")
        b.replay_unless(is_short, "a long array is taken out of a list")
        _note_width(b, items, source.shape[0])
    if isinstance(array, View):
        _freeze(b, "an array", array.base.owner, items, is_whole=array.whole == TRUE)

    def copy(k: Expr) -> None:
        append(b, _data(items), numpy_scalar(views.element(b, source, (k,))))

    control.loop(b, source.shape[0], [], copy, from_numpy=True)
    return InnerListRef((python_int(source.shape[0]),), is_array=True)


def _freeze(b: Builder, what: str, owner: Expr, items: ListValue, *, is_whole: bool) -> None:
    copy_aliases.freeze(b, what, owner, _data(items).owner, is_only=is_whole and owner in b.fresh)
    b.fresh.discard(owner)


def _array_at(b: Builder, items: ListValue, index: Expr) -> View:
    """A copy, as the list's memory moves when it grows."""
    require(b, items, Nesting.GRID)
    data, width = _data(items), _width(b, items)
    elements, *tags = list_storage.columns(b, data)
    if tags:
        raise MixedTypes("a list holds arrays of several dtypes")
    copy = arrays.allocate(b, elements.kind, (width,))
    arrays.fill(b, copy, lambda k: b.read(Load(elements, (plus(times(index, width), k[0]),))))
    copy_aliases.freeze(b, "an array", copy.base.owner, None)
    b.fresh.remove(copy.base.owner)
    return replace(copy, whole=FALSE)


def _note_width(b: Builder, grid: ListValue, width: Expr) -> None:
    assert grid.extents
    if grid.owner not in b.filling:
        is_first = op("eq", list_storage.count_in(b, grid.owner), 0)
        is_alike = op("or", is_first, op("eq", width, _width(b, grid)))
        b.replay_unless(is_alike, "the rows of a list differ in length")
        list_storage.set_count(b, grid.extents, width)


def _is_even(b: Builder, grid: ListValue, row: ListValue) -> bool:
    """A guess, which is checked: whether each row that is put in here is as long as the rest."""
    routes = {("appended", place, b.span.route) for place in grid.items.places}
    b.inference.facts |= routes
    for fact in b.inference.facts - routes:
        if isinstance(fact, tuple) and fact[0] == "appended" and fact[1] in grid.items.places:
            return False
    made = {s.owner for s in walk(b.body) if isinstance(s, ir.Allocate)}
    if row.owner not in made or grid.owner in made:
        return False
    steady = set[Expr]()
    uneven = set[Expr]()

    def is_steady(expr: Expr) -> bool:
        return all(
            v in steady or (v.key < grid.owner.key and not v.is_cell) for v in expr.variables
        )

    def visit(statements: Iterable[ir.Stmt], is_regular: bool) -> None:
        for s in statements:
            match s:
                case ir.Assign(target, ir.ListField(owner)):
                    is_others = owner not in made and owner not in (grid.owner, grid.extents)
                    if (owner in made and owner not in uneven) or (is_others and owner in b.sides):
                        steady.add(target)
                case ir.Assign(target, value) if not target.is_cell:
                    if not isinstance(value, Load) and is_steady(value):
                        steady.add(target)
                case ir.Append(owner) if not is_regular:
                    uneven.add(owner)
                case ir.Resize(owner, count) if not (is_regular and is_steady(count)):
                    uneven.add(owner)
            is_counted = isinstance(s, ir.For) and is_steady(minus(s.stop, s.start))
            for inner in bodies(s):
                visit(inner, is_regular and is_counted)

    visit(b.body, True)
    return row.owner not in uneven


@contextmanager
def filling(b: Builder, items: ListValue) -> Iterator[None]:
    """Puts off comparing the lengths of a new grid's rows, so that they can be made in parallel."""
    b.filling.add(items.owner)
    yield
    if items.items.nesting is Nesting.GRID and items.items.layout:
        assert items.extents
        list_storage.set_count(b, items.extents, common_length(b, items))
    b.filling.remove(items.owner)


def common_length(b: Builder, items: ListValue) -> Expr:
    """The one length of rows that lie end to end. If they differ, the region is replayed."""
    (lengths,), count = list_storage.columns(b, items), list_storage.count_in(b, items.owner)
    size = list_storage.count_in(b, _data(items).owner)
    width = b.read(select(op("eq", count, 0), ZERO, op("floordiv", size, count)))

    def compare(k: Expr) -> None:
        is_alike = op("eq", b.read(Load(lengths, (k,))), width)
        b.replay_unless(is_alike, "the rows of a list differ in length")

    control.loop(b, count, [], compare, from_numpy=True)
    return width
