"""Lowering of NumPy's array creation and copies, and of the attributes that describe an array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO, all_of, cast, op
from autopar.analysis.ir.types import SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.containers import frozen_lists
from autopar.analysis.lowering.core import arrays, lists, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import MixedTypes, NumpyForm
from autopar.analysis.lowering.core.registry import (
    FUNCTIONS,
    METHODS,
    attribute,
    function,
    method,
    takes_sequences,
)
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    RangeValue,
    Scalar,
    TupleValue,
    Value,
    known,
    numpy_scalar,
    python_int,
)
from autopar.analysis.lowering.core.zero_dim import ZeroDim, opened
from autopar.analysis.lowering.numpy import concatenate, elementwise, reshaping

_C, _KEEP = Constant("C"), Constant("K")


@attribute(ArrayValue, "shape")
@function(np.shape)
def _shape(b: Builder, a: Value) -> Value:
    lengths = () if isinstance(a, Scalar | ZeroDim) else elementwise.as_array(b, a).shape
    return TupleValue(tuple(map(python_int, lengths)))


@attribute(ArrayValue, "size")
@function(np.size)
def _size(b: Builder, a: Value) -> Value:
    return python_int(arrays.size_of(elementwise.at_least_1d(b, a)))


@attribute(ArrayValue, "ndim")
@function(np.ndim)
def _ndim(b: Builder, a: Value) -> Value:
    return known(0 if isinstance(a, Scalar | ZeroDim) else elementwise.as_array(b, a).ndim)


@method(ArrayValue, "item")
@method(ZeroDim, "item")
def _item(b: Builder, a: Value, /) -> Value:
    array = elementwise.at_least_1d(b, a)
    views.insist(b, op("eq", arrays.size_of(array), 1), "an array has more than one item")
    number = numpy_scalar(views.element(b, array, [ZERO] * array.ndim))
    return METHODS[Scalar, "item"](b, number)


@attribute(ArrayValue, "dtype")
def _dtype(b: Builder, a: ArrayValue) -> Value:
    return Constant(a.kind.dtype)


def _order(b: Builder, order: Value, ndim: int, like: ArrayValue | None = None) -> Sequence[int]:
    letter = scalars.as_constant(b, order)
    if letter == "K" and like is not None:
        return views.kept_order(b, like)
    if letter not in ("C", "F"):
        raise NumpyForm(f"order={letter!r} is not compiled")
    return range(ndim) if letter == "C" else range(ndim)[::-1]


def _new(
    b: Builder, shape: Sequence[Expr], kind: ScalarType, order: Sequence[int], fill: Value | None
) -> View:
    is_sensible = all_of(op("le", 0, n) for n in shape)
    b.require(is_sensible, np.empty, TupleValue(tuple(map(python_int, shape))))
    is_zero = fill == known(0)
    view = arrays.allocate(b, kind, shape, order, zeroed=is_zero)
    if fill is not None and not is_zero:
        if isinstance(fill, Scalar) and not all(kind.holds(SCALAR_KINDS[t]) for t in fill.types):
            survives = scalars.embed(b, fill.expr, kind) if kind.is_integer else fill.expr
            fill = (
                replace(fill, expr=survives)
                if fill.tag
                else Scalar(cast(survives, kind), (kind.dtype.type,))
            )
        source = elementwise.filled(b, fill, view)
        arrays.fill(b, view, lambda indices: views.element(b, source, indices))
    return view


def _shaped(
    fill: Value | None, b: Builder, shape: Value, dtype: Value = NONE, order: Value = _C
) -> Value:
    lengths = reshaping.lengths_of(b, shape)
    return _new(b, lengths, scalars.as_kind(b, dtype), _order(b, order, len(lengths)), fill)


def _like(
    fill: Value | None, b: Builder, a: Value, dtype: Value = NONE, order: Value = _KEEP
) -> Value:
    array = elementwise.as_array(b, a)
    kind = array.kind if dtype is NONE else scalars.as_kind(b, dtype)
    return _new(b, array.shape, kind, _order(b, order, array.ndim, array), fill)


for _name, _fill in (("empty", None), ("zeros", known(0)), ("ones", known(1))):
    FUNCTIONS[getattr(np, _name)] = takes_sequences(partial(_shaped, _fill))
    FUNCTIONS[getattr(np, f"{_name}_like")] = partial(_like, _fill)


@takes_sequences
@function(np.ndarray)
def _ndarray(b: Builder, shape: Value, dtype: Value = NONE, *, order: Value = _C) -> Value:
    return _shaped(None, b, shape, dtype, order)


@takes_sequences
@function(np.full)
def _full(
    b: Builder, shape: Value, fill_value: Value, dtype: Value = NONE, order: Value = _C
) -> Value:
    if dtype is NONE:
        kinds = {SCALAR_KINDS[option] for option in scalars.as_scalar(b, fill_value).types}
        if len(kinds) > 1:
            raise MixedTypes("the dtype of the result depends on which type a number has")
        dtype = Constant(kinds.pop().dtype)
    return _shaped(fill_value, b, shape, dtype, order)


@function(np.full_like)
def _full_like(b: Builder, a: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    return _like(fill_value, b, a, dtype)


@takes_sequences
@function(np.array)
def _array(b: Builder, object: Value, dtype: Value = NONE, *, copy: Value = known(True)) -> Value:
    if scalars.as_constant(b, copy) is not True:
        raise NumpyForm("np.array is compiled with `copy=True` only")
    object = frozen_lists.as_tuple(scalars.present(b, object))
    if isinstance(object, Scalar | ZeroDim):
        return _zero_dim(b, object, dtype)
    if isinstance(object, RangeValue) and dtype is NONE:
        return elementwise.as_array(b, object)
    if isinstance(object, concatenate.StackedRows) and dtype is NONE:
        return arrays.as_copy(b, object.stack)
    if isinstance(object, TupleValue) and any(map(elementwise.is_array, object.items)):
        rows = [elementwise.as_array(b, item) for item in object.items]
        if dtype is not NONE or len({row.kind for row in rows}) > 1:
            raise NumpyForm("an array of arrays is compiled for one dtype only")
        return concatenate.stacked(b, rows, 0, range(rows[0].ndim + 1))
    if not elementwise.is_array(object):
        return lists.to_array(b, object, None if dtype is NONE else scalars.as_kind(b, dtype))
    array = elementwise.as_array(b, object)
    return _astype(b, array, Constant(array.kind.dtype) if dtype is NONE else dtype)


def _zero_dim(b: Builder, value: Scalar | ZeroDim, dtype: Value) -> ZeroDim:
    if dtype is NONE:
        return ZeroDim.of(scalars.as_scalar(b, elementwise.as_strong(b, value)))
    kind, number = scalars.as_kind(b, dtype), scalars.as_scalar(b, opened(value))
    if not (kind.is_inexact or all(kind.holds(SCALAR_KINDS[option]) for option in number.types)):
        raise NumpyForm(f"it makes a 0-d array of {kind.value} from {value.describe()}")
    return ZeroDim.of(numpy_scalar(scalars.as_element(b, number, kind)))


@function(np.asarray, np.asanyarray)
def _asarray(b: Builder, a: Value, dtype: Value = NONE) -> Value:
    if isinstance(a, ArrayValue) and (dtype is NONE or scalars.as_kind(b, dtype) is a.kind):
        return a
    return _array(b, a, dtype)


@method(ArrayValue, "astype")
def _astype(b: Builder, a: ArrayValue, dtype: Value, *, copy: Value = known(True)) -> Value:
    if not scalars.as_constant(b, copy) and scalars.as_kind(b, dtype) is a.kind:
        return a
    result = elementwise.converted(b, a, scalars.as_kind(b, dtype))
    assert isinstance(result, ArrayValue)
    return arrays.as_copy(b, result, _order(b, _KEEP, a.ndim, a))


@method(ArrayValue, "copy")
def _copy_method(b: Builder, a: ArrayValue, order: Value = _C) -> Value:
    return arrays.as_copy(b, a, _order(b, order, a.ndim, a))


@function(np.copy)
def _copy(b: Builder, a: Value, order: Value = _KEEP) -> Value:
    return _copy_method(b, elementwise.as_array(b, a), order)


@method(View, "fill")
def _fill_method(b: Builder, a: View, value: Value, /) -> Value:
    arrays.assign(b, a, elementwise.filled(b, scalars.as_scalar(b, value), a))
    return NONE


@function(np.ascontiguousarray)
def _ascontiguousarray(b: Builder, a: Value, dtype: Value = NONE) -> Value:
    array = elementwise.as_array(b, _asarray(b, a, dtype))
    if isinstance(array, View) and views.is_contiguous(b, array, range(array.ndim)):
        return array
    return _copy_method(b, array)


@function(np.copyto)
def _copyto(b: Builder, dst: Value, src: Value, *, where: Value | None = None) -> Value:
    if not isinstance(dst, View):
        raise NumpyForm(f"it copies to {dst.describe()}")
    source = src if isinstance(src, Scalar) else elementwise.as_array(b, src)
    if isinstance(source, ArrayValue):
        elementwise.require_same_kind(source, dst.kind)
        source = arrays.in_memory(b, source) if where and b.traps_fp else source
    elif any(np.result_type(dst.kind.dtype, t(0)) != dst.kind.dtype for t in source.types):
        raise NumpyForm(f"it copies {source.describe()} to {dst.describe()}")
    mask = elementwise.as_mask(b, where, dst.shape) if where else None
    arrays.assign(b, dst, elementwise.filled(b, source, dst), mask)
    return NONE
