"""Lowering of NumPy's statistics that are composed of simpler reductions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from autopar.analysis.common.reasons import WARNS
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, cast, constant, is_nan, negate, op, select
from autopar.analysis.ir.types import NUMPY_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Masked
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import Handler, function
from autopar.analysis.lowering.core.values import NONE, Scalar, Value, known, numpy_scalar
from autopar.analysis.lowering.numpy import elementwise, reductions
from autopar.analysis.lowering.numpy.reshaping import axis_of

_NO = known(False)


def _replay_unless_each(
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


def without_nan(
    handler: Handler, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    array = elementwise.as_array(b, a)
    if not array.kind.is_inexact:
        return handler(b, array, axis, keepdims=keepdims)
    view = arrays.in_memory(b, array)
    is_number = elementwise.combine(
        b, ScalarType.BOOL, lambda element: negate(is_nan(element)), [view]
    )
    assert isinstance(is_number, ArrayValue)
    is_whole = axis is NONE and not scalars.as_constant(b, keepdims)
    if is_whole and not b.exact:
        return handler(b, Masked(view, is_number))
    if handler not in (reductions.total, reductions.mean):
        if is_whole:
            b.refuse_if_exact("a spread that skips NaN")
        raise NumpyForm("a spread that skips NaN is compiled for whole arrays only")
    views.kept_order(b, view)  # NumPy sums a copy, whose order the result then has
    totals = reductions.total(b, _nan_replaced(b, view, 0), axis, keepdims=keepdims)
    if handler is reductions.total:
        return totals
    counts = reductions.total(b, is_number, axis, keepdims=keepdims)
    _replay_unless_each(b, counts, lambda count: op("lt", 0, count), WARNS)
    means = elementwise.apply(b, np.divide, [totals, counts])  # in float64, as NumPy divides
    if isinstance(means, Scalar):
        return numpy_scalar(b.let(cast(means.expr, array.kind)))
    return elementwise.converted(b, elementwise.as_array(b, means), array.kind)


def _nan_extreme(
    name: str, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    array = elementwise.as_array(b, a)
    views.insist(b, op("lt", 0, arrays.size_of(array)), "it reduces an empty array")
    if not array.kind.is_float:
        return reductions.extreme(name, b, array, axis, keepdims=keepdims)
    loser = np.inf if name == "min" else -np.inf
    result = reductions.extreme(name, b, _nan_replaced(b, array, loser), axis, keepdims=keepdims)
    _replay_unless_each(b, result, lambda best: op("ne", best, loser), "all may have been NaN")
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
    _replay_unless_each(b, scale, lambda total: op("ne", total, 0), "weights sum to zero")
    totals = reductions.total(
        b, elementwise.apply(b, np.multiply, factors), axis, keepdims=keepdims
    )
    return elementwise.apply(b, np.divide, [totals, scale])
