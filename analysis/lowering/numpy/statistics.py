"""Lowering of NumPy's statistics that are composed of simpler reductions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from autopar.analysis.common.reasons import WARNS
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, cast, constant, is_nan, negate, op, select
from autopar.analysis.ir.types import NUMPY_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, registry, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.fp_checks import watch_floats
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import Handler, function
from autopar.analysis.lowering.core.values import (
    NONE,
    Scalar,
    Value,
    known,
    numpy_scalar,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise, reductions, ufuncs
from autopar.analysis.lowering.numpy.reshaping import axis_of, modest, squeeze

_NO = known(False)


def replay_unless_each(
    b: Builder, totals: Value, holds: Callable[[Expr], Expr], reason: str
) -> None:
    if isinstance(totals, Scalar):
        b.replay_unless(holds(totals.expr), reason)
        return
    array = elementwise.as_array(b, totals)
    arrays.each_index(
        b,
        array.shape,
        views.memory_order(array.ranks),
        lambda indices: b.replay_unless(holds(views.element(b, array, indices)), reason),
    )


def _nan_replaced(b: Builder, array: ArrayValue, number: float) -> Value:
    stand_in = constant(array.kind, number)
    return elementwise.combine(
        b, array.kind, lambda element: b.let(select(is_nan(element), stand_in, element)), [array]
    )


def divided_by_counts(b: Builder, totals: Value, counts: Value, kind: ScalarType) -> Value:
    quotients = elementwise.apply(b, np.divide, [totals, counts])  # in float64, as NumPy divides
    if isinstance(quotients, Scalar):
        return numpy_scalar(b.let(cast(quotients.expr, kind)))
    return elementwise.converted(b, elementwise.as_array(b, quotients), kind)


def _with_numbers_marked(b: Builder, array: ArrayValue) -> tuple[View, ArrayValue]:
    view = arrays.in_memory(b, array)
    views.kept_order(b, view)  # NumPy reduces a copy, whose order the result then has
    flags = elementwise.combine(b, ScalarType.BOOL, lambda x: negate(is_nan(x)), [view])
    return view, elementwise.as_array(b, flags)


def with_nan_as(
    number: float, handler: Handler, b: Builder, a: Value, axis: Value = NONE, **keywords: Value
) -> Value:
    array = elementwise.as_array(b, a)
    if array.kind.is_inexact:
        array = elementwise.as_array(b, _nan_replaced(b, _with_numbers_marked(b, array)[0], number))
    return registry.apply(handler, "nan", b, [array, axis], keywords)


function(np.nansum)(partial(with_nan_as, 0, reductions.total))


def _mean_and_count(b: Builder, array: ArrayValue, axis: Value, keep: Value) -> tuple[Value, Value]:
    view, is_number = _with_numbers_marked(b, array)
    totals = reductions.total(b, _nan_replaced(b, view, 0), axis, keepdims=keep)
    counts = reductions.total(b, is_number, axis, keepdims=keep)
    replay_unless_each(b, counts, lambda count: op("lt", 0, count), WARNS)
    return divided_by_counts(b, totals, counts, array.kind), counts


@function(np.nanmean)
def _nanmean(b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO) -> Value:
    array = elementwise.as_array(b, a)
    if not array.kind.is_inexact:
        return reductions.mean(b, array, axis, keepdims=keepdims)
    return _mean_and_count(b, array, axis, keepdims)[0]


@function(np.nanvar)
def _nanvar(
    b: Builder, a: Value, axis: Value = NONE, *, ddof: Value = known(0), keepdims: Value = _NO
) -> Value:
    array = arrays.in_memory(b, elementwise.as_array(b, a))
    if not array.kind.is_inexact:
        return reductions.variance(b, array, axis, ddof=ddof, keepdims=keepdims)
    if array.kind.is_complex:
        b.refuse_if_exact("a variance of complex numbers")
    _, axes = reductions.prepare(b, array, axis, keepdims)
    is_whole = len(axes.reduced) == array.ndim
    centres, counts = _mean_and_count(b, array, axis, known(not is_whole))
    kind, zero = array.kind.part, constant(array.kind, 0)

    def square(x: Expr, centre: Expr) -> Expr:
        known_x = numpy_scalar(b.let(select(is_nan(x), zero, x)))
        gap = ufuncs.on_scalars(b, np.subtract, known_x, numpy_scalar(centre)).expr
        kept = b.let(select(is_nan(x), zero, gap))
        return watch_floats(b, reductions.squared_size(b, kept), kept, operation="multiply")

    centre = centres.expr if isinstance(centres, Scalar) else elementwise.as_array(b, centres)
    squares = elementwise.as_array(b, elementwise.combine(b, kind, square, [array, centre]))
    squares = arrays.as_copy(b, squares, views.kept_order(b, array))
    totals = reductions.total(b, squares, axis, keepdims=keepdims)
    if isinstance(counts, ArrayValue) and not axes.keep:
        counts = squeeze(b, counts, known(axes.reduced))
    freedom = elementwise.apply(b, np.subtract, [counts, python_int(modest(b, ddof))])
    replay_unless_each(b, freedom, lambda count: op("lt", 0, count), WARNS)
    return divided_by_counts(b, totals, freedom, kind)


@function(np.nanstd)
def _nanstd(
    b: Builder, a: Value, axis: Value = NONE, *, ddof: Value = known(0), keepdims: Value = _NO
) -> Value:
    return elementwise.apply(b, np.sqrt, [_nanvar(b, a, axis, ddof=ddof, keepdims=keepdims)])


def _nan_position(
    name: str, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    array = elementwise.as_array(b, a)
    if array.kind.is_float:
        view, is_number = _with_numbers_marked(b, array)
        has_any = reductions.truth("or", b, is_number, axis)
        replay_unless_each(b, has_any, lambda flag: flag, "all are NaN")
        loser = np.inf if name == "min" else -np.inf
        array = elementwise.as_array(b, _nan_replaced(b, view, loser))
    return reductions.position_of_extreme(name, b, array, axis, keepdims=keepdims)


function(np.nanargmin)(partial(_nan_position, "min"))
function(np.nanargmax)(partial(_nan_position, "max"))


def _nan_extreme(
    name: str, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    array = elementwise.as_array(b, a)
    views.insist(b, op("lt", 0, arrays.size_of(array)), "it reduces an empty array")
    if not array.kind.is_float:
        return reductions.extreme(name, b, array, axis, keepdims=keepdims)
    loser = np.inf if name == "min" else -np.inf
    result = reductions.extreme(name, b, _nan_replaced(b, array, loser), axis, keepdims=keepdims)
    replay_unless_each(b, result, lambda best: op("ne", best, loser), "all may have been NaN")
    return result


function(np.nanmin)(partial(_nan_extreme, "min"))
function(np.nanmax)(partial(_nan_extreme, "max"))


@function(np.ptp)
def _ptp(b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO) -> Value:
    array = arrays.in_memory(b, elementwise.as_array(b, a))
    ends = [reductions.extreme(name, b, array, axis, keepdims=keepdims) for name in ("max", "min")]
    return elementwise.apply(b, np.subtract, ends)


@function(np.average)
def _average(
    b: Builder, a: Value, axis: Value = NONE, weights: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    array = elementwise.as_array(b, a)
    views.insist(b, op("lt", 0, arrays.size_of(array)), "it averages an empty array")
    if weights is NONE:
        return reductions.mean(b, array, axis, keepdims=keepdims)
    given: ArrayValue = arrays.in_memory(b, elementwise.as_array(b, weights))
    if given.ndim not in (1, array.ndim):
        raise NumpyForm(f"the weights are {given.describe()}")
    axes = range(array.ndim) if given.ndim == array.ndim else [axis_of(b, axis, array.ndim)]
    for length, k in zip(given.shape, axes, strict=True):
        elementwise.require_equal(b, length, array.shape[k])
    shape = [n if k in axes else ONE for k, n in enumerate(array.shape)]
    given = views.rearranged(given, [Axis(ZERO, k) for k in axes], shape)
    least = array.kind if array.kind.is_inexact else ScalarType.F64
    kind = NUMPY_KINDS[np.promote_types(least.dtype, given.kind.dtype).type]
    factors = [elementwise.converted(b, each, kind) for each in (array, given)]
    scale = reductions.total(b, given, axis, known(kind.dtype), keepdims=keepdims)
    replay_unless_each(b, scale, lambda total: op("ne", total, 0), "weights sum to zero")
    totals = reductions.total(
        b, elementwise.apply(b, np.multiply, factors), axis, keepdims=keepdims
    )
    return elementwise.apply(b, np.divide, [totals, scale])
