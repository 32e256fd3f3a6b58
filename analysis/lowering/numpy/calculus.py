"""Lowering of NumPy's gradients, integrals and polynomials, step by step as NumPy takes them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from autopar.analysis.ir import Const, Expr
from autopar.analysis.ir.algebra import ONE, ZERO, constant, integer, minus, op
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import function, takes_sequences
from autopar.analysis.lowering.core.values import (
    NONE,
    Scalar,
    TupleValue,
    Value,
    known,
    numpy_scalar,
)
from autopar.analysis.lowering.numpy import elementwise, indexing, reductions, reshaping, ufuncs
from autopar.analysis.lowering.python import operators

_HIGHEST_UNROLLED_DEGREE = 16


class _Term:
    """A value with Python's operators, so that a formula can be written as one."""

    def __init__(self, b: Builder, value: Value) -> None:
        self.b, self.value = b, value

    def _with(self, action: Callable[..., object], other: _Term | float, step: int = 1) -> _Term:
        pair = self.value, other.value if isinstance(other, _Term) else known(other)
        return _Term(self.b, operators.binary(self.b, action, *pair[::step]))

    def __add__(self, other: _Term) -> _Term:
        return self._with(operator.add, other)

    def __sub__(self, other: _Term) -> _Term:
        return self._with(operator.sub, other)

    def __mul__(self, other: _Term | float) -> _Term:
        return self._with(operator.mul, other)

    def __truediv__(self, other: _Term | float) -> _Term:
        return self._with(operator.truediv, other)

    def __rtruediv__(self, other: float) -> _Term:
        return self._with(operator.truediv, other, -1)

    def __neg__(self) -> _Term:
        return _Term(self.b, operators.unary(self.b, operator.neg, self.value))


def _part(view: View, along: int, start: Expr, length: Expr) -> View:
    axes = [Axis(start if k == along else ZERO, k) for k in range(view.ndim)]
    part = views.rearranged(view, axes, [*view.shape[:along], length, *view.shape[along + 1 :]])
    assert isinstance(part, View)
    return part


def _lying_along(vector: ArrayValue, along: int, ndim: int) -> ArrayValue:
    return reshaping.with_new_axes(vector, [k for k in range(ndim) if k != along])


def _real_view(b: Builder, value: Value, *, as_floats: bool = False) -> View:
    array = elementwise.as_array(b, value)
    if array.kind.is_complex or array.kind is ScalarType.BOOL:
        raise NumpyForm(f"it takes differences of {array.describe()}")
    kind = ScalarType.F64 if as_floats and array.kind.is_integer else array.kind
    is_kept = kind is array.kind
    return arrays.in_memory(b, array if is_kept else elementwise.converted(b, array, kind))


def _steps(b: Builder, points: View, along: int) -> ArrayValue:
    count = minus(points.shape[along], 1)
    pair = [_part(points, along, start, count) for start in (ONE, ZERO)]
    return elementwise.as_array(b, elementwise.apply(b, np.subtract, pair))


@function(np.gradient)
def _gradient(
    b: Builder, f: Value, *spacings: Value, axis: Value = NONE, edge_order: Value = known(1)
) -> Value:
    source, accuracy = _real_view(b, f, as_floats=True), scalars.as_constant(b, edge_order)
    axes = range(source.ndim) if axis is NONE else reshaping.distinct_axes(b, axis, source.ndim)
    if len(spacings) <= 1 and all(isinstance(each, Scalar) for each in spacings):
        spacings = (spacings or (known(1.0),)) * len(axes)
    if type(accuracy) is not int or accuracy not in (1, 2) or not 0 < len(axes) == len(spacings):
        raise NumpyForm("this use of np.gradient is not compiled")
    pairs = zip(axes, spacings, strict=True)
    results = tuple(_derivative(b, source, *pair, accuracy) for pair in pairs)
    return results[0] if len(results) == 1 else TupleValue(results)


