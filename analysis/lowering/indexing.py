"""Subscripts of arrays: integers, slices, new axes, masks and arrays of indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autopar.analysis.algebra import ONE, ZERO, cast, integer, minus, op, plus, times
from autopar.analysis.ir import Expr
from autopar.analysis.kinds import Kind
from autopar.analysis.lowering import arrays, elementwise, scalars, views
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.values import (
    NONE,
    ArrayValue,
    Axis,
    Indices,
    Known,
    Masked,
    Scalar,
    SliceValue,
    TupleValue,
    Unsupported,
    Value,
    View,
    known,
    numpy_scalar,
    python_int,
)

_WHOLE_AXIS = SliceValue(NONE, NONE, NONE)


def _index_array(index: int, length: int, axis: int) -> None:
    np.broadcast_to(0, (1,) * axis + (length,))[(0,) * axis + (index,)]


def position(
    b: Builder, index: Expr, length: Expr, action: Callable[..., Any], *more: Value
) -> Expr:
    """The index counted from the start. Out of bounds, `action` raises the error."""
    wrapped = b.op("wrap", index, length)
    b.require(op("within", wrapped, length), action, python_int(index), python_int(length), *more)
    return wrapped


def _simpler(b: Builder, name: str, first: Expr, second: Expr) -> Expr:
    """A minimum or maximum, or just the operand that it is for inputs such as these."""
    first_is_less = b.assumptions.decide(
        op("le", first, second) if name == "min" else op("lt", first, second)
    )
    if first_is_less is None:
        return b.op(name, first, second)
    return first if first_is_less == (name == "min") else second


def slice_of(b: Builder, key: SliceValue, length: Expr) -> tuple[Expr, Expr, Expr]:
    """The start, step and length of a slice of an axis."""
    step = ONE if key.step is NONE else scalars.as_index(b, key.step)
    backward = b.assumptions.decide(op("lt", step, 0)) or False
    stride = times(step, -1) if backward else step
    b.replay_unless(
        op("and", op("lt", 0, stride), op("lt", stride, 1 << 31)), "a slice's step is extreme"
    )
    low, high = (integer(-1), minus(length, 1)) if backward else (ZERO, length)

    def bound(given: Value, default: Expr) -> Expr:
        if given is NONE:
            return default
        index = scalars.as_index(b, given)
        is_negative = b.assumptions.decide(op("lt", index, 0))
        if is_negative is None:
            return b.op("min", b.op("max", op("wrap", index, length), low), high)
        if is_negative:
            return _simpler(b, "max", low, plus(index, length))
        return _simpler(b, "min", index, high)

    start, stop = (
        bound(key.start, high if backward else low),
        bound(key.stop, low if backward else high),
    )
    reach = _simpler(b, "max", ZERO, minus(start, stop) if backward else minus(stop, start))
    return start, step, b.op("floordiv", plus(reach, stride, -1), stride)


@dataclass(frozen=True)
class _Selection:
    """What a subscript picks: `view`, whose leading axes `pickers` then index, if there are any."""

    view: ArrayValue
    pickers: list[ArrayValue]
    axes: list[int]  # of the original array, for each picker


def _parts(array: ArrayValue, key: Value) -> list[Value]:
    parts = list(key.items) if isinstance(key, TupleValue) else [key]
    ellipses = [k for k, part in enumerate(parts) if isinstance(part, Known) and part.object is ...]
    missing = array.ndim - sum(part is not NONE for part in parts) + len(ellipses)
    if missing < 0 or len(ellipses) > 1 or (ellipses and not missing and _is_plain(parts)):
        raise Unsupported(f"the subscript does not suit {array.describe()}")
    at = ellipses[0] if ellipses else len(parts)
    return [*parts[:at], *[_WHOLE_AXIS] * missing, *parts[at + 1 :]]


def _is_plain(parts: Sequence[Value]) -> bool:
    return not any(part is NONE or isinstance(part, SliceValue) for part in parts)


def _select(b: Builder, array: ArrayValue, key: Value) -> _Selection:
    axes: list[Axis] = []
    shape: list[Expr] = []
    pickers, picked = list[ArrayValue](), list[int]()
    for part in _parts(array, key):
        part = part if part is NONE else scalars.present(b, part)
        if part is NONE:
            shape.append(ONE)
            continue
        length = array.shape[len(axes)]
        if isinstance(part, SliceValue):
            start, step, count = slice_of(b, part, length)
            axes.append(Axis(start, len(shape), step))
            shape.append(count)
        elif isinstance(part, Scalar):
            if not scalars.is_integer(part):
                raise Unsupported(f"an array is indexed with {part.describe()}")
            if pickers and len(shape) > len(pickers):
                raise Unsupported("an array of indices is not on the leading axes")
            index = scalars.as_index(b, part)
            axes.append(Axis(position(b, index, length, _index_array, known(len(axes)))))
        else:
            pickers.append(elementwise.as_array(b, part))
            picked.append(len(axes))
            if not Kind.I64.holds(pickers[-1].kind) or pickers[-1].kind is Kind.BOOL:
                raise Unsupported(f"one axis is indexed with {pickers[-1].describe()}")
            if len(shape) >= len(pickers):
                raise Unsupported("an array of indices is not on the leading axes")
            axes.append(Axis(ZERO, len(shape)))
            shape.append(length)
    return _Selection(views.rearranged(array, axes, shape), pickers, picked)


def _picking(
    b: Builder, chosen: _Selection
) -> tuple[tuple[Expr, ...], Callable[[Indices], Indices]]:
    """The shape of a selection by arrays of indices, and where each element of it comes from."""
    view, count = chosen.view, len(chosen.pickers)
    lead = elementwise.common_shape(b, chosen.pickers)
    pickers = [elementwise.broadcast(b, picker, lead) for picker in chosen.pickers]
    orders = [views.memory_order(r) for r in (view.ranks[count:], *(p.ranks for p in pickers))]
    if any(list(order) != sorted(order) for order in orders):
        raise Unsupported("arrays of indices are compiled only in C order")

    def source(indices: Indices) -> Indices:
        raw = (cast(views.element(b, picker, indices[: len(lead)]), Kind.I64) for picker in pickers)
        places = zip(raw, view.shape, chosen.axes, strict=False)
        checked = [position(b, index, n, _index_array, known(axis)) for index, n, axis in places]
        return [*checked, *indices[len(lead) :]]

    return (*lead, *view.shape[count:]), source


def _mask_for(b: Builder, array: ArrayValue, key: Value) -> ArrayValue | None:
    if not (isinstance(key, ArrayValue) and key.kind is Kind.BOOL and key.ndim == array.ndim):
        return None
    for length, other in zip(array.shape, key.shape, strict=True):
        elementwise.require_equal(b, length, other)
    return key


def get(b: Builder, array: ArrayValue, key: Value) -> Value:
    if mask := _mask_for(b, array, key):
        return Masked(arrays.as_copy(b, array), mask)
    chosen = _select(b, array if isinstance(array, View) else arrays.in_memory(b, array), key)
    if not chosen.pickers:
        view = chosen.view
        return view if view.ndim else numpy_scalar(views.element(b, view, ()))
    shape, source = _picking(b, chosen)
    result = arrays.allocate(b, array.kind, shape, name="picked")
    return arrays.fill(b, result, lambda indices: views.element(b, chosen.view, source(indices)))


def put(b: Builder, array: View, key: Value, value: Value) -> None:
    if mask := _mask_for(b, array, key):
        if isinstance(value, Masked) and value.mask == mask:
            value = value.source
        elif not isinstance(value, Scalar):
            raise Unsupported("it assigns through a mask an array that was not selected by it")
        arrays.assign(b, array, elementwise.filled(b, value, array), mask)
        return
    chosen = _select(b, array, key)
    target = chosen.view
    assert isinstance(target, View)
    if chosen.pickers:
        _scatter(b, chosen, value)
    elif target.ndim:
        arrays.assign(b, target, elementwise.filled(b, value, target))
    else:
        arrays.store(b, target, (), scalars.as_element(b, value, array.kind))
    b.epoch += 1


def _scatter(b: Builder, chosen: _Selection, value: Value) -> None:
    target = chosen.view
    assert isinstance(target, View)
    # The indices and the values are read in full before the first write.
    pickers: list[ArrayValue] = [arrays.copy(b, picker) for picker in chosen.pickers]
    shape, source = _picking(b, _Selection(target, pickers, chosen.axes))
    order = range(len(shape))
    like = views.formula(b, target.kind, shape, views.ranks_of(order), lambda _: ZERO)
    values = elementwise.filled(b, value, like)
    values = values if isinstance(value, Scalar) else arrays.copy(b, values)

    def write(indices: Indices) -> None:
        arrays.store(b, target, source(indices), views.element(b, values, indices))

    arrays.each_index(b, shape, order, write)


def row(b: Builder, array: ArrayValue, index: Expr) -> Value:
    """`array[index]`, for an index that is known to be in bounds."""
    axes = [Axis(index), *(Axis(ZERO, axis) for axis in range(array.ndim - 1))]
    rest = views.rearranged(array, axes, array.shape[1:])
    return rest if rest.ndim else numpy_scalar(views.element(b, rest, ()))
