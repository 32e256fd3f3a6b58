"""Prediction of whether NumPy's SIMD loop is the one that multiplies some complex arrays.

Its scalar loop rounds in other places. Which of them runs depends on strides and on overlaps, and
NumPy may swap two factors to reuse the memory of a temporary.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, all_of, any_of, disjoint, negate, op, parts_of, product
from autopar.analysis.lowering.core import views
from autopar.analysis.lowering.core.array_values import ArrayValue, LazyArray, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import Scalar, Value
from autopar.analysis.lowering.numpy.ufuncs import VECTOR_LOOPS, Loop
from autopar.analysis.lowering.python import complex_numbers

_SMALLEST_REUSED = 256 * 1024  # bytes: NumPy's NPY_MIN_ELIDE_BYTES
_OTHER_LOOP = "NumPy rounds complex numbers in this layout in another way"

_Operand = ArrayValue | Masked | Scalar


def vetted(b: Builder, loop: Loop, operands: Sequence[_Operand]) -> Loop:
    """The loop with the vector loop's arithmetic, where that is sure to be the one."""
    if not (b.exact and loop.operands[0].is_complex and loop.ufunc in VECTOR_LOOPS):
        return loop
    complex_numbers.require_known(b, complex_numbers.are_arrays_as_known)
    if any(isinstance(operand, LazyArray) and operand.is_part for operand in operands):
        return loop
    for operand in operands:
        if isinstance(operand, View):
            _require_forward(b, operand)
    is_product = loop.ufunc is np.multiply
    return replace(
        loop, body=_product(b, loop, *operands) if is_product else VECTOR_LOOPS[loop.ufunc]
    )


def require_apart(b: Builder, ufunc: np.ufunc, operands: Sequence[Value], out: View) -> None:
    """For a result that is written in place."""
    sources = [o for o in operands if isinstance(o, View)]
    is_complex = any(view.kind.is_complex for view in (out, *sources))
    if b.exact and is_complex and ufunc in VECTOR_LOOPS:
        target = views.flattened(out)
        others = (a for a in map(views.flattened, sources) if a != target)
        views.insist(b, all_of(disjoint(target, other) for other in others), _OTHER_LOOP)
        views.insist(b, op("ne", product(out.shape), 1), _OTHER_LOOP)
        _require_forward(b, out)


def _require_forward(b: Builder, array: View) -> None:
    axes = zip(array.shape, views.flattened(array).strides, strict=True)
    views.insist(b, all_of(op("le", int(n != ONE), stride) for n, stride in axes), _OTHER_LOOP)


def _product(b: Builder, loop: Loop, left: _Operand, right: _Operand) -> Callable[..., Expr] | None:
    if isinstance(left, Masked) or isinstance(right, Masked):
        return None  # it may be `a[mask] *= x`, on a single element
    lengths = [o.shape for o in (left, right) if isinstance(o, ArrayValue)]
    views.insist(b, any_of(op("ne", product(shape), 1) for shape in lengths), _OTHER_LOOP)
    if left is right or not (isinstance(right, ArrayValue) and _may_be_reused(b, right, loop)):
        return complex_numbers.array_product
    is_real = not (left.expr if isinstance(left, Scalar) else left).kind.is_complex
    return _scaled if is_real else None


def _may_be_reused(b: Builder, array: ArrayValue, loop: Loop) -> bool:
    if array.kind is not loop.result or (isinstance(array, LazyArray) and array.is_view):
        return False
    if isinstance(array, View):
        is_input = getattr(array.base.owner, "role", None) == "input"
        if is_input or b.assumptions.decide(negate(array.whole)):
            return False
    is_small = op("lt", product(array.shape), _SMALLEST_REUSED // array.kind.size)
    return not b.assumptions.decide(is_small)


def _scaled(b: Builder, factor: Expr, z: Expr) -> Expr:
    """With a real factor, the order shows only in the sign of a product that underflows."""
    result = complex_numbers.array_product(b, factor, z)
    parts = op("real", factor), op("imag", z)
    is_plain = any_of([op("ne", parts_of(result)[1], 0), *(op("eq", part, 0) for part in parts)])
    b.replay_unless(is_plain, "a complex product underflows")
    return result
