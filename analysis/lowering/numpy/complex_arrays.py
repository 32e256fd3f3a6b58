"""Prediction of whether NumPy's SIMD loop is the one that multiplies some complex arrays.

Its scalar loop rounds in other places. Which of them runs depends on strides and on overlaps, and
NumPy may swap two factors to reuse the memory of a temporary.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from autopar.analysis.host import loop_self_check
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, all_of, any_of, disjoint, op, parts_of, product
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import views
from autopar.analysis.lowering.core.array_values import ArrayValue, LazyArray, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import Scalar, Value
from autopar.analysis.lowering.numpy import temporaries
from autopar.analysis.lowering.numpy.ufuncs import VECTOR_LOOPS, Loop
from autopar.analysis.lowering.python import complex_numbers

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
    if left is right or isinstance(right, Scalar):
        return complex_numbers.array_product
    if not temporaries.may_be_reused(b, right, loop.result):
        return complex_numbers.array_product
    if (is_swapped := _is_swapped(b, left, right)) is not None:
        return _swapped if is_swapped else complex_numbers.array_product
    is_real = not (left.expr if isinstance(left, Scalar) else left).kind.is_complex
    return _scaled if is_real else None


def _is_swapped(b: Builder, left: ArrayValue | Scalar, right: ArrayValue) -> bool | None:
    """Whether NumPy computes `right *= left`, as the right is a large temporary. None if unsure."""
    match b.span.node if not b.scope.is_prelude else None:
        case ast.AugAssign(op=ast.Mult()) if isinstance(left, View):
            return False
        case ast.BinOp(_, ast.Mult(), ast.Name()):
            return False
        case ast.BinOp(first, ast.Mult(), second) if temporaries.is_temporary(b, right, second):
            pass
        case _:
            return None
    if isinstance(left, ArrayValue):
        if left.ndim != right.ndim:
            return False
        are_alike = b.assumptions.decide(temporaries.are_alike(left, right))
        if not are_alike:
            return are_alike
        if left.kind is right.kind and not temporaries.is_held(left, first):
            return False if temporaries.is_temporary(b, left, first) else None
    if b.assumptions.decide(temporaries.is_small(right)) is not False:
        return None
    types = left.types if isinstance(left, Scalar) else (left.kind.dtype.type,)
    found = {_swaps(each, right.kind, is_array=not isinstance(left, Scalar)) for each in types}
    return found.pop() if len(found) == 1 else None


@cache
def _swaps(factor_type: type, kind: ScalarType, *, is_array: bool) -> bool | None:
    """NumPy reuses a temporary only where it can walk the C stack, so this one is tried."""
    if not issubclass(factor_type, complex | np.complexfloating):
        return None  # the order hardly shows
    z = loop_self_check.samples(kind.dtype, [temporaries.SMALLEST_REUSED // kind.size], 0)
    factor = np.roll(z, 1).astype(factor_type) if is_array else factor_type(z[1])
    found = factor * z.copy()
    is_kept, is_swapped = (
        loop_self_check.have_same_bits(found, np.multiply(*pair))
        for pair in ((factor, z), (z, factor))
    )
    return False if is_kept else is_swapped or None


def _swapped(b: Builder, x: Expr, y: Expr) -> Expr:
    return complex_numbers.array_product(b, y, x)


def _scaled(b: Builder, factor: Expr, z: Expr) -> Expr:
    """With a real factor, the order shows only in the sign of a product that underflows."""
    result = complex_numbers.array_product(b, factor, z)
    parts = op("real", factor), op("imag", z)
    is_plain = any_of([op("ne", parts_of(result)[1], 0), *(op("eq", part, 0) for part in parts)])
    b.replay_unless(is_plain, "a complex product underflows")
    return result
