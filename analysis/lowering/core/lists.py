"""List primitives for every representation of a list, and conversion of lists to arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    FALSE,
    TRUE,
    ZERO,
    any_of,
    constant,
    integer,
    op,
    plus,
    times,
)
from autopar.analysis.ir.types import SCALAR_KINDS, ScalarType, kind_of_dtype
from autopar.analysis.lowering.core import arrays, list_storage, nested_lists, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.list_storage import new
from autopar.analysis.lowering.core.list_values import AnyList, ListValue, ListView, Nesting
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.signals import PathEnded
from autopar.analysis.lowering.core.values import (
    Indexed,
    Scalar,
    TupleValue,
    Value,
    numpy_scalar,
    python_bool,
)

__all__ = ["append", "indexed", "item", "length", "new", "put", "shorten", "to_array"]


def _own(items: AnyList) -> ListValue:
    assert isinstance(items, ListValue)
    return items


def length(b: Builder, items: AnyList) -> Expr:
    if isinstance(items, ListView):
        return items.length(b)
    return list_storage.count_in(b, _own(items).owner)


def item(b: Builder, items: AnyList, index: Expr) -> Value:
    if isinstance(items, ListView):
        return items.item(b, index)
    return nested_lists.item(b, _own(items), index)


def put(b: Builder, items: AnyList, index: Expr, value: Value) -> None:
    if isinstance(items, ListView):
        items.put(b, index, value)
    else:
        nested_lists.put(b, _own(items), index, value)


def append(b: Builder, items: AnyList, value: Value) -> None:
    if isinstance(items, ListView):
        items.append(b, value)
    else:
        nested_lists.append(b, _own(items), value)


def shorten(b: Builder, items: AnyList, count: Expr) -> None:
    if isinstance(items, ListView):
        items.shorten(b, count)
    else:
        nested_lists.shorten(b, _own(items), count)


def indexed(b: Builder, items: AnyList) -> Indexed:
    count = length(b, items)
    storage = items.storage() if isinstance(items, ListView) else (_own(items),)
    return Indexed(count, lambda index: item(b, items, index), storage)


def to_array(b: Builder, value: Value, kind: ScalarType | None = None) -> ArrayValue:
    """What `np.array` makes of a list or tuple of numbers, or of equally long rows of them."""
    value = b.input_objects.unboxed(value)
    if isinstance(value, TupleValue) and value.items:
        items = new(b, "items")
        for part in value.items:
            if not isinstance(part, Scalar | TupleValue):
                raise NumpyForm(f"it makes an array from a tuple that holds {part.describe()}")
            append(b, items, part)
        return _nested_to_array(b, _ListAsArray(b, items, integer(len(value.items))), kind)
    if isinstance(value, AnyList):
        return _nested_to_array(b, _ListAsArray(b, value, length(b, value)), kind)
    raise NumpyForm(f"it needs an array or a number here, and has {value.describe()}")


class _ListAsArray:
    """A list seen as an array: its shape, the types of its numbers, and each of them."""

    def __init__(self, b: Builder, items: AnyList, count: Expr) -> None:
        if items.python_type(b) is not list:
            raise NumpyForm(f"it makes an array from {items.describe()}")
        self._b, self._items, self._width, self.shape = b, items, None, [count]
        # Rows that lie end to end need not be made readable one by one.
        if isinstance(items, ListValue) and items.data:
            record, is_sink = self._probe(items, raw=True), items.items.nesting is Nesting.SINK
            if is_sink and not isinstance(record, nested_lists.InnerListRef):
                raise NumpyForm("it makes an array from a list of something other than numbers")
            if is_sink or (isinstance(record, nested_lists.InnerListRef) and record.is_array):
                self._items, self._width = items.data, nested_lists.common_length(b, items)
                self.shape.append(self._width)
        first = self._probe(self._items)
        while isinstance(first, AnyList) and first.python_type(b) is list:
            b.replay_unless(op("lt", 0, self.shape[-1]), "an empty list becomes an array")
            self.shape.append(length(b, _as_list(self.at([ZERO] * len(self.shape)))))
            first = self._probe(first)
        self.depth = len(self.shape)
        if isinstance(first, View):
            b.replay_unless(op("lt", 0, self.shape[-1]), "an empty list becomes an array")
            array = self.at([ZERO] * self.depth)
            assert isinstance(array, View)
            self.shape += array.shape
            first = numpy_scalar(constant(first.kind, 0))
        self.columns = first.items if isinstance(first, TupleValue) else None
        numbers = [part for part in self.columns or [first] if isinstance(part, Scalar)]
        if len(numbers) < len(self.columns or [first]):
            raise NumpyForm("it makes an array from a list of something other than numbers")
        self.types = [option for number in numbers for option in number.types]

    def _probe(self, items: AnyList, *, raw: bool = False) -> Value:
        """An item, for its form alone."""
        b = self._b
        try:
            with b.nested():
                if raw:
                    return list_storage.load(
                        b, _own(items), list_storage.columns(b, _own(items)), (ZERO,)
                    )
                return b.input_objects.unboxed(item(b, items, ZERO))
        except PathEnded:
            raise NumpyForm("it makes an array from a list that is always empty") from None

    def at(self, indices: Indices) -> Value:
        b, found = self._b, self._items
        steps = list(zip(indices, self.shape, strict=False))
        if self._width:
            steps[:2] = [(plus(times(indices[0], self._width), indices[1]), ZERO)]
        value = b.input_objects.unboxed(item(b, found, steps[0][0]))
        for position, (index, expected) in enumerate(steps[1:], 1):
            if isinstance(value, View):
                for have, (_, want) in zip(value.shape, steps[position:], strict=True):
                    b.replay_unless(op("eq", have, want), "the rows of a list differ in length")
                return numpy_scalar(views.element(b, value, [k for k, _ in steps[position:]]))
            is_alike = op("eq", length(b, _as_list(value)), expected)
            b.replay_unless(is_alike, "the rows of a list differ in length")
            value = b.input_objects.unboxed(item(b, _as_list(value), index))
        return value


def _as_list(value: Value) -> AnyList:
    assert isinstance(value, AnyList)
    return value


def _dtype_of(types: Sequence[type]) -> ScalarType | None:
    return kind_of_dtype(reduce(np.promote_types, (SCALAR_KINDS[t].dtype for t in types)))


def _nested_to_array(b: Builder, nest: _ListAsArray, given: ScalarType | None) -> View:
    kind = given or _dtype_of(nest.types)
    assert kind
    width = [integer(len(nest.columns))] if nest.columns else []
    result = arrays.allocate(b, kind, [*nest.shape, *width])
    # NumPy picks the dtype from the items that are there, so one must be of a type that decides it.
    is_decided = result.ndim == 1 and (
        given or (kind is ScalarType.F64 and all(_dtype_of([t]) is kind for t in nest.types))
    )
    is_uniform = given or all(_dtype_of([option]) is kind for option in nest.types)
    decided = b.hidden_key("decided", python_bool(TRUE if is_uniform else FALSE))

    def copy_record(indices: Indices) -> None:
        record = nest.at(indices)
        for column, number in enumerate(
            record.items if isinstance(record, TupleValue) else [record]
        ):
            assert isinstance(number, Scalar)
            place = [*indices, *[integer(column)] * len(width)]
            arrays.store(b, result, place, scalars.as_element(b, number, kind))
            options = scalars.alternatives(number)
            decides = any_of(has for has, n in options if _dtype_of(n.types) is kind)
            so_far = scalars.as_scalar(b, b.env[decided]).expr
            b.env[decided] = python_bool(op("or", so_far, decides))

    carried = [] if is_uniform else [decided]
    arrays.each_index(b, nest.shape, range(len(nest.shape)), copy_record, carried)
    if not is_decided:
        b.replay_unless(op("lt", 0, arrays.size_of(result)), "an empty list becomes an array")
    b.replay_unless(scalars.as_scalar(b, b.env[decided]).expr, "a list's items give another dtype")
    return result
