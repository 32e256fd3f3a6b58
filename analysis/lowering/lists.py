"""Lists of numbers and of tuples of numbers, kept as packed records."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from autopar.analysis import ir
from autopar.analysis.algebra import FALSE, TRUE, ZERO, any_of, integer, op
from autopar.analysis.ir import Array, Expr, Load, Peek, Var
from autopar.analysis.kinds import SCALAR_KINDS, Kind, kind_of_dtype
from autopar.analysis.lowering import arrays, control, scalars, views
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.layouts import (
    Layout,
    ScalarLayout,
    TupleLayout,
    is_plain_data,
    layout_of,
    widen,
)
from autopar.analysis.lowering.values import (
    ArrayValue,
    Axis,
    Host,
    Indexed,
    Indices,
    ItemType,
    ListValue,
    PathEnded,
    Retry,
    Scalar,
    Table,
    TupleValue,
    Unsupported,
    Value,
    View,
    python_bool,
)


def new(b: Builder, *distinction: object) -> ListValue:
    place = (b.span.route, *distinction)
    owner = Var("list", Kind.POINTER)
    b.emit(ir.Allocate(owner, Var("unused", Kind.POINTER), ZERO, False, b.span))
    return ListValue(owner, ItemType(frozenset({place}), b.lessons.item_layouts.get(place)))


def extension_of(b: Builder, outside: Host) -> ListValue:
    """A list for what the region appends to an input list, which receives it at the end."""
    if outside.path not in b.extensions:
        with b.nested(b.prologue):
            b.extensions[outside.path] = new(b, outside.path)
    return b.extensions[outside.path]


def length(b: Builder, items: ListValue) -> Expr:
    count = Var("length", Kind.I64, limits=(0, 1 << 47))
    b.emit(ir.Assign(count, Peek(items.owner, Kind.I64), b.span))
    return count


def _fields(b: Builder, items: ListValue, value: Value) -> list[Expr]:
    """The value as a record of this list. If the list's records are too narrow, starts over."""
    given, held = layout_of(b, value, 0), items.items.layout
    needed = widen(b, held, given) if held else given
    if not is_plain_data(given):
        raise Unsupported(f"it puts {value.describe()} in a list")
    if not is_plain_data(needed) or not needed.kinds():
        raise Unsupported("a list holds items other than numbers, or tuples of them, of one form")
    b.lessons.item_layouts.update(dict.fromkeys(items.items.places, needed))
    if needed != held and (held or items.items.was_read):
        raise Retry
    items.items.layout = needed
    return needed.flatten(b, value)


def append(b: Builder, items: ListValue, value: Value) -> None:
    b.emit(ir.Append(items.owner, tuple(_fields(b, items, value)), b.span))
    b.resized.append(items.items)


def columns(b: Builder, items: ListValue, layout: Layout, count: Expr) -> list[Array]:
    """One array for each field of the records. They are valid until the list next grows."""
    data = b.read(Peek(items.owner, Kind.POINTER), "items")
    stride = (integer(sum(kind.size for kind in layout.kinds())),)
    found, offset = [], 0
    for kind in layout.kinds():
        found.append(
            Array("list", kind, items.owner, op("offset", data, integer(offset)), (count,), stride)
        )
        offset += kind.size
    return found


def indexed(b: Builder, items: ListValue) -> Indexed:
    count, layout = length(b, items), items.items.layout
    items.items.was_read = True
    fields = columns(b, items, layout, count) if layout else []

    def item(index: Expr) -> Value:
        if layout is None:
            b.replay_unless(FALSE, "an item is taken from a list that nothing was put in")
            raise PathEnded
        return layout.rebuild(iter([b.read(Load(field, (index,)), "item") for field in fields]))

    return Indexed(count, item, (items,))