def _derivative(b: Builder, source: View, along: int, spacing: Value, accuracy: int) -> View:
    length = source.shape[along]
    views.insist(b, op("lt", accuracy, length), "an array is too short for a gradient")
    result = arrays.allocate(
        b, source.kind, source.shape, views.kept_order(b, source), name="gradient"
    )
    inner, last = minus(length, 2), minus(length, 1)

    def at(start: Expr | int, count: Expr = ONE) -> _Term:
        return _Term(b, _part(source, along, minus(start, 0), count))

    def put(start: Expr, count: Expr, term: _Term) -> None:
        part = _part(result, along, start, count)
        arrays.fill(b, part, partial(views.element, b, elementwise.filled(b, term.value, part)))

    def weighted(start: Expr | int, weights: Sequence[_Term], count: Expr = ONE) -> _Term:
        terms = (weight * at(minus(start, -k), count) for k, weight in enumerate(weights))
        return reduce(operator.add, terms)

    def first_order_edges(first_step: _Term, last_step: _Term) -> None:
        put(ZERO, ONE, (at(1) - at(0)) / first_step)
        put(last, ONE, (at(last) - at(inner)) / last_step)

    def evenly(step: _Term) -> None:
        put(ONE, inner, (at(2, inner) - at(0, inner)) / (step * 2.0))
        if accuracy == 1:
            return first_order_edges(step, step)
        put(ZERO, ONE, weighted(0, [factor / step for factor in (-1.5, 2.0, -0.5)]))
        put(last, ONE, weighted(minus(length, 3), [factor / step for factor in (0.5, -2.0, 1.5)]))

    if isinstance(spacing, Scalar):
        b.replay_unless(op("ne", scalars.as_float(b, spacing), 0), "a spacing is zero")
        evenly(_Term(b, spacing))
        return result
    points = _real_view(b, spacing, as_floats=True)
    if points.ndim > 1:
        raise NumpyForm(f"the coordinates of a gradient are {points.describe()}")
    elementwise.require_equal(b, points.shape[0], length)
    steps = arrays.in_memory(b, _steps(b, points, 0), "steps")

    def step_at(index: Expr | int) -> _Term:
        return _Term(b, indexing.row(b, steps, minus(index, 0)))

    def unevenly() -> None:
        p, q = (
            _Term(b, _lying_along(_part(steps, 0, start, inner), along, source.ndim))
            for start in (ZERO, ONE)
        )
        weights = [-q / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q))]
        put(ONE, inner, weighted(0, weights, inner))
        if accuracy == 1:
            return first_order_edges(step_at(0), step_at(inner))
        p, q = step_at(0), step_at(1)
        weights = [-(p * 2.0 + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))]
        put(ZERO, ONE, weighted(0, weights))
        p, q = step_at(minus(inner, 1)), step_at(inner)
        weights = [q / (p * (p + q)), -(q + p) / (p * q), (q * 2.0 + p) / (q * (p + q))]
        put(last, ONE, weighted(minus(length, 3), weights))

    are_equal = elementwise.apply(b, np.equal, [steps, step_at(0).value])
    is_even = scalars.as_scalar(b, reductions.truth("and", b, are_equal)).expr
    control.branch(b, is_even, lambda: evenly(step_at(0)), unevenly)
    return result


@function(np.trapezoid)
def _trapezoid(
    b: Builder, y: Value, x: Value = NONE, dx: Value = known(1.0), axis: Value = known(-1)
) -> Value:
    heights = _real_view(b, y)
    along = reshaping.axis_of(b, axis, heights.ndim)
    count = minus(heights.shape[along], 1)
    views.insist(b, op("le", 0, count), "it integrates an empty array")
    widths: Value = scalars.as_scalar(b, dx)
    if x is not NONE:
        points = _real_view(b, x)
        if points.ndim == 1:
            points = arrays.in_memory(b, _lying_along(points, along, heights.ndim))
        if points.ndim != heights.ndim:
            raise NumpyForm(f"the coordinates of an integral are {points.describe()}")
        elementwise.require_equal(b, points.shape[along], heights.shape[along])
        widths = _steps(b, points, along)
    right, left = (_Term(b, _part(heights, along, start, count)) for start in (ONE, ZERO))
    return reductions.total(b, (_Term(b, widths) * (right + left) / 2.0).value, known(along))


@takes_sequences
@function(np.polyval)
def _polyval(b: Builder, p: Value, x: Value) -> Value:
    coefficients = arrays.in_memory(b, elementwise.as_array(b, p))
    points = elementwise.as_strong(b, x)
    given = points.expr.kind if isinstance(points, Scalar) else points.kind
    kinds = [given, coefficients.kind]
    kind = ufuncs.resolve(np.add, [each.dtype.type for each in kinds]).result
    if coefficients.ndim > 1 or not kind.is_float:
        raise NumpyForm("np.polyval is compiled for one real polynomial of floats only")
    (count,) = coefficients.shape
    views.insist(b, op("lt", 0, count), "a polynomial has no coefficients")
    sample = count.value if isinstance(count, Const) else b.assumptions.sample(count)
    if sample and sample <= _HIGHEST_UNROLLED_DEGREE + 1:
        b.assumptions.equate(count, integer(sample))
        count = integer(sample)

    def horner(point: Expr) -> Expr:
        total = b.hidden_key("horner", numpy_scalar(constant(given, 0)))

        def step(index: Expr) -> None:
            scaled = elementwise.apply(b, np.multiply, [b.env[total], numpy_scalar(point)])
            coefficient = indexing.row(b, coefficients, index)
            b.env[total] = elementwise.apply(b, np.add, [scaled, coefficient])

        for index in range(count.value if isinstance(count, Const) else 1):
            step(integer(index))
        if not isinstance(count, Const):
            arrays.each_index(b, [minus(count, 1)], [0], lambda i: step(minus(i[0], -1)), [total])
        return scalars.as_scalar(b, b.env.pop(total)).expr

    if isinstance(points, Scalar):
        return numpy_scalar(horner(points.expr))
    values = elementwise.as_array(b, elementwise.combine(b, kind, horner, [points]))
    return arrays.copy(b, values, views.kept_order(b, points), "polyval")
