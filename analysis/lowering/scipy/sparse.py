"""Lowering of SciPy's compressed sparse matrices: their properties, and products with arrays.

`data`, `indices` and `indptr` are plain attributes, and need nothing here.
"""

from __future__ import annotations

from functools import cache, reduce
from operator import add
from typing import Any

import numpy as np

from autopar.analysis.host import loop_self_check
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO, all_of, cast, constant, minus, op, plus
from autopar.analysis.ir.types import NUMPY_KINDS, ScalarType
from autopar.analysis.lowering.containers import objects
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.registry import name_of, named
from autopar.analysis.lowering.core.values import (
    Constant,
    PyObjectValue,
    TupleValue,
    Value,
    known,
    numpy_scalar,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise, indexing

_BASE, _MATRIX = "scipy.sparse._base", "scipy.sparse._matrix"
_FORMATS: dict[object, str] = {
    (f"scipy.sparse._{form}", f"{form}_{sort}"): form
    for form in ("csr", "csc")
    for sort in ("matrix", "array")
}
_MALFORMED = "a sparse matrix is malformed"


def _format_of(matrix: Value) -> str:
    form = _FORMATS.get(name_of(type(matrix.sample))) if isinstance(matrix, PyObjectValue) else None
    if not form:
        raise OpaqueCall(f"{matrix.describe()} is neither a CSR nor a CSC matrix")
    return form


def _field(b: Builder, matrix: Value, name: str) -> Value:
    if not isinstance(matrix, PyObjectValue):
        raise OpaqueCall(f"{matrix.describe()} is not a sparse matrix among the inputs")
    return objects.pyobject_attribute(b, matrix, name)


def _vector(b: Builder, matrix: Value, name: str) -> View:
    _format_of(matrix)
    vector = _field(b, matrix, name)
    if not (isinstance(vector, View) and vector.ndim == 1):
        raise OpaqueCall(f"`.{name}` of a sparse matrix is {vector.describe()}")
    return vector


@named(_BASE, "_spbase.shape")
@named(_MATRIX, "spmatrix.get_shape")
def _shape(_: object, b: Builder, matrix: Value) -> Value:
    return _field(b, matrix, "_shape")


@named(_BASE, "_spbase.nnz")
def _nnz(_: object, b: Builder, matrix: Value) -> Value:
    return python_int(scalars.as_index(b, indexing.get(b, _vector(b, matrix, "indptr"), known(-1))))


@named("scipy.sparse._data", "_data_matrix.dtype")
def _dtype(_: object, b: Builder, matrix: Value) -> Value:
    return Constant(_vector(b, matrix, "data").kind.dtype)


@cache
def _rounds_each_product(sparse_class: Any, kind: ScalarType) -> bool:
    """Whether this SciPy adds the products in order, with no fused multiply-add."""
    dense, block = (loop_self_check.samples(kind.dtype, (23, n), n) for n in (23, 9))
    wanted = reduce(add, (dense[:, k, None] * block[k] for k in range(len(block))))
    pairs = (block, wanted), (block[:, 0], wanted[:, 0])
    return all(loop_self_check.have_same_bits(sparse_class(dense) @ x, y) for x, y in pairs)


@named(_BASE, "_spbase.__matmul__")
@named(_BASE, "_spbase.dot")
@named(_MATRIX, "spmatrix.__mul__")
def _product(_: object, b: Builder, matrix: Value, other: Value) -> Value:
    data, minors, starts = (_vector(b, matrix, name) for name in ("data", "indices", "indptr"))
    shape, is_by_rows = _field(b, matrix, "_shape"), _format_of(matrix) == "csr"
    dense = arrays.in_memory(b, other) if isinstance(other, ArrayValue | Masked) else None
    if not (dense and dense.ndim <= 2 and isinstance(shape, TupleValue) and len(shape.items) == 2):
        raise OpaqueCall(f"it multiplies a sparse matrix by {other.describe()}")
    kind = NUMPY_KINDS[np.promote_types(data.kind.dtype, dense.kind.dtype).type]
    if not ((kind.is_float or kind.is_integer) and minors.kind.is_signed and starts.kind.is_signed):
        raise OpaqueCall(f"a sparse product of {kind.value} is not compiled")
    assert isinstance(matrix, PyObjectValue)
    sparse_class: Any = type(matrix.sample)
    if kind.is_float and not _rounds_each_product(sparse_class, kind):
        b.refuse_if_exact("a sparse product")
    rows, columns = (scalars.as_index(b, length) for length in shape.items)
    elementwise.require_equal(b, columns, dense.shape[0])
    major, minor = (rows, dense.shape[0]) if is_by_rows else (dense.shape[0], rows)
    views.insist(b, op("eq", starts.shape[0], plus(major, 1)), _MALFORMED)
    stored, rest = b.op("min", data.shape[0], minors.shape[0]), dense.shape[1:]
    is_summed = is_by_rows and not rest  # in a register
    result = arrays.allocate(b, kind, (rows, *rest), zeroed=not is_summed, name="product")

    def read(vector: View, indices: Indices, wanted: ScalarType = ScalarType.I64) -> Expr:
        return b.let(cast(views.element(b, vector, indices), wanted))

    def line(outer: Indices) -> None:
        start, stop = (read(starts, [plus(outer[0], k)]) for k in (0, 1))
        b.replay_unless(all_of([op("le", ZERO, start), op("le", stop, stored)]), _MALFORMED)
        total = b.hidden_key("total", numpy_scalar(constant(kind, 0)))

        def entry(inner: Indices) -> None:
            place = [plus(start, inner[0])]
            index, weight = read(minors, place), read(data, place, kind)
            b.replay_unless(op("within", index, minor), _MALFORMED)
            row, column = (outer[0], index) if is_by_rows else (index, outer[0])

            def plus_term(so_far: Expr, more: Indices) -> Expr:
                return b.op("add", so_far, b.op("mul", weight, read(dense, [column, *more], kind)))

            def update(more: Indices) -> None:
                so_far = views.element(b, result, [row, *more])
                arrays.store(b, result, [row, *more], plus_term(so_far, more))

            if is_summed:
                b.env[total] = numpy_scalar(plus_term(scalars.as_scalar(b, b.env[total]).expr, ()))
            else:
                arrays.each_index(b, rest, range(len(rest)), update)

        arrays.each_index(b, [b.read(minus(op("max", stop, start), start))], [0], entry, [total])
        if is_summed:
            arrays.store(b, result, outer, scalars.as_scalar(b, b.env[total]).expr)

    arrays.each_index(b, [major], [0], line)
    return result
