"""Lowering of NumPy's searches, table lookups and scatters."""

from __future__ import annotations

import platform
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    ZERO,
    all_of,
    cast,
    constant,
    is_nan,
    minus,
    negate,
    op,
    plus,
    select,
)
from autopar.analysis.ir.types import NUMPY_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import FUNCTIONS, function, method
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    Scalar,
    TupleValue,
    Value,
    known,
    numpy_scalar,
)
from autopar.analysis.lowering.numpy import (
    concatenate,
    elementwise,
    fancy_indexing,
    indexing,
    reductions,
    ufuncs,
)
from autopar.analysis.lowering.numpy.reshaping import axis_of, in_a_row, items_of, modest

# A table is tested for order at each use, which for one number pays only if the table is short.
_SHORT_TABLE = 256


def _kind(operand: ArrayValue | Scalar) -> ScalarType:
    return operand.expr.kind if isinstance(operand, Scalar) else operand.kind


@function(np.nonzero)
@method(ArrayValue, "nonzero")
def nonzero(b: Builder, a: Value) -> Value:
    return TupleValue(tuple(fancy_indexing.nonzero(b, elementwise.as_array(b, a))))


@function(np.flatnonzero)
def _flatnonzero(b: Builder, a: Value) -> Value:
    return fancy_indexing.nonzero(b, in_a_row(b, elementwise.as_array(b, a)))[0]


@function(np.argwhere)
def _argwhere(b: Builder, a: Value) -> Value:
    columns = fancy_indexing.nonzero(b, elementwise.as_array(b, a))
    return views.transposed(concatenate.stacked(b, columns, 0, range(2)), (1, 0))


@function(np.unravel_index)
def _unravel_index(b: Builder, indices: Value, shape: Value) -> Value:
    if not scalars.is_integer(indices):
        raise NumpyForm("np.unravel_index is compiled for one index only")
    rest, places = scalars.as_index(b, indices), list[Value]()
    is_inside = op("le", 0, rest)
    for length in reversed([modest(b, item, 1) for item in items_of(shape)]):
        places.insert(0, numpy_scalar(b.op("mod", rest, length)))
        rest = b.op("floordiv", rest, length)
    size: Expr = constant(ScalarType.F64, 1)
    for item in items_of(shape):
        size = b.op("mul", size, scalars.as_float(b, item))
    is_inside = op("and", is_inside, op("lt", size, 2.0**62))
    b.replay_unless(op("and", is_inside, op("eq", rest, 0)), "an index is out of bounds")
    return TupleValue(tuple(places))


@function(np.take)
@method(ArrayValue, "take")
def _take(b: Builder, a: Value, indices: Value, axis: Value = NONE) -> Value:
    array, picks = elementwise.as_array(b, a), elementwise.as_strong(b, indices)
    array, along = (
        (in_a_row(b, array), 0) if axis is NONE else (array, axis_of(b, axis, array.ndim))
    )
    if not _kind(picks).is_integer:
        raise NumpyForm(f"it takes with {picks.describe()}")
    views.insist(b, op("lt", 0, arrays.size_of(array)), "it takes from an empty array")
    taken = indexing.get(b, array, TupleValue((*[indexing.WHOLE_AXIS] * along, picks)))
    return arrays.as_copy(b, taken, range(taken.ndim)) if isinstance(taken, ArrayValue) else taken


def _at(ufunc: np.ufunc, b: Builder, a: Value, indices: Value, values: Value, /) -> Value:
    if not isinstance(a, View):
        raise NumpyForm(f"np.{ufunc.__name__}.at changes {a.describe()}")
    operand, kind = elementwise.as_strong(b, values), a.kind
    loop = ufuncs.resolve(ufunc, [kind.dtype.type, _kind(operand).dtype.type])
    wraps = kind.is_integer and loop.result.is_integer
    if not (wraps or np.can_cast(loop.result.dtype, kind.dtype, "same_kind")):
        raise NumpyForm(f"the result cannot be cast to {kind.value} in place")
    chosen = indexing.select(b, a, indices)
    if not chosen.pickers:
        raise NumpyForm(f"np.{ufunc.__name__}.at is compiled for arrays of indices only")
    # A narrow integer wraps to the same sum, and a plain update is one that threads can share.
    stays_narrow = wraps and ufunc in (np.add, np.subtract, np.multiply)
    loop = ufuncs.resolve(ufunc, [kind.dtype.type] * 2) if stays_narrow else loop

    def values_for(like: ArrayValue) -> ArrayValue:
        if isinstance(operand, Scalar):
            return views.lazy_array(
                b, _kind(operand), like.shape, like.ranks, lambda _: operand.expr
            )
        return elementwise.broadcast(b, operand, like.shape)

    def update(*pair: Expr) -> Expr:
        operands = (loop.convert(b, k, numpy_scalar(each)) for k, each in enumerate(pair))
        return scalars.convert_element(b, loop.apply(b, *operands), kind)

    fancy_indexing.write(b, chosen, values_for, update)
    return NONE


