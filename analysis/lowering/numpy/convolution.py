"""Lowering of `np.convolve` and `np.correlate`.

NumPy takes each output from BLAS's `dot`, except that where a short kernel lies wholly inside the
signal it adds the products in order.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial, reduce
from operator import add

import numpy as np

from autopar.analysis.host import loop_self_check
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO, constant, integer, minus, op, plus
from autopar.analysis.ir.types import NUMPY_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import function, takes_sequences
from autopar.analysis.lowering.core.values import Constant, Value, numpy_scalar
from autopar.analysis.lowering.numpy import elementwise, external, products

_LONGEST_SHORT_KERNEL = 11


@cache
def _is_as_known(kind: ScalarType) -> bool:
    signal, size = loop_self_check.samples(kind.dtype, (60,), 0), _LONGEST_SHORT_KERNEL

    def model(kernel: np.ndarray) -> list[object]:
        found = []
        for start in range(1 - len(kernel), len(signal)):
            x = signal[max(start, 0) : start + len(kernel)]
            y = kernel[max(-start, 0) :][: len(x)]
            found.append(reduce(add, x * y) if len(x) == len(kernel) <= size else x @ y)
        return found

    kernels = (loop_self_check.samples(kind.dtype, (n,), 1) for n in (3, size, size + 1, 40))
    return all(
        loop_self_check.have_same_bits(np.convolve(signal, k[::-1]), model(k)) for k in kernels
    )


def _piece(vector: View, start: Expr, count: Expr, step: int = 1) -> View:
    piece = views.rearranged(vector, [Axis(start, 0, integer(step))], (count,))
    assert isinstance(piece, View)
    return piece


def _reversed(vector: View) -> View:
    return _piece(vector, minus(vector.shape[0], 1), vector.shape[0], -1)


def _contiguous(b: Builder, vector: View, kind: ScalarType) -> View:
    if vector.kind is kind and views.is_dense(b, vector, (0,)):
        return external.as_numpy_has_it(b, vector)
    return arrays.copy(b, elementwise.as_array(b, elementwise.converted(b, vector, kind)))


def _slide(is_convolution: bool, b: Builder, a: Value, v: Value, mode: Value) -> ArrayValue:
    signal, kernel = (arrays.in_memory(b, elementwise.as_array(b, each)) for each in (a, v))
    kind = NUMPY_KINDS[np.promote_types(signal.kind.dtype, kernel.kind.dtype).type]
    extent = scalars.as_constant(b, mode)
    is_real = kind.is_float or kind.is_integer
    if max(signal.ndim, kernel.ndim) > 1 or not is_real or extent not in ("full", "same", "valid"):
        raise NumpyForm("a convolution is compiled for vectors of real numbers only")
    is_swapped = views.expect(b, op("lt", signal.shape[0], kernel.shape[0]), False)
    signal, kernel = (kernel, signal) if is_swapped else (signal, kernel)
    views.insist(b, op("lt", 0, kernel.shape[0]), "it convolves with an empty array")
    size = b.assumptions.sample(kernel.shape[0])
    if size and size <= _LONGEST_SHORT_KERNEL:
        b.assumptions.equate(kernel.shape[0], integer(size))
        kernel = replace(kernel, shape=(integer(size),))
    kernel = _reversed(kernel) if is_convolution else kernel
    result = _correlated(b, _contiguous(b, signal, kind), _contiguous(b, kernel, kind), extent)
    return arrays.as_copy(b, _reversed(result)) if is_swapped and not is_convolution else result


def _correlated(b: Builder, signal: View, kernel: View, extent: str) -> View:
    (length,), (size,), kind = signal.shape, kernel.shape, signal.kind
    minds_order = b.exact and kind.is_float
    if minds_order:
        external.require_known(_is_as_known(kind), "convolutions")
    before = {"full": minus(size, 1), "same": b.op("floordiv", size, 2), "valid": ZERO}[extent]
    after = minus(minus(size, 1), before) if extent == "same" else before
    inside = plus(minus(length, size), 1)
    result = arrays.allocate(b, kind, (plus(before, inside, after),), name="convolved")

    def in_order(x: View, y: View) -> Expr:
        total = b.hidden_key("total", numpy_scalar(constant(kind, 0)))

        def add_product(indices: Indices) -> None:
            term = b.op("mul", views.element(b, x, indices), views.element(b, y, indices))
            b.env[total] = numpy_scalar(b.op("add", scalars.as_scalar(b, b.env[total]).expr, term))

        arrays.each_index(b, x.shape, [0], add_product, [total])
        return scalars.as_scalar(b, b.env[total]).expr

    def by_blas(x: View, y: View) -> Expr:
        return scalars.as_scalar(b, products.matmul(b, x, y)).expr

    dot = by_blas if minds_order else in_order

    def left_edge(indices: Indices) -> Expr:
        cut = minus(before, indices[0])
        return dot(_piece(signal, ZERO, minus(size, cut)), _piece(kernel, cut, minus(size, cut)))

    def right_edge(indices: Indices) -> Expr:
        count = minus(size, plus(indices[0], 1))
        return dot(_piece(signal, minus(length, count), count), _piece(kernel, ZERO, count))

    def middle(is_short: bool) -> None:
        total = in_order if is_short else dot
        part = _piece(result, before, inside)
        arrays.fill(b, part, lambda i: total(_piece(signal, i[0], size), kernel))

    if extent != "valid":
        arrays.fill(b, _piece(result, ZERO, before), left_edge)
        arrays.fill(b, _piece(result, plus(before, inside), after), right_edge)
    is_short = op("le", size, _LONGEST_SHORT_KERNEL)
    if (known := b.assumptions.decide(is_short)) is None:
        control.branch(b, is_short, partial(middle, True), partial(middle, False))
    else:
        middle(known)
    return result


@takes_sequences
@function(np.convolve)
def _convolve(b: Builder, a: Value, v: Value, mode: Value = Constant("full")) -> Value:
    return _slide(True, b, a, v, mode)


@takes_sequences
@function(np.correlate)
def _correlate(b: Builder, a: Value, v: Value, mode: Value = Constant("valid")) -> Value:
    return _slide(False, b, a, v, mode)
