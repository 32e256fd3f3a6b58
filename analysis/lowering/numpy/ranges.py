"""Lowering of NumPy's ranges, grids, and diagonal and triangular matrices, as lazy arrays."""

from __future__ import annotations

from functools import partial

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    ONE,
    TRUE,
    ZERO,
    all_of,
    between,
    cast,
    constant,
    disjoint,
    integer,
    is_finite,
    minus,
    op,
    plus,
    select,
    times,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import function
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    RangeValue,
    Scalar,
    TupleValue,
    Value,
    known,
)
from autopar.analysis.lowering.numpy import elementwise, reshaping
from autopar.analysis.lowering.numpy.reshaping import modest
from autopar.analysis.lowering.python import iteration

_WHOLE = frozenset({int, np.int64})
_DOUBLE = _WHOLE | {float, np.float64}
_EXACT_IN_FLOAT32 = 1 << 23
_C_MATRIX = (0, 1)


def _has_types(value: Value, types: frozenset[type]) -> bool:
    return isinstance(value, Scalar) and types.issuperset(value.types)


def _as_double(b: Builder, value: Value) -> Expr:
    if not _has_types(value, _DOUBLE):
        raise NumpyForm(f"a bound of a range is {value.describe()}")
    return scalars.embed(b, scalars.as_scalar(b, value).expr, ScalarType.F64)


@function(np.arange)
def _arange(b: Builder, *bounds: Value, dtype: Value = NONE) -> Value:
    if not 1 <= len(bounds) <= 3:
        raise NumpyForm("np.arange needs one, two or three numbers")
    given = (known(0), *bounds) if len(bounds) == 1 else bounds
    start, stop, step = (*given, known(1))[:3]
    kind = None if dtype is NONE else scalars.as_kind(b, dtype)
    if all(_has_types(n, _WHOLE) for n in bounds):
        return _whole_range(b, [scalars.as_index(b, n) for n in (start, stop, step)], kind)
    if kind not in (None, ScalarType.F64) or not any(
        _has_types(n, _DOUBLE - _WHOLE) for n in bounds
    ):
        raise NumpyForm("np.arange of fractions is compiled for float64 only")
    return _float_range(b, *(_as_double(b, n) for n in (start, stop, step)))


def _whole_range(b: Builder, bounds: list[Expr], given: ScalarType | None) -> Value:
    kind = given or ScalarType.I64
    if kind.is_complex or kind is ScalarType.BOOL:
        raise NumpyForm(f"np.arange of {kind.value} is not compiled")
    start, stop, step = bounds
    # NumPy finds the length in floating point, and converts its first two elements.
    limit = _EXACT_IN_FLOAT32 if kind is ScalarType.F32 else 1 << 50
    is_usual = [op("ne", step, 0), *(between(-limit, n, limit) for n in bounds)]
    views.insist(b, all_of(is_usual), "the bounds of a range are extreme")
    if kind.is_integer:
        fit = all_of(scalars.fits(n, kind) for n in (start, plus(start, step)))
        views.insist(b, fit, f"a number does not fit {kind.value}")

    def at(indices: Indices) -> Expr:
        return b.let(cast(plus(start, times(indices[0], step)), kind))

    return views.lazy_array(
        b, kind, (iteration.length(b, RangeValue(start, stop, step)),), (0,), at
    )


def _float_range(b: Builder, start: Expr, stop: Expr, step: Expr) -> Value:
    reach, second = b.op("sub", stop, start), b.op("add", start, step)
    steps, gap = b.op("div", reach, step), b.op("sub", second, start)
    has_not_underflowed = op("or", op("ne", steps, 0), op("eq", reach, 0))
    is_usual = all_of([op("lt", op("abs", steps), 2.0**40), has_not_underflowed, is_finite(gap)])
    b.replay_unless(is_usual, "the bounds of a range are extreme")
    count = b.op("max", b.read(cast(b.op("ceil", steps), ScalarType.I64), "count"), 0)

    def at(indices: Indices) -> Expr:
        (index,) = indices
        later = b.op("add", start, b.op("mul", cast(index, ScalarType.F64), gap))
        return b.let(select(op("eq", index, 0), start, select(op("eq", index, 1), second, later)))

    return views.lazy_array(b, ScalarType.F64, (count,), (0,), at)


@function(np.linspace)
def _linspace(
    b: Builder,
    start: Value,
    stop: Value,
    num: Value = known(50),
    endpoint: Value = known(True),
    *,
    dtype: Value = NONE,
) -> Value:
    first, last, count = _as_double(b, start), _as_double(b, stop), modest(b, num, 0)
    is_closed, kind = bool(scalars.as_constant(b, endpoint)), scalars.as_kind(b, dtype)
    if not kind.is_inexact:
        raise NumpyForm(f"np.linspace of {kind.value} is not compiled")
    reach = b.op("sub", last, first)
    step = b.op("div", reach, cast(op("max", minus(count, int(is_closed)), 1), ScalarType.F64))
    # NumPy multiplies in another order if the step underflows.
    is_usual = op("and", is_finite(reach), op("or", op("ne", step, 0), op("eq", reach, 0)))
    b.replay_unless(is_usual, "the bounds of a range are extreme")
    final = b.op("max", minus(count, 1), 1)

    def at(indices: Indices) -> Expr:
        point = b.op("add", b.op("mul", cast(indices[0], ScalarType.F64), step), first)
        point = b.let(select(op("eq", indices[0], final), last, point)) if is_closed else point
        return scalars.convert_element(b, point, kind)

    return views.lazy_array(b, kind, (count,), (0,), at)


