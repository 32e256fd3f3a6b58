"""Array indexing: integers, slices, new axes, masks and arrays of indices."""

from __future__ import annotations

from autopar.analysis.ir import Expr, algebra
from autopar.analysis.ir.algebra import ONE, ZERO, disjoint, integer, minus, op, plus, times
from autopar.analysis.ir.types import PYTHON_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, scalars, syntactic_uses, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Masked, View, recipe_of
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    OptionalValue,
    Scalar,
    SliceValue,
    TupleValue,
    Value,
    known,
    numpy_scalar,
)
from autopar.analysis.lowering.numpy import elementwise, fancy_indexing
from autopar.analysis.lowering.numpy.fancy_indexing import Picker, Selection, index_array, position

__all__ = ["WHOLE_AXIS", "get", "position", "put", "row", "select", "slice_of"]

WHOLE_AXIS = SliceValue(NONE, NONE, NONE)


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
        # As in `a[k : k - 1 or None]`. Its sign is sure to change, so nothing is assumed of it.
        if isinstance(given, OptionalValue) and given.absent is NONE:
            with b.only_if(given.present):
                index = scalars.as_index(b, given.value)
            from_end, from_start = op("max", low, plus(index, length)), op("min", index, high)
            clipped = algebra.select(op("lt", index, 0), from_end, from_start)
            return b.let(algebra.select(given.present, clipped, default))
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


def _is_ellipsis(part: Value) -> bool:
    return isinstance(part, Constant) and part.object is ...


def _is_mask(part: Value) -> bool:
    return isinstance(part, ArrayValue) and part.kind is ScalarType.BOOL


def _parts(b: Builder, array: ArrayValue, key: Value) -> list[Value]:
    """The parts of the subscript, with every list made an array and every axis accounted for."""
    parts: list[Value] = []
    for given in key.items if isinstance(key, TupleValue) else [key]:
        part = given if given is NONE else scalars.present(b, given)
        is_basic = isinstance(part, Constant | SliceValue | Scalar)
        parts.append(part if is_basic else elementwise.as_array(b, part))
    ellipses = [k for k, part in enumerate(parts) if _is_ellipsis(part)]
    widths = (p.ndim if isinstance(p, ArrayValue) and _is_mask(p) else p is not NONE for p in parts)
    missing = array.ndim - sum(widths) + len(ellipses)
    at = ellipses[0] if ellipses else len(parts)
    # Even where it stands for no axis, an ellipsis separates arrays of indices.
    separates = 0 < at < len(parts) - 1 and any(isinstance(p, ArrayValue) for p in parts)
    if missing < 0 or len(ellipses) > 1 or (separates and not missing):
        raise NumpyForm(f"the subscript does not suit {array.describe()}")
    return [*parts[:at], *[WHOLE_AXIS] * missing, *parts[at + 1 :]]


def select(b: Builder, array: View, key: Value) -> Selection:
    axes: list[Axis] = []
    shape: list[Expr] = []
    pickers: list[Picker] = []
    places = set[int]()  # how many plain axes of the result come before each index

    def pick(indices: ArrayValue, *, is_in_bounds: bool) -> None:
        pickers.append(Picker(indices, len(shape), len(axes), is_in_bounds))
        shape.append(array.shape[len(axes)])
        axes.append(Axis(ZERO, len(shape) - 1))

    for part in _parts(b, array, key):
        if part is NONE:
            shape.append(ONE)
            continue
        length = array.shape[len(axes)]
        if isinstance(part, SliceValue):
            start, step, count = slice_of(b, part, length)
            axes.append(Axis(start, len(shape), step))
            shape.append(count)
            continue
        places.add(len(shape) - len(pickers))
        if scalars.is_integer(part):
            index = scalars.as_index(b, part)
            axes.append(Axis(position(b, index, length, index_array, known(len(axes)))))
        elif not isinstance(part, ArrayValue) or not ScalarType.I64.holds(part.kind):
            raise NumpyForm(f"an array is indexed with {part.describe()}")
        elif _is_mask(part):
            for given, needed in zip(part.shape, array.shape[len(axes) :], strict=False):
                elementwise.require_equal(b, given, needed)
            for indices in fancy_indexing.nonzero(b, part):
                pick(indices, is_in_bounds=True)
        else:
            pick(part, is_in_bounds=False)
    view = views.rearranged(array, axes, shape)
    assert isinstance(view, View)
    return Selection(view, pickers, places.pop() if len(places) == 1 else 0)


