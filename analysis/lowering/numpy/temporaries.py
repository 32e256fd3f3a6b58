"""Prediction of NumPy's temporary elision: an operator may write over a large, unnamed operand.

The result then has that operand's memory order, which decides the bits of a later sum.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import all_of, negate, op, product
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import syntactic_uses, views
from autopar.analysis.lowering.core.array_values import ArrayValue, LazyArray, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.values import Value

SMALLEST_REUSED = 256 * 1024  # bytes: NumPy's NPY_MIN_ELIDE_BYTES
_TRANSFORMS = ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn", "rfft", "rfft2", "rfftn")
_UNSURE = "the memory order of a result depends on whether NumPy reuses a large operand"


def may_be_reused(b: Builder, array: ArrayValue, result: ScalarType) -> bool:
    if array.kind is not result or (isinstance(array, LazyArray) and array.is_view):
        return False
    if isinstance(array, View) and (_is_input(array) or b.assumptions.decide(negate(array.whole))):
        return False
    return not b.assumptions.decide(is_small(array))


def is_small(array: ArrayValue) -> Expr:
    return op("lt", product(array.shape), SMALLEST_REUSED // array.kind.size)


def are_alike(left: ArrayValue, right: ArrayValue) -> Expr:
    return all_of(op("eq", *pair) for pair in zip(left.shape, right.shape, strict=True))


def _is_input(array: ArrayValue) -> bool:
    return isinstance(array, View) and getattr(array.base.owner, "role", None) == "input"


def is_held(array: ArrayValue, node: ast.expr | None) -> bool:
    return _is_input(array) or isinstance(node, ast.Name)


def is_temporary(b: Builder, array: ArrayValue, node: ast.expr) -> bool:
    """Whether it surely owns its memory, and only the expression refers to it."""
    callee = syntactic_uses.callee_of(b, node)
    is_transform = any(callee is getattr(np.fft, name) for name in _TRANSFORMS)
    is_computed = isinstance(node, ast.BinOp | ast.UnaryOp) or isinstance(callee, np.ufunc)
    return is_transform or (is_computed and isinstance(array, LazyArray) and bool(array.recipe))


def in_reused_order(
    b: Builder, action: Callable[..., Any], left: Value, right: Value, result: Value
) -> Value:
    """The result of an operator, in the order of the operand that NumPy reuses, if any."""
    if not (isinstance(left, ArrayValue) and isinstance(right, ArrayValue)):
        return result
    node = None if b.scope.is_prelude else b.span.node
    if left.ndim != right.ndim or isinstance(node, ast.AugAssign):
        return result
    assert isinstance(result, ArrayValue)
    nodes = (node.left, node.right) if isinstance(node, ast.BinOp) else (None, None)
    usual = views.memory_order(result.ranks)
    if all(views.memory_order(array.ranks) == usual for array in (left, right)):
        return result
    candidates = [
        (array, views.memory_order(array.ranks), source)
        for side, (array, source) in enumerate(zip((left, right), nodes, strict=True))
        if not is_held(array, source)
        and may_be_reused(b, array, result.kind)
        and _reuses(action, array.kind, side)
    ]
    if all(order == usual for _, order, _ in candidates):
        return result
    array, order, source = candidates[0]
    is_fit = op("and", are_alike(left, right), negate(is_small(array)))
    if not b.assumptions.decide(is_fit):
        views.insist(b, negate(is_fit), _UNSURE)
        return result
    if not (source and is_temporary(b, array, source) and isinstance(result, LazyArray)):
        raise NumpyForm(_UNSURE)
    return replace(result, ranks=views.ranks_of(order))


@cache
def _reuses(action: Callable[..., Any], kind: ScalarType, side: int) -> bool:
    """It varies with the operator, and NumPy does so only where it can walk the C stack."""
    held = np.ones((2, SMALLEST_REUSED // kind.size), kind.dtype)
    found = action(held, held.copy("F")) if side else action(held.copy("F"), held)
    return bool(found.flags.f_contiguous)