def _banded(
    name: str, b: Builder, N: Value, M: Value = NONE, k: Value = known(0), dtype: Value = NONE
) -> Value:
    shape = (modest(b, N, 0), modest(b, N if M is NONE else M, 0))
    shift, kind = modest(b, k), scalars.as_kind(b, dtype)
    return views.lazy_array(
        b, kind, shape, _C_MATRIX, lambda i: b.let(cast(op(name, i[1], plus(i[0], shift)), kind))
    )


function(np.eye)(partial(_banded, "eq"))
function(np.tri)(partial(_banded, "le"))


@function(np.identity)
def _identity(b: Builder, n: Value, dtype: Value = NONE) -> Value:
    return _banded("eq", b, n, dtype=dtype)


def _triangle(is_lower: bool, b: Builder, m: Value, k: Value = known(0)) -> Value:
    matrix, shift = elementwise.as_array(b, m), modest(b, k)
    if matrix.ndim != 2:
        raise NumpyForm("a triangle is compiled for matrices only")

    def at(indices: Indices) -> Expr:
        pair = (indices[1], plus(indices[0], shift))
        is_kept = op("le", *(pair if is_lower else pair[::-1]))
        return b.let(select(is_kept, views.element(b, matrix, indices), constant(matrix.kind, 0)))

    return views.lazy_array(b, matrix.kind, matrix.shape, _C_MATRIX, at)


function(np.tril)(partial(_triangle, True))
function(np.triu)(partial(_triangle, False))


@function(np.diag)
def _diag(b: Builder, v: Value, k: Value = known(0)) -> Value:
    vector = elementwise.as_array(b, v)
    if vector.ndim != 1:
        return reshaping.diagonal(b, vector, k)
    shift = modest(b, k)
    side = plus(vector.shape[0], b.op("abs", shift))
    matrix = arrays.allocate(b, vector.kind, (side, side), zeroed=True)
    starts = (b.op("max", times(shift, -1), 0), b.op("max", shift, 0))
    diagonal = views.rearranged(matrix, [Axis(start, 0) for start in starts], vector.shape)
    assert isinstance(diagonal, View)
    arrays.fill(b, diagonal, lambda indices: views.element(b, vector, indices))
    return matrix


@function(np.fill_diagonal)
def _fill_diagonal(b: Builder, a: Value, val: Value) -> Value:
    if not isinstance(a, View):
        raise NumpyForm(f"it fills the diagonal of {a.describe()}")
    diagonal = reshaping.diagonal_of(b, a)
    assert isinstance(diagonal, View)
    is_plain = _has_types(val, frozenset({int, bool, a.kind.dtype.type}))
    if isinstance(val, ArrayValue) and val.ndim == 1:
        is_apart = disjoint(val.base, a.base) if isinstance(val, View) else TRUE
        b.replay_unless(is_apart, "a diagonal is filled from its own matrix")
    elif not (isinstance(val, Scalar) and (is_plain or a.kind.is_inexact)):
        raise NumpyForm(f"it fills a diagonal of {a.kind.value} with {val.describe()}")
    arrays.assign(b, diagonal, elementwise.filled(b, val, diagonal))
    return NONE


@function(np.diag_indices)
def _diag_indices(b: Builder, n: Value) -> Value:
    counted = _whole_range(b, [ZERO, modest(b, n), ONE], None)
    return TupleValue((arrays.materialise(b, counted),) * 2)


@function(np.indices)
def _indices(b: Builder, dimensions: Value, dtype: Value = Constant(int)) -> Value:
    kind = scalars.as_kind(b, dtype)
    if not isinstance(dimensions, TupleValue) or not dimensions.items:
        raise NumpyForm(f"the shape of a grid is {dimensions.describe()}")
    shape = [modest(b, n, 0) for n in dimensions.items]
    ranges = [_whole_range(b, [ZERO, n, ONE], kind) for n in shape]
    grid = arrays.allocate(b, kind, (integer(len(shape)), *shape), name="grid")

    def visit(indices: Indices) -> None:
        for k, counted in enumerate(ranges):
            assert isinstance(counted, ArrayValue)
            arrays.store(b, grid, (integer(k), *indices), views.element(b, counted, [indices[k]]))

    arrays.each_index(b, shape, range(len(shape)), visit)
    return grid


@function(np.meshgrid)
def _meshgrid(
    b: Builder, *xi: Value, indexing: Value = Constant("xy"), sparse: Value = known(False)
) -> Value:
    vectors = [reshaping.in_a_row(b, elementwise.as_array(b, x)) for x in xi]
    convention, is_sparse = scalars.as_constant(b, indexing), scalars.as_constant(b, sparse)
    if convention not in ("xy", "ij") or len(vectors) < 2:
        raise NumpyForm("this use of np.meshgrid is not compiled")
    order = range(len(vectors))
    places = [1, 0, *order[2:]] if convention == "xy" else list(order)
    lengths = [vectors[k].shape[0] for k in places]

    def spread(vector: ArrayValue, place: int) -> Value:
        shape = [ONE if is_sparse and k != place else n for k, n in enumerate(lengths)]
        stretched = views.rearranged(arrays.in_memory(b, vector), [Axis(ZERO, place)], shape)
        return arrays.as_copy(b, stretched, order)

    return TupleValue(tuple(map(spread, vectors, places)))
