"""NumPy's constructors, and the functions and attributes that describe or rearrange an array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from autopar.analysis.algebra import (
    FALSE,
    ONE,
    ZERO,
    all_of,
    cast,
    constant,
    dense_strides,
    integer,
    minus,
    op,
    plus,
    product,
    select,
    times,
)
from autopar.analysis.ir import Array, Expr
from autopar.analysis.kinds import SCALAR_KINDS, Kind
from autopar.analysis.lowering import arrays, elementwise, iteration, lists, scalars, views
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.library import FUNCTIONS, attribute, function, method
from autopar.analysis.lowering.reductions import normal_axis
from autopar.analysis.lowering.values import (
    NONE,
    ArrayValue,
    Axis,
    Indices,
    Known,
    Masked,
    RangeValue,
    Scalar,
    TupleValue,
    Unsupported,
    Value,
    View,
    known,
    python_int,
)

_C, _KEEP = Known("C"), Known("K")


@attribute(ArrayValue, "shape")
@attribute(Masked, "shape")
@function(np.shape)
def _shape(b: Builder, a: Value) -> Value:
    return TupleValue(tuple(map(python_int, elementwise.as_array(b, a).shape)))


@attribute(ArrayValue, "size")
@attribute(Masked, "size")
def _size(b: Builder, a: Value) -> Value:
    return python_int(arrays.size_of(elementwise.as_array(b, a)))


@attribute(ArrayValue, "ndim")
def _ndim(b: Builder, a: ArrayValue) -> Value:
    return known(a.ndim)


@attribute(ArrayValue, "dtype")
def _dtype(b: Builder, a: ArrayValue) -> Value:
    return Known(a.kind.dtype)


def _part(imaginary: bool, b: Builder, a: Value) -> Value:
    view = arrays.in_memory(b, elementwise.as_array(b, a))
    if not view.kind.is_complex:
        if imaginary:
            raise Unsupported("the imaginary part of a real array is not compiled")
        return view
    kind, whole = view.kind.part, view.base
    data = op("offset", whole.data, integer(kind.size * imaginary))
    return replace(view, base=replace(whole, kind=kind, data=data), whole=FALSE)


attribute(ArrayValue, "real")(partial(_part, False))
attribute(ArrayValue, "imag")(partial(_part, True))


def _lengths(b: Builder, shape: Value) -> list[Expr]:
    items = shape.items if isinstance(shape, TupleValue) else [shape]
    if not items or not all(scalars.is_integer(item) for item in items):
        raise Unsupported(f"the shape of an array is {shape.describe()}")
    return [scalars.as_index(b, item) for item in items]


def _order(b: Builder, order: Value, ndim: int, like: ArrayValue | None = None) -> Sequence[int]:
    letter = scalars.as_constant(b, order)
    if letter == "K" and like is not None:
        if None in like.ranks and like.ndim > 1 and isinstance(like, View):
            pairs = zip(like.shape, like.ranks, strict=True)
            stretched = all_of(op("le", n, 1) for n, rank in pairs if rank is None)
            b.replay_unless(stretched, "NumPy orders the axes of a broadcast array its own way")
        return views.memory_order(like.ranks)
    if letter not in ("C", "F"):
        raise Unsupported(f"order={letter!r} is not compiled")
    return range(ndim) if letter == "C" else range(ndim)[::-1]


def _new(
    b: Builder, shape: Sequence[Expr], kind: Kind, order: Sequence[int], fill: Value | None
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
    lengths = _lengths(b, shape)
    return _new(b, lengths, scalars.as_kind(b, dtype), _order(b, order, len(lengths)), fill)


def _like(
    fill: Value | None, b: Builder, a: Value, dtype: Value = NONE, order: Value = _KEEP
) -> Value:
    array = elementwise.as_array(b, a)
    kind = array.kind if dtype is NONE else scalars.as_kind(b, dtype)
    return _new(b, array.shape, kind, _order(b, order, array.ndim, array), fill)


for _name, _fill in (("empty", None), ("zeros", known(0)), ("ones", known(1))):
    FUNCTIONS[getattr(np, _name)] = partial(_shaped, _fill)
    FUNCTIONS[getattr(np, f"{_name}_like")] = partial(_like, _fill)


@function(np.full)
def _full(
    b: Builder, shape: Value, fill_value: Value, dtype: Value = NONE, order: Value = _C
) -> Value:
    if dtype is NONE:
        kinds = {SCALAR_KINDS[option] for option in scalars.as_scalar(b, fill_value).types}
        if len(kinds) > 1:
            raise Unsupported("the dtype of the result depends on which type a number has")
        dtype = Known(kinds.pop().dtype)
    return _shaped(fill_value, b, shape, dtype, order)


@function(np.full_like)
def _full_like(b: Builder, a: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    return _like(fill_value, b, a, dtype)


@function(np.arange)
def _arange(b: Builder, *bounds: Value, dtype: Value = NONE) -> Value:
    if not 1 <= len(bounds) <= 3 or any(
        getattr(n, "types", ()) not in ((int,), (np.int64,)) for n in bounds
    ):
        raise Unsupported("np.arange is compiled for int bounds only")
    span = b.call(Known(range), bounds, {})
    assert isinstance(span, RangeValue)
    kind = Kind.I64 if dtype is NONE else scalars.as_kind(b, dtype)
    if kind not in (Kind.I64, Kind.F64):
        raise Unsupported(f"np.arange of {kind.value} is not compiled")

    def at(indices: Indices) -> Expr:
        return b.let(cast(plus(span.start, times(indices[0], span.step)), kind))

    return views.formula(b, kind, (iteration.length(b, span),), (0,), at)


@function(np.array)
def _array(b: Builder, object: Value, dtype: Value = NONE) -> Value:
    if not elementwise.is_array(object):
        return lists.to_array(b, object, None if dtype is NONE else scalars.as_kind(b, dtype))
    array = elementwise.as_array(b, object)
    return _astype(b, array, Known(array.kind.dtype) if dtype is NONE else dtype)


@function(np.asarray)
def _asarray(b: Builder, a: Value, dtype: Value = NONE) -> Value:
    if isinstance(a, ArrayValue) and (dtype is NONE or scalars.as_kind(b, dtype) is a.kind):
        return a
    return _array(b, a, dtype)


@method(ArrayValue, "astype")
def _astype(b: Builder, a: ArrayValue, dtype: Value) -> Value:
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


@attribute(ArrayValue, "T")
@function(np.transpose)
def _transpose(b: Builder, a: Value, axes: Value = NONE) -> Value:
    array = elementwise.as_array(b, a)
    given = scalars.as_constant(b, axes)
    order = range(array.ndim)[::-1] if given is None else given if type(given) is tuple else [given]
    order = [normal_axis(axis, array.ndim) for axis in order]
    if sorted(order) != list(range(array.ndim)):
        raise Unsupported(f"axes={given!r} does not suit {array.describe()}")
    return views.transposed(array, order)


@method(ArrayValue, "transpose")
def _transpose_method(b: Builder, a: ArrayValue, *axes: Value) -> Value:
    return _transpose(b, a, axes[0] if len(axes) == 1 else TupleValue(axes) if axes else NONE)


@function(np.reshape)
def _reshape(b: Builder, a: Value, shape: Value, /) -> Value:
    view = arrays.in_memory(b, elementwise.as_array(b, a))
    if not views.is_dense(b, view, range(view.ndim)):
        raise Unsupported("it reshapes an array that may not be contiguous in C order")
    lengths, size = _lengths(b, shape), arrays.size_of(view)
    if integer(-1) in lengths:
        unknown = lengths.index(integer(-1))
        rest = product(lengths[:unknown] + lengths[unknown + 1 :])
        b.replay_unless(op("lt", 0, rest), "a shape does not suit its array")
        lengths[unknown] = b.op("floordiv", size, rest)
    total: Expr = ONE
    for length in lengths:
        b.replay_unless(
            op("and", op("le", 0, length), op("mul_fits", total, length)),
            "a shape does not suit its array",
        )
        total = times(total, length)
    elementwise.require_equal(b, size, total)
    order, flat = range(len(lengths)), views.flattened(view)
    strides = dense_strides(view.kind, lengths, order)
    array = Array(flat.name, flat.kind, flat.owner, flat.data, tuple(lengths), strides)
    return views.view_of(array, views.ranks_of(order), FALSE)


@method(ArrayValue, "reshape")
def _reshape_method(b: Builder, a: ArrayValue, *shape: Value) -> Value:
    return _reshape(b, a, shape[0] if len(shape) == 1 else TupleValue(shape))


@function(np.ravel)
@method(ArrayValue, "ravel")
def _ravel(b: Builder, a: Value) -> Value:
    return _reshape(b, a, known(-1))


@method(ArrayValue, "flatten")
def _flatten(b: Builder, a: ArrayValue) -> Value:
    flat = _ravel(b, _copy_method(b, a))
    assert isinstance(flat, View)
    return arrays.copy(b, flat)


@function(np.flip)
def _flip(b: Builder, m: Value, axis: Value = NONE) -> Value:
    array, given = elementwise.as_array(b, m), scalars.as_constant(b, axis)
    listed = range(array.ndim) if given is None else given if type(given) is tuple else [given]
    flipped = [normal_axis(k, array.ndim) for k in listed]
    axes = [
        Axis(minus(n, 1), k, integer(-1)) if k in flipped else Axis(ZERO, k)
        for k, n in enumerate(array.shape)
    ]
    return views.rearranged(arrays.in_memory(b, array), axes, array.shape)


@function(np.roll)
def _roll(b: Builder, a: Value, shift: Value, axis: Value = NONE) -> Value:
    array = arrays.in_memory(b, elementwise.as_array(b, a))
    if axis is NONE and array.ndim > 1:
        raise Unsupported("np.roll of a flattened array is not compiled")
    along = normal_axis(scalars.as_constant(b, axis) or 0, array.ndim)
    length, distance = array.shape[along], scalars.as_index(b, shift)
    b.replay_unless(op("sub_fits", length, distance), "a shift is extreme")

    def at(indices: Indices) -> Expr:
        moved = op("mod", minus(indices[along], distance), length)
        return views.element(b, array, [moved if k == along else i for k, i in enumerate(indices)])

    return views.formula(
        b, array.kind, array.shape, views.ranks_of(_order(b, _KEEP, array.ndim, array)), at
    )


@function(np.pad)
def _pad(b: Builder, array: Value, pad_width: Value, mode: Value = Known("constant")) -> Value:
    source = arrays.in_memory(b, elementwise.as_array(b, array))
    rule, width = scalars.as_constant(b, mode), scalars.as_index(b, pad_width)
    is_c_order = list(views.memory_order(source.ranks)) == list(range(source.ndim))
    if rule not in ("constant", "edge", "wrap", "reflect") or not is_c_order:
        raise Unsupported(f"this use of np.pad, with mode={rule!r}, is not compiled")
    limit = [op("lt", width if rule == "reflect" else ZERO, n) for n in source.shape]
    b.replay_unless(all_of([op("within", width, 1 << 31), *limit]), "the padding is extreme")

    def inside(index: Expr, length: Expr) -> Expr:
        last = minus(length, 1)
        if rule == "reflect":
            index = op("max", index, times(index, -1))
            return op("min", index, minus(times(last, 2), index))
        return op("mod", index, length) if rule == "wrap" else op("min", op("max", index, 0), last)

    def at(indices: Indices) -> Expr:
        places = [(minus(i, width), n) for i, n in zip(indices, source.shape, strict=True)]
        element = views.element(b, source, [inside(*place) for place in places])
        if rule != "constant":
            return element
        is_inside = all_of(op("within", *place) for place in places)
        return b.let(select(is_inside, element, constant(source.kind, 0)))

    shape = [plus(n, width, width) for n in source.shape]
    return views.formula(b, source.kind, shape, views.ranks_of(range(source.ndim)), at)
