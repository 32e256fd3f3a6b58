"""Lowering of NumPy's reshapes, transposes and flips, if possible as views."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
    ZERO,
    between,
    dense_strides,
    integer,
    minus,
    op,
    product,
    times,
)
from autopar.analysis.lowering.core import arrays, scalars, syntactic_uses, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, LazyArray, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import attribute, function, method, takes_sequences
from autopar.analysis.lowering.core.values import NONE, TupleValue, Value, known
from autopar.analysis.lowering.core.zero_dim import ZeroDim
from autopar.analysis.lowering.numpy import elementwise
from autopar.analysis.lowering.numpy.reductions import normal_axis

_MISFIT = "a shape does not suit its array"
_FAR = 1 << 31


def items_of(value: Value) -> Sequence[Value]:
    return value.items if isinstance(value, TupleValue) else [value]


def lengths_of(b: Builder, shape: Value) -> list[Expr]:
    items = items_of(shape)
    if not items or not all(scalars.is_integer(item) for item in items):
        raise NumpyForm(f"the shape of an array is {shape.describe()}")
    return [scalars.as_index(b, item) for item in items]


def modest(b: Builder, value: Value, least: int = -_FAR) -> Expr:
    """A count or an offset, small enough that arithmetic with lengths cannot overflow."""
    if not scalars.is_integer(value):
        raise NumpyForm(f"it needs an integer here, and has {value.describe()}")
    number = scalars.as_index(b, value)
    views.insist(b, between(least, number, _FAR), "a count or an offset is out of range")
    return number


def axis_of(b: Builder, axis: Value, ndim: int) -> int:
    return normal_axis(scalars.as_constant(b, axis), ndim)


def distinct_axes(b: Builder, axes: Value, ndim: int) -> list[int]:
    listed = [axis_of(b, axis, ndim) for axis in items_of(axes)]
    if len(set(listed)) < len(listed):
        raise NumpyForm("an axis is named twice")
    return listed


def with_new_axes(array: ArrayValue, added: Sequence[int]) -> ArrayValue:
    kept = [k for k in range(array.ndim + len(added)) if k not in added]
    shape = [
        array.shape[kept.index(k)] if k in kept else ONE for k in range(len(kept) + len(added))
    ]
    return views.rearranged(array, [Axis(ZERO, k) for k in kept], shape)


def _part(name: str, b: Builder, a: Value) -> Value:
    array = elementwise.as_array(b, a)
    if not array.kind.is_complex:
        if name == "imag":
            raise NumpyForm("the imaginary part of a real array is not compiled")
        return array
    kind = array.kind.part
    if isinstance(array, LazyArray) and syntactic_uses.is_consumed(b):
        return elementwise.combine(b, kind, lambda element: b.op(name, element), [array])
    view = arrays.in_memory(b, array)
    data = op("offset", view.base.data, integer(kind.size * (name == "imag")))
    return replace(view, base=replace(view.base, kind=kind, data=data), whole=FALSE)


for _name in ("real", "imag"):
    attribute(ArrayValue, _name)(partial(_part, _name))


@attribute(ArrayValue, "T")
@function(np.transpose)
def _transpose(b: Builder, a: Value, axes: Value = NONE) -> Value:
    array = elementwise.as_array(b, a)
    order = range(array.ndim)[::-1] if axes is NONE else distinct_axes(b, axes, array.ndim)
    if len(order) != array.ndim:
        raise NumpyForm(f"the axes do not suit {array.describe()}")
    return views.transposed(array, order)


@method(ArrayValue, "transpose")
def _transpose_method(b: Builder, a: ArrayValue, *axes: Value) -> Value:
    return _transpose(b, a, axes[0] if len(axes) == 1 else TupleValue(axes) if axes else NONE)


@function(np.swapaxes)
@method(ArrayValue, "swapaxes")
def _swapaxes(b: Builder, a: Value, axis1: Value, axis2: Value, /) -> Value:
    array = elementwise.as_array(b, a)
    first, second = axis_of(b, axis1, array.ndim), axis_of(b, axis2, array.ndim)
    swapped = {first: second, second: first}
    return views.transposed(array, [swapped.get(k, k) for k in range(array.ndim)])


@function(np.moveaxis)
def _moveaxis(b: Builder, a: Value, source: Value, destination: Value) -> Value:
    array = elementwise.as_array(b, a)
    old, new = (distinct_axes(b, axes, array.ndim) for axes in (source, destination))
    if len(old) != len(new):
        raise NumpyForm("np.moveaxis needs as many destinations as sources")
    others = (k for k in range(array.ndim) if k not in old)
    order = [old[new.index(k)] if k in new else next(others) for k in range(array.ndim)]
    return views.transposed(array, order)


@function(np.expand_dims)
def _expand_dims(b: Builder, a: Value, axis: Value) -> Value:
    array = elementwise.as_array(b, a)
    return with_new_axes(array, distinct_axes(b, axis, array.ndim + len(items_of(axis))))


@function(np.atleast_1d)
def _atleast_1d(b: Builder, a: Value, /) -> Value:
    if isinstance(a, ZeroDim):
        raise NumpyForm("it takes a view of a 0-d array")
    return elementwise.at_least_1d(b, a)


@function(np.atleast_2d)
def _atleast_2d(b: Builder, a: Value, /) -> Value:
    array = elementwise.as_array(b, _atleast_1d(b, a))
    return with_new_axes(array, [0]) if array.ndim == 1 else array


@function(np.squeeze)
@method(ArrayValue, "squeeze")
def squeeze(b: Builder, a: Value, axis: Value = NONE) -> Value:
    array = elementwise.as_array(b, a)
    if axis is NONE:
        removed = [k for k, n in enumerate(array.shape) if views.expect(b, op("eq", n, 1), False)]
    else:
        removed = distinct_axes(b, axis, array.ndim)
        for k in removed:
            elementwise.require_equal(b, array.shape[k], ONE)
    kept = [k for k in range(array.ndim) if k not in removed]
    if not kept:
        raise NumpyForm("squeezing it gives a 0-d array")
    axes = [Axis(ZERO, kept.index(k) if k in kept else None) for k in range(array.ndim)]
    return views.rearranged(array, axes, [array.shape[k] for k in kept]) if removed else array


@function(np.flip)
def _flip(b: Builder, m: Value, axis: Value = NONE) -> Value:
    array = elementwise.as_array(b, m)
    flipped = range(array.ndim) if axis is NONE else distinct_axes(b, axis, array.ndim)
    axes = [
        Axis(minus(n, 1), k, integer(-1)) if k in flipped else Axis(ZERO, k)
        for k, n in enumerate(array.shape)
    ]
    return views.rearranged(arrays.in_memory(b, array), axes, array.shape)


function(np.flipud)(lambda b, m: _flip(b, m, known(0)))
function(np.fliplr)(lambda b, m: _flip(b, m, known(1)))


def _require_only_read(b: Builder, name: str) -> None:
    if not syntactic_uses.is_only_read(b):
        raise NumpyForm(f"the read-only view that {name} gives is kept or passed on")


@function(np.broadcast_to)
def _broadcast_to(b: Builder, array: Value, shape: Value) -> Value:
    _require_only_read(b, "np.broadcast_to")
    lengths = [modest(b, item, 0) for item in items_of(shape)]
    return elementwise.broadcast(b, arrays.in_memory(b, elementwise.as_array(b, array)), lengths)


def diagonal_of(b: Builder, matrix: ArrayValue, offset: Value = known(0)) -> ArrayValue:
    if matrix.ndim != 2:
        raise NumpyForm("a diagonal is compiled for matrices only")
    shift = modest(b, offset)
    starts = (b.op("max", times(shift, -1), 0), b.op("max", shift, 0))
    count = b.op("min", *map(minus, map(b.assumptions.canonical, matrix.shape), starts))
    count = count if shift == ZERO else b.op("max", count, 0)
    return views.rearranged(matrix, [Axis(start, 0) for start in starts], (count,))


@function(np.diagonal)
@method(ArrayValue, "diagonal")
def diagonal(b: Builder, a: Value, offset: Value = known(0)) -> Value:
    _require_only_read(b, "a diagonal")
    return diagonal_of(b, arrays.in_memory(b, elementwise.as_array(b, a)), offset)


def _densely(view: View, lengths: Sequence[Expr]) -> View:
    order = range(len(lengths))
    strides = dense_strides(view.kind, lengths, order)
    array = replace(views.flattened(view), shape=tuple(lengths), strides=strides)
    return views.view_of(array, views.ranks_of(order), FALSE)


def _regrouped(b: Builder, view: View, lengths: Sequence[Expr]) -> View | None:
    """The view with another shape, if strides can express that: just when NumPy makes no copy."""

    def holds(condition: Expr, likely: bool = False) -> bool:
        return views.expect(b, b.assumptions.canonical(condition), likely)

    flat = views.flattened(view)
    old = [k for k, n in enumerate(view.shape) if not holds(op("eq", n, 1))]
    new = [k for k, n in enumerate(lengths) if not holds(op("eq", n, 1))]
    strides: list[Expr] = [ZERO] * len(lengths)
    places: dict[int, tuple[int, int]] = {}
    while old:
        if not new:
            raise NumpyForm(_MISFIT)
        sources, targets = [old.pop(0)], [new.pop(0)]
        while old or new:
            have = product(view.shape[k] for k in sources)
            want = product(lengths[k] for k in targets)
            if old and new and holds(op("eq", have, want), likely=True):
                break
            if not old or (new and holds(op("lt", want, have))):
                targets.append(new.pop(0))
                continue
            sources.append(old.pop(0))
            extent = times(flat.strides[sources[-1]], view.shape[sources[-1]])
            if not holds(op("eq", flat.strides[sources[-2]], extent)):
                return None
        step, rank = flat.strides[sources[-1]], view.ranks[sources[-1]]
        for k in reversed(targets):
            strides[k], step = step, times(step, lengths[k])
            if rank is not None:
                places[k] = (rank, k)
    order = sorted(places, key=places.__getitem__)
    ranks = tuple(order.index(k) if k in places else None for k in range(len(lengths)))
    return views.view_of(replace(flat, shape=tuple(lengths), strides=tuple(strides)), ranks, FALSE)


def reshaped(b: Builder, array: ArrayValue, lengths: Sequence[Expr]) -> ArrayValue:
    """The elements in C order under another shape, which is known to have as many."""
    if array.ndim == 1 and len(lengths) > 1 and lengths.count(ONE) == len(lengths) - 1:
        return with_new_axes(array, [k for k, n in enumerate(lengths) if n == ONE])
    view = arrays.in_memory(b, array)
    if view.ndim == len(lengths) == 1:
        return replace(view, whole=FALSE)
    if view.ndim == 1:  # any shape suits a single stride
        flat = views.flattened(view)
        strides = (times(flat.strides[0], product(lengths[k + 1 :])) for k in range(len(lengths)))
        ranks = (None,) * len(lengths) if view.ranks[0] is None else tuple(range(len(lengths)))
        return views.view_of(
            replace(flat, shape=tuple(lengths), strides=tuple(strides)), ranks, FALSE
        )
    if views.is_contiguous(b, view, range(view.ndim)):
        return _densely(view, lengths)
    return _regrouped(b, view, lengths) or _densely(arrays.copy(b, view, range(view.ndim)), lengths)


@takes_sequences
@function(np.reshape)
def _reshape(b: Builder, a: Value, shape: Value, /) -> Value:
    array = elementwise.as_array(b, a)
    lengths, size = lengths_of(b, shape), arrays.size_of(array)
    unknown = lengths.index(integer(-1)) if integer(-1) in lengths else None
    total: Expr = ONE
    for length in (n for k, n in enumerate(lengths) if k != unknown):
        views.insist(b, op("and", op("le", 0, length), op("mul_fits", total, length)), _MISFIT)
        total = times(total, length)
    if unknown is not None:
        views.insist(b, op("lt", 0, total), _MISFIT)
        lengths[unknown] = b.op("floordiv", size, total)
        total = times(total, lengths[unknown])
    elementwise.require_equal(b, size, total)
    return reshaped(b, array, lengths)


@takes_sequences
@method(ArrayValue, "reshape")
def _reshape_method(b: Builder, a: ArrayValue, *shape: Value) -> Value:
    return _reshape(b, a, shape[0] if len(shape) == 1 else TupleValue(shape))


@function(np.ravel)
@method(ArrayValue, "ravel")
def _ravel(b: Builder, a: Value) -> Value:
    array = elementwise.as_array(b, a)
    if isinstance(array, View) and views.is_contiguous(b, array, range(array.ndim)):
        return _densely(array, [arrays.size_of(array)])
    return _flatten(b, array)


@method(ArrayValue, "flatten")
def _flatten(b: Builder, a: ArrayValue) -> ArrayValue:
    if a.ndim == 1:
        return arrays.as_copy(b, a)
    flat = arrays.allocate(b, a.kind, [arrays.size_of(a)])
    arrays.fill(b, _densely(flat, a.shape), lambda indices: views.element(b, a, indices))
    return flat


def in_a_row(b: Builder, array: ArrayValue) -> ArrayValue:
    """The elements in C order as a vector to read from, which may or may not be a copy."""
    if array.ndim == 1:
        return array
    if isinstance(array, View) and views.is_dense(b, array, range(array.ndim)):
        return _densely(array, [arrays.size_of(array)])
    return _flatten(b, array)
