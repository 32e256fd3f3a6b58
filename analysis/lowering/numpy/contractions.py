"""Lowering of `tensordot`, `cov` and `corrcoef`, which NumPy makes of one call of `dot` each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from autopar.analysis.common.reasons import WARNS
from autopar.analysis.ir.algebra import ZERO, cast, minus, op, product
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import FUNCTIONS, function, takes_sequences
from autopar.analysis.lowering.core.values import NONE, TupleValue, Value, known, numpy_scalar
from autopar.analysis.lowering.core.zero_dim import ZeroDim
from autopar.analysis.lowering.numpy import (
    concatenate,
    elementwise,
    external,
    products,
    reductions,
    reshaping,
)


def _only_element(b: Builder, array: ArrayValue) -> ZeroDim:
    return ZeroDim.of(numpy_scalar(views.element(b, array, [ZERO] * array.ndim)))


def _summed_axes(b: Builder, axes: Value, pair: Sequence[View]) -> list[list[int]]:
    if isinstance(axes, TupleValue) and len(axes.items) == 2:
        return [
            reshaping.distinct_axes(b, k, v.ndim) for k, v in zip(axes.items, pair, strict=True)
        ]
    count = scalars.as_constant(b, axes)
    if type(count) is not int or not 0 <= count <= min(each.ndim for each in pair):
        raise NumpyForm(f"axes={count!r} does not suit np.tensordot")
    return [list(range(pair[0].ndim - count, pair[0].ndim)), list(range(count))]


@takes_sequences
@function(np.tensordot)
def _tensordot(builder: Builder, /, a: Value, b: Value, axes: Value = known(2)) -> Value:
    left, right = (
        external.as_numpy_has_it(builder, elementwise.as_array(builder, x)) for x in (a, b)
    )
    mine, theirs = _summed_axes(builder, axes, (left, right))
    if len(mine) != len(theirs):
        raise NumpyForm("np.tensordot needs as many axes of one array as of the other")
    for one, other in zip(mine, theirs, strict=True):
        elementwise.require_equal(builder, left.shape[one], right.shape[other])
    rows = [k for k in range(left.ndim) if k not in mine]
    columns = [k for k in range(right.ndim) if k not in theirs]

    def matrix(view: View, first: list[int], second: list[int]) -> ArrayValue:
        views.insist(builder, op("lt", 0, arrays.size_of(view)), "it multiplies an empty array")
        sides = [product(view.shape[k] for k in group) for group in (first, second)]
        return reshaping.reshaped(builder, views.transposed(view, first + second), sides)

    found = products.dot(builder, matrix(left, rows, mine), matrix(right, theirs, columns))
    result = elementwise.as_array(builder, found)
    shape = [*(left.shape[k] for k in rows), *(right.shape[k] for k in columns)]
    return reshaping.reshaped(builder, result, shape) if shape else _only_element(builder, result)


def _variables_in_rows(b: Builder, given: Value, rowvar: Value, *, is_copied: bool) -> ArrayValue:
    array = elementwise.as_array(b, given)
    if array.ndim > 2 or array.kind.is_complex:
        raise NumpyForm(f"it takes the covariance of {array.describe()}")
    if is_copied or array.kind is not ScalarType.F64:
        floats = elementwise.as_array(b, elementwise.converted(b, array, ScalarType.F64))
        array = arrays.copy(b, floats, views.kept_order(b, array), "samples")
    if array.ndim == 1:
        return reshaping.with_new_axes(array, [0])
    if scalars.as_constant(b, rowvar):
        return array
    views.insist(b, op("lt", 1, array.shape[0]), "there is only one observation")
    return views.transposed(array, (1, 0))


def _covariances(b: Builder, m: Value, y: Value, rowvar: Value, ddof: Value) -> ArrayValue:
    samples = _variables_in_rows(b, m, rowvar, is_copied=True)
    if y is not NONE:
        samples = concatenate.joined(
            b, [samples, _variables_in_rows(b, y, rowvar, is_copied=False)], 0
        )
    count, length = samples.shape
    freedom = minus(length, reshaping.modest(b, ddof))
    views.insist(b, op("lt", 0, op("min", count, op("min", length, freedom))), WARNS)
    means = reductions.mean(b, samples, known(1), keepdims=known(True))
    gaps = elementwise.as_array(b, elementwise.apply(b, np.subtract, [samples, means]))
    centred = arrays.copy(b, gaps, views.memory_order(samples.ranks), "centred")
    sums = products.dot(b, centred, views.transposed(centred, (1, 0)))
    scale = numpy_scalar(b.op("div", 1.0, cast(freedom, ScalarType.F64)))
    return elementwise.as_array(b, elementwise.apply(b, np.multiply, [sums, scale]))


@function(np.cov)
def _cov(
    b: Builder,
    m: Value,
    y: Value = NONE,
    rowvar: Value = known(True),
    bias: Value = known(False),
    ddof: Value = NONE,
) -> Value:
    ddof = known(int(scalars.as_constant(b, bias) == 0)) if ddof is NONE else ddof
    matrix = _covariances(b, m, y, rowvar, ddof)
    is_lone = views.expect(b, op("eq", matrix.shape[0], 1), False)
    return _only_element(b, matrix) if is_lone else matrix


@function(np.corrcoef)
def _corrcoef(b: Builder, x: Value, y: Value = NONE, rowvar: Value = known(True)) -> Value:
    matrix = arrays.in_memory(b, _covariances(b, x, y, rowvar, known(1)), "covariances")
    if views.expect(b, op("eq", matrix.shape[0], 1), False):
        return elementwise.apply(b, np.divide, [_only_element(b, matrix)] * 2)
    roots = elementwise.apply(b, np.sqrt, [reshaping.diagonal_of(b, matrix)])
    spreads = arrays.in_memory(b, elementwise.as_array(b, roots), "spreads")
    result: Value = matrix
    for axis in (1, 0):
        result = elementwise.apply(b, np.divide, [result, reshaping.with_new_axes(spreads, [axis])])
    return FUNCTIONS[np.clip](b, result, known(-1), known(1))
