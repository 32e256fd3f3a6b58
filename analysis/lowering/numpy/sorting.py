"""Lowering of NumPy's sorts, medians and percentiles, where a loop calls them repeatedly."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    ZERO,
    all_of,
    cast,
    constant,
    is_finite,
    is_nan,
    minus,
    negate,
    op,
    plus,
    select,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import LeftToLibrary, NumpyForm
from autopar.analysis.lowering.core.registry import FUNCTIONS, function, method
from autopar.analysis.lowering.core.values import NONE, Scalar, Value, numpy_scalar
from autopar.analysis.lowering.numpy import elementwise, reductions, reshaping, sort_kernels

# Past this length NumPy's vector sort makes up for the cost of calling it.
_LONGEST_SORT = 128
_STABLE = ("stable", "mergesort")


def _real_array(b: Builder, a: Value) -> ArrayValue:
    if not b.loop_depth:
        raise LeftToLibrary("outside a loop, ordering an array is left to NumPy")
    array = elementwise.as_array(b, a)
    if array.kind.is_complex or array.kind is ScalarType.BOOL:
        raise NumpyForm(f"it orders {array.describe()}")
    return array


def _scratch(b: Builder, a: Value) -> View:
    """All the numbers, in a vector of their own."""
    return arrays.copy(b, reshaping.in_a_row(b, _real_array(b, a)), name="ordered")


def _any(b: Builder, vector: View, holds: Callable[[Expr], Expr]) -> Expr:
    if not vector.kind.is_float:
        return constant(ScalarType.BOOL, False)
    flags = elementwise.combine(b, ScalarType.BOOL, holds, [vector])
    return scalars.as_scalar(b, reductions.truth("or", b, flags)).expr


def _has_both_zeros(b: Builder, vector: View) -> Expr:
    """NumPy's own sorts leave 0.0 and -0.0 in any order."""

    def is_zero(sign: int, x: Expr) -> Expr:
        return op("and", op("eq", x, 0), op("eq", op("copysign", constant(x.kind, 1), x), sign))

    return all_of(_any(b, vector, partial(is_zero, sign)) for sign in (1, -1))


def _precedes(first: sort_kernels.Record, second: sort_kernels.Record) -> Expr:
    x, y = first[0], second[0]
    return op("or", op("lt", x, y), op("and", is_nan(y), negate(is_nan(x))))


def _short_vector(b: Builder, a: Value) -> ArrayValue:
    array = _real_array(b, a)
    if array.ndim > 1 or b.assumptions.decide(op("lt", _LONGEST_SORT, array.shape[0])):
        raise LeftToLibrary("NumPy sorts long arrays, and those with several axes, as fast")
    return array


def _is_stable(b: Builder, kind: Value) -> bool:
    name = scalars.as_constant(b, kind)
    if name not in (None, "quicksort", "heapsort", *_STABLE):
        raise NumpyForm(f"kind={name!r} is not compiled")
    return name in _STABLE


@method(View, "sort")
def _sort_in_place(b: Builder, a: View, *, kind: Value = NONE) -> Value:
    _short_vector(b, a)
    if not _is_stable(b, kind):
        b.replay_unless(negate(_has_both_zeros(b, a)), "zeros of both signs are sorted")
    sort_kernels.sort(b, [a], _precedes)
    return NONE


@function(np.sort)
def _sort(b: Builder, a: Value, *, kind: Value = NONE) -> Value:
    result, epoch = arrays.copy(b, _short_vector(b, a), name="sorted"), b.epoch
    _sort_in_place(b, result, kind=kind)
    b.epoch = epoch  # no lazy array reads the copy
    return result


@function(np.argsort)
@method(ArrayValue, "argsort")
def _argsort(b: Builder, a: Value, *, kind: Value = NONE) -> Value:
    keys, epoch = arrays.copy(b, _short_vector(b, a), name="sorted"), b.epoch
    places = arrays.fill(
        b, arrays.allocate(b, ScalarType.I64, keys.shape), lambda indices: indices[0]
    )
    sort_kernels.sort(b, [keys, places], _precedes)
    b.epoch = epoch

    def require_no_tie(indices: sort_kernels.Record) -> None:
        pair = [[views.element(b, keys, [plus(indices[0], k)])] for k in (0, 1)]
        b.replay_unless(_precedes(*pair), "NumPy's `argsort` orders ties its own way")

    if not _is_stable(b, kind):
        arrays.each_index(b, [minus(keys.shape[0], 1)], [0], require_no_tie)
    return places