def put(b: Builder, items: ListValue, index: Expr, value: Value, count: Expr) -> None:
    fields = _fields(b, items, value)
    assert items.items.layout
    for column, field in zip(columns(b, items, items.items.layout, count), fields, strict=True):
        b.emit(ir.Store(column, (index,), field, b.span))


def shorten(b: Builder, items: ListValue, count: Expr) -> None:
    b.emit(ir.Resize(items.owner, count, 0, b.span))
    b.resized.append(items.items)


def table_item(b: Builder, table: Table, index: Expr) -> Value:
    view = table.view
    axes = [Axis(index), *(Axis(ZERO, axis) for axis in range(view.ndim - 1))]
    rest = views.rearranged(view, axes, view.shape[1:])
    assert isinstance(rest, View)
    if rest.ndim:
        return Table(rest, table.types[1:])
    return Scalar(views.element(b, rest, ()), table.types[1:])


def to_array(b: Builder, value: Value, kind: Kind | None = None) -> ArrayValue:
    """What `np.array` makes of a list or tuple of numbers, or of equally long tuples of them."""
    if isinstance(value, Host) and type(value.sample) in (list, tuple):
        value = b.inputs.table(value)
    if isinstance(value, Table):
        view, number_type = value.view, value.types[-1]
        kind = kind or view.kind
        b.replay_unless(op("lt", 0, arrays.size_of(view)), "an empty list becomes an array")

        def at(indices: Indices) -> Expr:
            return scalars.as_element(
                b, Scalar(views.element(b, view, indices), (number_type,)), kind
            )

        return arrays.fill(b, arrays.allocate(b, kind, view.shape), at)
    if isinstance(value, TupleValue) and value.items:
        items = new(b, "items")
        for item in value.items:
            append(b, items, item)
        return _records_to_array(b, items, kind, integer(len(value.items)))
    if isinstance(value, ListValue):
        return _records_to_array(b, value, kind, None)
    raise Unsupported(f"it needs an array or a number here, and has {value.describe()}")


def _dtype_of(types: Sequence[type]) -> Kind | None:
    return kind_of_dtype(reduce(np.promote_types, (SCALAR_KINDS[t].dtype for t in types)))


def _records_to_array(b: Builder, items: ListValue, given: Kind | None, count: Expr | None) -> View:
    layout = items.items.layout
    parts = layout.items if isinstance(layout, TupleLayout) else (layout,)
    numbers = [part for part in parts if isinstance(part, ScalarLayout)]
    if not numbers or len(numbers) < len(parts):
        raise Unsupported("it makes an array from a list of something other than numbers")
    types = [option for number in numbers for option in number.types]
    kind = given or _dtype_of(types)
    assert kind
    records = indexed(b, items)
    count = count or records.length
    is_matrix = isinstance(layout, TupleLayout)
    result = arrays.allocate(b, kind, (count, integer(len(parts)))[: 1 + is_matrix])
    # NumPy picks the dtype from the items that are there, so one must be of a type that decides it.
    is_decided = given or (kind is Kind.F64 and all(_dtype_of([t]) is kind for t in types))
    decided = b.hidden_key("decided", python_bool(TRUE if is_decided and not is_matrix else FALSE))

    def copy_record(index: Expr) -> None:
        record = records.item(index)
        for column, item in enumerate(record.items if isinstance(record, TupleValue) else [record]):
            assert isinstance(item, Scalar)
            place = (index, integer(column))[: 1 + is_matrix]
            arrays.store(b, result, place, scalars.as_element(b, item, kind))
            options = scalars.alternatives(item)
            decides = any_of(has for has, n in options if given or _dtype_of(n.types) is kind)
            b.env[decided] = python_bool(
                op("or", scalars.as_scalar(b, b.env[decided]).expr, decides)
            )

    control.loop(b, count, [decided], copy_record)
    if is_decided and not is_matrix:
        return result
    b.replay_unless(scalars.as_scalar(b, b.env[decided]).expr, "a list's items give another dtype")
    return result