def _mask_for(
    b: Builder, array: ArrayValue, key: Value, *, of_rows: bool = False
) -> ArrayValue | None:
    """The key as a mask over all the array's elements, if it is one."""
    if not (isinstance(key, ArrayValue) and _is_mask(key)):
        return None
    if not (key.ndim == array.ndim or (of_rows and key.ndim < array.ndim)):
        return None
    for length, other in zip(array.shape, key.shape, strict=False):
        elementwise.require_equal(b, length, other)
    if key.ndim == array.ndim:
        return key
    axes = [Axis(ZERO, k) for k in range(key.ndim)]
    return views.rearranged(arrays.in_memory(b, key), axes, array.shape)


def get(b: Builder, array: ArrayValue, key: Value) -> Value:
    if mask := _mask_for(b, array, key):
        # NumPy computes, and warns of, the elements that are not selected too.
        return Masked(arrays.as_copy(b, arrays.in_memory(b, array) if b.traps_fp else array), mask)
    chosen = select(b, arrays.in_memory(b, array), key)
    if chosen.pickers:
        return fancy_indexing.read(b, chosen)
    if chosen.view.ndim:
        return chosen.view
    is_0d = isinstance(key, TupleValue) and any(map(_is_ellipsis, key.items))
    if is_0d and not syntactic_uses.is_plain_operand(b):
        raise NumpyForm("the subscript gives a 0-d array")
    return numpy_scalar(views.element(b, chosen.view, ()))


def put(b: Builder, array: View, key: Value, value: Value) -> None:
    is_aligned = isinstance(value, Masked) and recipe_of(value.mask) == recipe_of(key)
    needs_no_count = is_aligned or isinstance(value, Scalar)
    if needs_no_count and (mask := _mask_for(b, array, key, of_rows=not is_aligned)):
        source = value.source if isinstance(value, Masked) else _castable(b, value, array.kind)
        arrays.assign(b, array, elementwise.filled(b, source, array), mask)
        return
    chosen = select(b, array, key)
    target = chosen.view
    if chosen.pickers:
        if _is_mask(key) and isinstance(value, View):
            is_apart = disjoint(value.base, array.base)
            b.replay_unless(is_apart, "through a mask, NumPy reads its values as it writes")
        fancy_indexing.write(
            b, chosen, lambda like: elementwise.filled(b, _castable(b, value, like.kind), like)
        )
    elif target.ndim:
        arrays.assign(b, target, elementwise.filled(b, value, target))
    else:
        arrays.store(b, target, (), scalars.as_element(b, value, array.kind))
    b.epoch += 1


def _castable(b: Builder, value: Value, kind: ScalarType) -> Value:
    """Through masks and indices, NumPy casts its own scalars without minding their range."""
    if isinstance(value, Scalar) and kind.is_signed and not set(value.types) <= PYTHON_KINDS.keys():
        number = value.expr
        number = scalars.convert_element(b, number, kind) if number.kind.is_inexact else number
        b.replay_unless(scalars.fits(number, kind), f"a number does not fit {kind.value}")
    return value


def row(b: Builder, array: ArrayValue, index: Expr) -> Value:
    """`array[index]`, for an index that is known to be in bounds."""
    axes = [Axis(index), *(Axis(ZERO, axis) for axis in range(array.ndim - 1))]
    rest = views.rearranged(array, axes, array.shape[1:])
    return rest if rest.ndim else numpy_scalar(views.element(b, rest, ()))
