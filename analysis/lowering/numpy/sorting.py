"""Lowering of sorts, `unique`, medians and percentiles, where a loop calls them repeatedly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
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
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Indices, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import LeftToLibrary, NumpyForm
from autopar.analysis.lowering.core.registry import FUNCTIONS, function, method
from autopar.analysis.lowering.core.values import (
    NONE,
    Scalar,
    TupleValue,
    Value,
    known,
    numpy_scalar,
)
from autopar.analysis.lowering.numpy import (
    elementwise,
    fancy_indexing,
    reductions,
    reshaping,
    sort_kernels,
)

# Past this length NumPy's vector sort makes up for the cost of calling it.
_LONGEST_SORT = 128
_LONGEST_UNIQUE = 1024  # which spends more on its own Python
_NO, _LAST = known(False), known(-1)
_STABLE = ("stable", "mergesort")


def _real_array(b: Builder, a: Value, *, pays_anywhere: bool = False) -> ArrayValue:
    if not (b.loop_depth or pays_anywhere):
        raise LeftToLibrary("outside a loop, ordering an array is left to NumPy")
    array = elementwise.as_array(b, a)
    if array.kind.is_complex or array.kind is ScalarType.BOOL:
        raise NumpyForm(f"it orders {array.describe()}")
    return array


def _line(view: View, along: int, fixed: Indices) -> View:
    axes = [Axis(ZERO, 0) if k == along else Axis(index) for k, index in enumerate(fixed)]
    line = views.rearranged(view, axes, (view.shape[along],))
    assert isinstance(line, View)
    return line


def _each_line(b: Builder, view: View, along: int, visit: Callable[[Indices], object]) -> None:
    others = [k for k in views.memory_order(view.ranks) if k != along]
    arrays.each_index(b, view.shape, others, visit)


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


def _short_lines(b: Builder, a: Value, axis: Value) -> tuple[ArrayValue, int]:
    array = _real_array(b, a)
    along = reshaping.axis_of(b, axis, array.ndim)
    if b.assumptions.decide(op("lt", _LONGEST_SORT, array.shape[along])):
        raise LeftToLibrary("NumPy sorts long arrays as fast")
    return array, along


def _is_stable(b: Builder, kind: Value) -> bool:
    name = scalars.as_constant(b, kind)
    if name not in (None, "quicksort", "heapsort", *_STABLE):
        raise NumpyForm(f"kind={name!r} is not compiled")
    return name in _STABLE


@method(View, "sort")
def _sort_in_place(b: Builder, a: View, axis: Value = _LAST, kind: Value = NONE) -> Value:
    _, along = _short_lines(b, a, axis)

    def sort(fixed: Indices) -> None:
        line = _line(a, along, fixed)
        if not _is_stable(b, kind):
            b.replay_unless(negate(_has_both_zeros(b, line)), "zeros of both signs are sorted")
        sort_kernels.sort(b, [line], _precedes)

    _each_line(b, a, along, sort)
    return NONE


@function(np.sort)
def _sort(b: Builder, a: Value, axis: Value = _LAST, kind: Value = NONE) -> Value:
    array, epoch = _short_lines(b, a, axis)[0], b.epoch
    result = arrays.copy(b, array, views.kept_order(b, array), "sorted")
    _sort_in_place(b, result, axis, kind)
    b.epoch = epoch  # no lazy array reads the copy
    return result


def _sorted_with_places(b: Builder, vector: ArrayValue, places: View) -> View:
    """A sorted copy. `places` gets the index that each number had, and ties keep their order."""
    keys, epoch = arrays.copy(b, vector, name="sorted"), b.epoch
    arrays.fill(b, places, lambda indices: indices[0])
    sort_kernels.sort(b, [keys, places], _precedes)
    b.epoch = epoch
    return keys


@function(np.argsort)
@method(ArrayValue, "argsort")
def _argsort(b: Builder, a: Value, axis: Value = _LAST, kind: Value = NONE) -> Value:
    array, along = _short_lines(b, a, axis)
    places = arrays.allocate(b, ScalarType.I64, array.shape)
    source = array if array.ndim == 1 else arrays.in_memory(b, array)

    def sort(fixed: Indices) -> None:
        line = _line(source, along, fixed) if isinstance(source, View) else source
        keys = _sorted_with_places(b, line, _line(places, along, fixed))

        def require_no_tie(indices: Indices) -> None:
            pair = [[views.element(b, keys, [plus(indices[0], k)])] for k in (0, 1)]
            b.replay_unless(_precedes(*pair), "NumPy's `argsort` orders ties its own way")

        if not _is_stable(b, kind):
            arrays.each_index(b, [minus(keys.shape[0], 1)], [0], require_no_tie)

    _each_line(b, places, along, sort)
    return places


@function(np.unique)
def _unique(
    b: Builder,
    ar: Value,
    return_index: Value = _NO,
    return_inverse: Value = _NO,
    return_counts: Value = _NO,
) -> Value:
    array = _real_array(b, ar)
    vector = reshaping.in_a_row(b, array)
    (length,) = vector.shape
    if b.assumptions.decide(op("lt", _LONGEST_UNIQUE, length)):
        raise LeftToLibrary("NumPy sorts long arrays as fast")
    places = arrays.allocate(b, ScalarType.I64, vector.shape, name="places")
    keys = _sorted_with_places(b, vector, places)
    is_odd = op("or", _has_both_zeros(b, keys), _any(b, keys, is_nan))
    b.replay_unless(negate(is_odd), "NumPy picks its own way among NaNs, and between 0.0 and -0.0")

    def is_first(indices: Indices) -> Expr:
        pair = (views.element(b, keys, [k]) for k in (*indices, op("max", minus(indices[0], 1), 0)))
        return op("or", op("eq", indices[0], 0), op("ne", *pair))

    firsts = views.lazy_array(b, ScalarType.BOOL, keys.shape, (0,), is_first)
    results: list[Value] = [arrays.gather(b, Masked(keys, firsts), "unique")]
    if scalars.as_constant(b, return_index):
        results.append(arrays.gather(b, Masked(places, firsts)))
    if scalars.as_constant(b, return_inverse):
        ranks = elementwise.as_array(b, reductions.accumulate(np.add, b, firsts, NONE, NONE))
        inverse = arrays.allocate(b, ScalarType.I64, keys.shape, name="inverse")

        def put(indices: Indices) -> None:
            place, rank = (views.element(b, each, indices) for each in (places, ranks))
            arrays.store(b, inverse, [place], minus(rank, 1))

        arrays.each_index(b, keys.shape, [0], put)
        results.append(inverse if array.ndim == 1 else reshaping.reshaped(b, inverse, array.shape))
    if scalars.as_constant(b, return_counts):
        (starts,) = fancy_indexing.nonzero(b, firsts)
        last = minus(starts.shape[0], 1)

        def count(indices: Indices) -> Expr:
            following = views.element(b, starts, [op("min", plus(indices[0], 1), last)])
            end = select(op("lt", indices[0], last), following, length)
            return b.op("sub", end, views.element(b, starts, indices))

        results.append(views.lazy_array(b, ScalarType.I64, starts.shape, (0,), count))
    return results[0] if len(results) == 1 else TupleValue(tuple(results))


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


def _numbers_of(b: Builder, vector: ArrayValue, skips_nan: bool) -> View:
    """A copy that may be reordered."""
    if skips_nan and vector.kind.is_float:
        view = arrays.in_memory(b, vector)
        flags = elementwise.combine(b, ScalarType.BOOL, lambda x: negate(is_nan(x)), [view])
        numbers = arrays.gather(b, Masked(view, elementwise.as_array(b, flags)), "ordered")
    else:
        numbers = arrays.copy(b, vector, name="ordered")
    b.replay_unless(op("lt", 0, numbers.shape[0]), "it takes the middle of an empty array")
    return numbers


def _by_lines(
    b: Builder,
    array: ArrayValue,
    axis: Value,
    keepdims: Value,
    kind: ScalarType,
    statistics: Callable[[ArrayValue], Callable[[Indices], Expr]],
    leading: Sequence[Expr] = (),
) -> Value:
    """The `statistics` of each line along the axis, which are indexed by the `leading` axes."""
    _, axes = reductions.prepare(b, array, axis, keepdims)
    kept = [k for k in range(array.ndim) if k not in axes.reduced]
    if (kept and len(axes.reduced) > 1) or (len(kept) > 1 and not views.is_in_c_order(array)):
        raise NumpyForm("an order statistic is compiled for one axis of an array in C order")
    if not (kept or leading or axes.keep):
        return numpy_scalar(statistics(reshaping.in_a_row(b, array))(()))
    shown = range(array.ndim) if axes.keep else kept
    shape = [*leading, *(array.shape[k] if k in kept else ONE for k in shown)]
    result = arrays.allocate(b, kind, shape, name="statistics")
    source = arrays.in_memory(b, array)
    views.insist(b, op("lt", 0, arrays.size_of(source)), "it takes the middle of an empty array")

    def visit(fixed: Indices) -> None:
        at = statistics(
            _line(source, axes.reduced[0], fixed) if kept else reshaping.in_a_row(b, source)
        )
        place = [fixed[k] for k in shown]
        order = range(len(leading))
        arrays.each_index(b, leading, order, lambda i: arrays.store(b, result, [*i, *place], at(i)))

    arrays.each_index(b, array.shape, kept, visit)
    return result


def _median(
    skips_nan: bool, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    array = _real_array(b, a, pays_anywhere=skips_nan and axis is not NONE)
    kind = array.kind if array.kind.is_float else ScalarType.F64

    def middle(line: ArrayValue) -> Expr:
        vector = _numbers_of(b, line, skips_nan)
        length, has_nan = vector.shape[0], FALSE if skips_nan else _any(b, vector, is_nan)
        low, high = (b.read(op("shr", n, 1)) for n in (minus(length, 1), length))
        x, y = (b.let(cast(number, kind)) for number in _neighbours(b, vector, low, high))
        # NumPy's mean starts from 0.0, which takes the sign off a zero.
        first = b.op("add", x, 0.0)
        both = b.op("add", first, y)
        if skips_nan and axis is not NONE:  # it may add even a lone middle number to itself
            b.replay_unless(is_finite(both), "NumPy may have a warning to give")
        return _unless_nan(
            b, has_nan, b.let(select(op("eq", low, high), first, b.op("div", both, 2.0)))
        )

    return _by_lines(b, array, axis, keepdims, kind, lambda line: lambda _: middle(line))


def _interpolator(b: Builder, vector: View, whole: float, has_nan: Expr) -> Callable[[Expr], Expr]:
    """What gives the quantile at some fraction of `whole`."""
    has_both_zeros, last = _has_both_zeros(b, vector), minus(vector.shape[0], 1)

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

    return at


def _quantile(
    whole: float,
    skips_nan: bool,
    b: Builder,
    a: Value,
    q: Value,
    axis: Value = NONE,
    *,
    keepdims: Value = _NO,
) -> Value:
    array = _real_array(b, a, pays_anywhere=skips_nan and axis is not NONE)
    if array.kind is ScalarType.F32:
        raise NumpyForm("the dtype of a quantile of float32 depends on NumPy's version")
    # With a whole number for a quantile, NumPy does not interpolate, and keeps the dtype.
    suitable = {float, np.float64, *([int, np.int64] if whole > 1 else [])}
    given = q if isinstance(q, Scalar) else arrays.in_memory(b, elementwise.as_array(b, q))
    types, leading = (
        (given.types, ()) if isinstance(given, Scalar) else ((given.kind.dtype.type,), given.shape)
    )
    is_transposed = skips_nan and leading and axis is not NONE and array.ndim > 1
    if len(leading) > 1 or not suitable.issuperset(types) or is_transposed:
        raise NumpyForm(f"the quantile is {given.describe()}")

    def fraction(indices: Indices) -> Expr:
        number = given.expr if isinstance(given, Scalar) else views.element(b, given, indices)
        return b.let(cast(number, ScalarType.F64))

    def quantiles(line: ArrayValue) -> Callable[[Indices], Expr]:
        vector = _numbers_of(b, line, skips_nan)
        at = _interpolator(b, vector, whole, FALSE if skips_nan else _any(b, vector, is_nan))
        return lambda indices: at(fraction(indices))

    return _by_lines(b, array, axis, keepdims, ScalarType.F64, quantiles, leading)


for _prefix in ("", "nan"):
    FUNCTIONS[getattr(np, f"{_prefix}median")] = partial(_median, bool(_prefix))
    for _name, _whole in (("percentile", 100.0), ("quantile", 1.0)):
        FUNCTIONS[getattr(np, _prefix + _name)] = partial(_quantile, _whole, bool(_prefix))