for _each in (np.add, np.subtract, np.multiply, np.maximum, np.minimum):
    FUNCTIONS[_each, "at"] = partial(_at, _each)


def _count_negative() -> None:
    np.bincount(np.array([-1]))


@function(np.bincount)
def _bincount(b: Builder, x: Value, /, weights: Value = NONE, minlength: Value = known(0)) -> Value:
    bins = arrays.in_memory(b, elementwise.as_array(b, x))
    amounts = None if weights is NONE else elementwise.as_array(b, weights)
    if bins.ndim > 1 or not ScalarType.I64.holds(bins.kind):
        raise NumpyForm(f"it counts the values of {bins.describe()}")
    if amounts and (amounts.ndim > 1 or amounts.kind.is_complex):
        raise NumpyForm(f"the weights are {amounts.describe()}")
    fewest = modest(b, minlength, 0)
    if amounts:
        views.insist(b, op("lt", 0, bins.shape[0]), "weights of nothing are counted as integers")
        elementwise.require_equal(b, bins.shape[0], amounts.shape[0])
    least, most = (
        scalars.as_index(
            b, reductions.fold(b, bins, reductions.Axes((0,), False), name, ScalarType.I64)
        )
        for name in ("min", "max")
    )
    b.require(op("le", 0, least), _count_negative)
    last = b.op("max", op("min", most, 1 << 62), -1)
    kind = ScalarType.F64 if amounts else ScalarType.I64
    counts = arrays.allocate(
        b, kind, [b.op("max", plus(last, 1), fewest)], zeroed=True, name="counts"
    )

    def visit(indices: Indices) -> None:
        amount = b.let(cast(views.element(b, amounts, indices), kind)) if amounts else 1
        place = [cast(views.element(b, bins, indices), ScalarType.I64)]
        arrays.store(b, counts, place, b.op("add", views.element(b, counts, place), amount))

    arrays.each_index(b, bins.shape, [0], visit)
    return counts


def _sorts_before(x: Expr, y: Expr) -> Expr:
    return op("or", op("lt", x, y), op("and", is_nan(y), negate(is_nan(x))))


def count_before(b: Builder, table: View, is_before: Callable[[Expr], Expr]) -> Expr:
    """How many elements come before some place, in a fixed number of steps and with no branch."""
    length = table.shape[0]
    low, high = b.hidden_key("low", numpy_scalar(ZERO)), b.hidden_key("high", numpy_scalar(length))

    def halve(_: Expr) -> None:
        start, stop = (scalars.as_scalar(b, b.env[key]).expr for key in (low, high))
        middle = b.read(op("shr", plus(start, stop), 1), "middle")
        element = views.element(b, table, [op("min", middle, minus(length, 1))])
        rises = b.let(op("and", op("lt", start, stop), is_before(element)))
        b.env[low] = numpy_scalar(b.let(select(rises, plus(middle, 1), start)))
        b.env[high] = numpy_scalar(b.let(select(rises, stop, middle)))

    control.loop(b, b.op("bit_length", length), [low, high], halve, from_numpy=True)
    return scalars.as_scalar(b, b.env[low]).expr


def require_sorted(b: Builder, table: View, in_order: Callable[[Expr, Expr], Expr]) -> None:
    """In a table that is out of order, what NumPy finds depends on its earlier searches."""

    def visit(indices: Indices) -> None:
        pair = (views.element(b, table, [plus(indices[0], k)]) for k in (0, 1))
        b.replay_unless(in_order(*pair), "a table to search is not sorted")

    arrays.each_index(b, [minus(table.shape[0], 1)], [0], visit)


def _for_each(
    b: Builder, keys: ArrayValue | Scalar, kind: ScalarType, look_up: Callable[[Expr], Expr]
) -> Value:
    if isinstance(keys, Scalar):
        return numpy_scalar(look_up(keys.expr))
    found = arrays.allocate(b, kind, keys.shape, name="found")
    return arrays.fill(b, found, lambda indices: look_up(views.element(b, keys, indices)))


@cache
def _numpy_bisects() -> bool:
    """Whether this NumPy probes as `bisect` does, so that both agree on tables out of order."""
    tables = ([k * 7 % 11 for k in range(n)] for n in range(1, 20))
    return all(np.searchsorted(t, key) == bisect_left(t, key) for t in tables for key in range(11))


@function(np.searchsorted)
@method(ArrayValue, "searchsorted")
def _searchsorted(b: Builder, a: Value, v: Value, side: Value = Constant("left")) -> Value:
    return search(b, a, v, side, lambda number: number)