def _neighbours(b: Builder, vector: View, low: Expr, high: Expr) -> tuple[Expr, Expr]:
    """The numbers of two ranks, which are the same or one apart."""
    epoch = b.epoch
    sort_kernels.partition(b, vector, high)
    b.epoch = epoch
    greatest = b.hidden_key("below", numpy_scalar(views.element(b, vector, [low])))

    def compare(indices: sort_kernels.Record) -> None:
        x, best = views.element(b, vector, indices), scalars.as_scalar(b, b.env[greatest]).expr
        b.env[greatest] = numpy_scalar(b.let(select(op("lt", best, x), x, best)))

    arrays.each_index(b, [b.read(select(op("lt", low, high), low, ZERO))], [0], compare, [greatest])
    return scalars.as_scalar(b, b.env[greatest]).expr, views.element(b, vector, [high])


def _unless_nan(b: Builder, has_nan: Expr, result: Expr) -> Expr:
    if b.traps_fp:
        b.replay_unless(is_finite(result), "NumPy may have a warning to give")
    return b.let(select(has_nan, constant(result.kind, np.nan), result))


def _filled(b: Builder, a: Value) -> tuple[View, Expr, Expr]:
    """A copy of the numbers, how many there are, and whether one is NaN."""
    vector = _scratch(b, a)
    b.replay_unless(op("lt", 0, vector.shape[0]), "it takes the middle of an empty array")
    return vector, vector.shape[0], _any(b, vector, is_nan)


@function(np.median)
def _median(b: Builder, a: Value) -> Value:
    vector, length, has_nan = _filled(b, a)
    low, high = (b.read(op("shr", n, 1)) for n in (minus(length, 1), length))
    kind = vector.kind if vector.kind.is_float else ScalarType.F64
    x, y = (b.let(cast(number, kind)) for number in _neighbours(b, vector, low, high))
    # NumPy's mean starts from 0.0, which takes the sign off a zero.
    first = b.op("add", x, 0.0)
    middle = select(op("eq", low, high), first, b.op("div", b.op("add", first, y), 2.0))
    return numpy_scalar(_unless_nan(b, has_nan, b.let(middle)))


def _quantile(whole: float, b: Builder, a: Value, q: Value) -> Value:
    vector, length, has_nan = _filled(b, a)
    if vector.kind is ScalarType.F32:
        raise NumpyForm("the dtype of a quantile of float32 depends on NumPy's version")
    has_both_zeros, last = _has_both_zeros(b, vector), minus(length, 1)

    def at(fraction: Expr) -> Expr:
        fraction = b.op("div", fraction, whole)
        is_valid = op("and", op("le", 0.0, fraction), op("le", fraction, 1.0))
        b.replay_unless(is_valid, "a quantile is out of range")
        place = b.op("mul", b.let(cast(last, ScalarType.F64)), fraction)
        low = b.read(op("min", cast(place, ScalarType.I64), last))
        x, y = _neighbours(b, vector, low, b.read(op("min", plus(low, 1), last)))
        gap, weight = (
            b.let(cast(b.op("sub", y, x), ScalarType.F64)),
            b.op("sub", place, op("floor", place)),
        )
        forward = b.op("add", cast(x, ScalarType.F64), b.op("mul", gap, weight))
        backward = b.op("sub", cast(y, ScalarType.F64), b.op("mul", gap, b.op("sub", 1.0, weight)))
        # At the last rank, NumPy's weight is more than a half.
        is_late = op("or", op("le", 0.5, weight), op("eq", low, last))
        result = b.let(select(is_late, backward, forward))
        b.replay_unless(op("or", op("ne", result, 0), negate(has_both_zeros)), "zeros tie")
        return _unless_nan(b, has_nan, result)

    # With a whole number for a quantile, NumPy does not interpolate, and keeps the dtype.
    suitable = {float, np.float64, *([int, np.int64] if whole > 1 else [])}
    if isinstance(q, Scalar) and set(q.types) <= suitable:
        return numpy_scalar(at(scalars.as_float(b, q)))
    if isinstance(q, Scalar | Masked):
        raise NumpyForm(f"the quantile is {q.describe()}")
    fractions = elementwise.as_array(b, q)
    if fractions.ndim > 1 or fractions.kind.dtype.type not in suitable:
        raise NumpyForm(f"the quantiles are {fractions.describe()}")
    results = arrays.allocate(b, ScalarType.F64, fractions.shape, name="quantiles")
    return arrays.fill(
        b, results, lambda i: at(b.let(cast(views.element(b, fractions, i), ScalarType.F64)))
    )


FUNCTIONS.update({np.percentile: partial(_quantile, 100.0), np.quantile: partial(_quantile, 1.0)})


@function(np.nanmedian)
def _nanmedian(b: Builder, a: Value) -> Value:
    array = arrays.in_memory(b, _real_array(b, a))
    is_number = elementwise.combine(b, ScalarType.BOOL, lambda x: negate(is_nan(x)), [array])
    assert isinstance(is_number, ArrayValue)
    return _median(b, Masked(array, is_number))
