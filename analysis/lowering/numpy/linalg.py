"""Lowering of the linear algebra that is cheap to fuse: norms, traces and products of vectors."""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, ONE, cast, integer, op
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import function, method
from autopar.analysis.lowering.core.values import NONE, Value, known, numpy_scalar
from autopar.analysis.lowering.numpy import (
    elementwise,
    external,
    lapack,
    products,
    reductions,
    ufuncs,
)
from autopar.analysis.lowering.numpy.reshaping import diagonal_of, in_a_row
from autopar.analysis.lowering.python import operators


@function(np.linalg.norm)
def _norm(
    b: Builder, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = known(False)
) -> Value:
    source, axes = reductions.prepare(
        b, x if ord is NONE else elementwise.as_array(b, x), axis, keepdims
    )
    order, count = scalars.as_constant(b, ord), len(axes.reduced)
    kind = elementwise.kind_of(source)
    kind = kind if kind.is_inexact else ScalarType.F64
    is_euclidean = (order, count) in ((None, 1), (None, 2), (2, 1), ("fro", 2))
    if is_euclidean or ord is axis is NONE:
        if b.exact and axis is NONE:
            length = elementwise.apply(b, np.sqrt, [_squares_by_blas(b, source, kind)])
            ones, number = [ONE] * count, scalars.as_scalar(b, length).expr
            kept = views.lazy_array(b, kind.part, ones, tuple(range(count)), lambda _: number)
            return kept if axes.keep else length
        squares = elementwise.combine(
            b, kind.part, lambda e: reductions.squared_size(b, b.let(cast(e, kind))), [source]
        )
        # With no axis, NumPy calls BLAS.
        is_summed = axis is not NONE and kind.is_float
        total = (
            reductions.summed(b, squares, axes, kind)
            if is_summed
            else reductions.fold(b, squares, axes, "add", kind.part)
        )
        return elementwise.apply(b, np.sqrt, [total])
    is_matrix = count == 2 and axis is NONE and not axes.keep
    is_known = count == 1 and type(order) in (int, float)
    if not (is_known or (is_matrix and order in (1, 2, np.inf, "nuc"))):
        raise NumpyForm(f"np.linalg.norm with ord={order!r} is not compiled")
    views.insist(b, op("lt", 0, reductions.count_of(b, source, axes)), "it reduces an empty array")
    if is_matrix and order in (2, "nuc"):
        values = lapack.svd(b, source, compute_uv=known(False))
        return reductions.extreme("max", b, values) if order == 2 else reductions.total(b, values)
    sizes = elementwise.apply(b, np.absolute, [elementwise.converted(b, source, kind)])
    if is_matrix:
        return reductions.extreme("max", b, reductions.total(b, sizes, known(int(order != 1))))
    if abs(order) == np.inf:
        name = "max" if order > 0 else "min"
        return reductions.fold(b, elementwise.as_array(b, sizes), axes, name, kind.part)
    if order == 0:
        flags = elementwise.as_array(b, elementwise.apply(b, np.not_equal, [source, known(0)]))
        return reductions.summed(b, elementwise.converted(b, flags, kind.part), axes, kind.part)
    powers = sizes if order == 1 else elementwise.apply(b, np.power, [sizes, known(order)])
    total = reductions.summed(b, elementwise.as_array(b, powers), axes, kind.part)
    if order == 1:
        return total
    root = known(np.reciprocal(order, dtype=kind.part.dtype))
    return operators.binary(b, operator.pow, total, root)


def _squares_by_blas(b: Builder, source: ArrayValue | Masked, kind: ScalarType) -> Value:
    array = elementwise.as_array(b, elementwise.converted(b, source, kind))
    order = views.kept_order(b, array)
    is_dense = isinstance(array, View) and views.is_dense(b, array, order)
    dense = external.as_numpy_has_it(b, array) if is_dense else arrays.copy(b, array, order)
    flat = replace(
        views.flattened(dense),
        kind=kind.part,
        shape=(arrays.size_of(dense),),
        strides=(integer(kind.size),),
    )
    starts = [op("offset", flat.data, integer(k)) for k in range(0, kind.size, kind.part.size)]
    parts = [views.view_of(replace(flat, data=start), (0,), FALSE) for start in starts]
    totals = [products.matmul(b, part, part) for part in parts]
    return elementwise.apply(b, np.add, totals) if kind.is_complex else totals[0]


@function(np.trace)
@method(ArrayValue, "trace")
def _trace(b: Builder, a: Value, offset: Value = known(0)) -> Value:
    return reductions.total(b, diagonal_of(b, elementwise.as_array(b, a), offset))


@function(np.inner)
def _inner(b: Builder, a: Value, other: Value, /) -> Value:
    left, right = elementwise.as_array(b, a), elementwise.as_array(b, other)
    axes = list(range(right.ndim))
    return products.dot(b, left, views.transposed(right, axes[:-2] + axes[-2:][::-1]))


@function(np.vdot)
def _vdot(b: Builder, a: Value, other: Value, /) -> Value:
    given = [elementwise.as_array(b, each) for each in (a, other)]
    if b.exact and any(each.kind.is_inexact for each in given):
        return _vdot_by_blas(b, *given)
    left, right = (in_a_row(b, each) for each in given)
    conjugated = elementwise.apply(b, np.conjugate, [left]) if left.kind.is_complex else left
    return products.dot(b, conjugated, right)


def _vdot_by_blas(b: Builder, left: ArrayValue, right: ArrayValue) -> Value:
    given = [external.as_numpy_has_it(b, each) for each in (left, right)]
    if not all(each.ndim == 1 or views.is_dense(b, each, range(each.ndim)) for each in given):
        b.refuse_if_exact("np.vdot of matrices that are not in C order")
    return products.vecdot(b, *(in_a_row(b, each) for each in given))


@function(np.cross)
def _cross(b: Builder, a: Value, other: Value, /) -> Value:
    given = [arrays.in_memory(b, elementwise.as_array(b, each)) for each in (a, other)]
    for each in given:
        if b.assumptions.sample(each.shape[-1]) not in (3, None):
            raise NumpyForm("np.cross is compiled for vectors of three numbers only")
        elementwise.require_equal(b, each.shape[-1], integer(3))
    shape = (*elementwise.common_shape(b, given)[:-1], integer(3))
    factors = [elementwise.broadcast(b, each, shape) for each in given]
    multiply = ufuncs.resolve(np.multiply, [each.kind.dtype.type for each in given])
    subtract = ufuncs.resolve(np.subtract, [multiply.result.dtype.type] * 2)
    result = arrays.allocate(b, subtract.result, shape, name="cross")

    def visit(indices: Indices) -> None:
        def component(side: int, k: int) -> Expr:
            element = views.element(b, factors[side], (*indices, integer(k)))
            return multiply.convert(b, side, numpy_scalar(element))

        u, v = ([component(side, k) for k in range(3)] for side in (0, 1))
        for k in range(3):
            terms = multiply.apply(b, u[k - 2], v[k - 1]), multiply.apply(b, u[k - 1], v[k - 2])
            arrays.store(b, result, (*indices, integer(k)), subtract.apply(b, *terms))

    arrays.each_index(b, shape[:-1], range(len(shape) - 1), visit)
    return result