def search(b: Builder, a: Value, v: Value, side: Value, rank: Callable[[Expr], Expr]) -> Value:
    """`np.searchsorted`, in the order of the numbers' ranks."""
    table, keys = arrays.in_memory(b, elementwise.as_array(b, a)), elementwise.as_strong(b, v)
    kind = NUMPY_KINDS[np.promote_types(table.kind.dtype, _kind(keys).dtype).type]
    end = scalars.as_constant(b, side)
    if table.ndim > 1 or kind.is_complex or kind is ScalarType.BOOL or end not in ("left", "right"):
        raise NumpyForm("this use of np.searchsorted is not compiled")
    if not (isinstance(keys, Scalar) and _numpy_bisects()):
        require_sorted(b, table, lambda x, y: negate(_sorts_before(rank(y), rank(x))))

    def look_up(key: Expr) -> Expr:
        def is_before(element: Expr) -> Expr:
            x, y = (rank(b.let(cast(number, kind))) for number in (element, key))
            return _sorts_before(x, y) if end == "left" else negate(_sorts_before(y, x))

        return count_before(b, table, is_before)

    return _for_each(b, keys, ScalarType.I64, look_up)


@function(np.digitize)
def _digitize(b: Builder, x: Value, bins: Value, right: Value = known(False)) -> Value:
    table, keys = arrays.in_memory(b, elementwise.as_array(b, bins)), elementwise.as_strong(b, x)
    kind = NUMPY_KINDS[np.promote_types(table.kind.dtype, _kind(keys).dtype).type]
    if table.ndim > 1 or kind.is_complex or kind is ScalarType.BOOL:
        raise NumpyForm("this use of np.digitize is not compiled")
    is_closed_above, (length,) = bool(scalars.as_constant(b, right)), table.shape
    views.insist(b, op("lt", 0, length), "there are no bins")
    # NumPy finds the direction in float64, and takes bins that are all equal to rise.
    first, last = (
        b.let(cast(views.element(b, table, [k]), ScalarType.F64)) for k in (ZERO, minus(length, 1))
    )
    falls = b.let(op("lt", last, first))
    require_sorted(b, table, lambda p, q: select(falls, op("le", q, p), op("le", p, q)))

    def look_up(key: Expr) -> Expr:
        def is_before(element: Expr) -> Expr:
            x, y = b.let(cast(element, kind)), b.let(cast(key, kind))
            is_below = _sorts_before(x, y) if is_closed_above else negate(_sorts_before(y, x))
            return op("ne", is_below, falls)

        return count_before(b, table, is_before)

    return _for_each(b, keys, ScalarType.I64, look_up)


@function(np.interp)
def _interp(
    b: Builder, x: Value, xp: Value, fp: Value, left: Value = NONE, right: Value = NONE
) -> Value:
    keys = elementwise.as_strong(b, x)
    knots, heights = (arrays.in_memory(b, elementwise.as_array(b, given)) for given in (xp, fp))
    if (
        knots.ndim > 1
        or heights.ndim > 1
        or any(_kind(o).is_complex for o in (keys, knots, heights))
    ):
        raise NumpyForm("np.interp is compiled for tables of real numbers only")
    if platform.machine().lower() not in ("x86_64", "amd64"):
        b.refuse_if_exact("np.interp, whose arithmetic may be fused on this processor")
    (length,) = knots.shape
    if isinstance(keys, Scalar) and not b.assumptions.decide(op("le", length, _SHORT_TABLE)):
        raise NumpyForm("np.interp of one number is compiled for short tables only")
    elementwise.require_equal(b, length, heights.shape[0])
    views.insist(b, op("lt", 1, length), "a table to interpolate has fewer than two points")
    require_sorted(b, knots, lambda p, q: op("le", p, q))

    def entry(table: View, index: Expr) -> Expr:
        return b.let(cast(views.element(b, table, [index]), ScalarType.F64))

    below = entry(heights, ZERO) if left is NONE else scalars.as_float(b, left)
    above = entry(heights, minus(length, 1)) if right is NONE else scalars.as_float(b, right)

    def look_up(key: Expr) -> Expr:
        at = b.let(cast(key, ScalarType.F64))
        count = count_before(b, knots, lambda knot: op("le", cast(knot, ScalarType.F64), at))
        start = b.op("min", op("max", minus(count, 1), 0), minus(length, 2))
        x0, x1, y0, y1 = (entry(t, plus(start, k)) for t in (knots, heights) for k in (0, 1))
        slope = b.op("div", b.op("sub", y1, y0), b.op("sub", x1, x0))
        result, backward = (
            b.op("add", b.op("mul", slope, b.op("sub", at, p)), q) for p, q in ((x0, y0), (x1, y1))
        )
        # Each case overrides those before it. The first two are NumPy's, for infinite heights.
        is_flat = all_of([is_nan(result), is_nan(backward), op("eq", y0, y1)])
        for applies, value in (
            (is_nan(result), backward),
            (is_flat, y0),
            (op("eq", at, x0), y0),
            (op("eq", at, x1), y1),
            (op("lt", x1, at), above),
            (op("lt", at, x0), below),
            (is_nan(at), at),
        ):
            result = b.let(select(applies, value, result))
        return result

    return _for_each(b, keys, ScalarType.F64, look_up)
