"""Lowering of `scipy.special.logsumexp` and `softmax`, step by step as SciPy takes them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autopar.analysis.host import loop_self_check
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import constant, is_finite, op, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import named
from autopar.analysis.lowering.core.values import NONE, Scalar, Value, known
from autopar.analysis.lowering.numpy import elementwise, reductions, reshaping, statistics

_MODULE = "scipy.special._logsumexp"


def _logsumexp_model(rows: np.ndarray[Any, Any]) -> Any:
    top = rows.max(axis=1, keepdims=True)
    ties = (rows == top).sum(axis=1).astype(rows.dtype)
    rest = np.exp(np.where(rows == top, -np.inf, rows) - top).sum(axis=1)
    return np.log1p(rest / ties) + np.log(ties) + top[:, 0]


def _softmax_model(rows: np.ndarray[Any, Any]) -> Any:
    weights = np.exp(rows - rows.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@cache
def _agrees(function: Callable[..., Any], model: Callable[..., Any], kind: ScalarType) -> bool:
    """SciPy has changed its formula between versions."""
    rows = 9 * loop_self_check.samples(kind.dtype, (40, 11), 0) - 7
    rows[::2, :3] = 2
    return loop_self_check.have_same_bits(function(rows, axis=1), model(rows))


def _prepared(
    b: Builder, function: Callable[..., Any], model: Callable[..., Any], a: Value, axis: Value
) -> tuple[View, Value, Value]:
    """The array, its greatest elements, and the `keepdims` with which those broadcast over it."""
    array = arrays.in_memory(b, elementwise.as_array(b, a))
    if not array.kind.is_float or None in array.ranks:
        raise NumpyForm(f"`{function.__name__}` is not compiled for {array.describe()}")
    if not _agrees(function, model, array.kind):
        b.refuse_if_exact(f"this SciPy's `{function.__name__}`")
    views.insist(b, op("lt", 0, arrays.size_of(array)), "it reduces an empty array")
    keep = known(len(reductions.prepare(b, array, axis, known(False))[1].reduced) < array.ndim)
    top = reductions.extreme("max", b, array, axis, keepdims=keep)
    statistics.replay_unless_each(b, top, is_finite, "the greatest number is not finite")
    return array, top, keep


@named(_MODULE, "logsumexp")
def _logsumexp(
    function: Any, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = known(False)
) -> Value:
    array, top, keep = _prepared(b, function, _logsumexp_model, a, axis)

    def call(ufunc: np.ufunc, *operands: Value) -> Value:
        return elementwise.apply(b, ufunc, operands)

    def unless_greatest(element: Expr, greatest: Expr) -> Expr:
        return b.let(select(op("eq", element, greatest), constant(array.kind, -np.inf), element))

    greatest = top.expr if isinstance(top, Scalar) else elementwise.as_array(b, top)
    others = elementwise.combine(b, array.kind, unless_greatest, [array, greatest])
    rest = reductions.total(b, call(np.exp, call(np.subtract, others, top)), axis, keepdims=keep)
    ties = reductions.total(b, call(np.equal, array, top), axis, keepdims=keep)
    ties = call(np.multiply, ties, known(1.0))
    if array.kind is not ScalarType.F64:
        ties = statistics.divided_by_counts(b, ties, known(1), array.kind)
    result = call(np.add, call(np.log1p, call(np.divide, rest, ties)), call(np.log, ties))
    result = call(np.add, result, top)
    if not isinstance(result, Scalar):
        result = arrays.materialise(b, result, "logsumexp")
        return result if scalars.as_constant(b, keepdims) else reshaping.squeeze(b, result, axis)
    if not scalars.as_constant(b, keepdims):
        return result
    return reshaping.with_new_axes(elementwise.at_least_1d(b, result), range(array.ndim - 1))


@named(_MODULE, "softmax")
def _softmax(function: Any, b: Builder, x: Value, axis: Value = NONE) -> Value:
    array, top, keep = _prepared(b, function, _softmax_model, x, axis)
    shifted = elementwise.apply(b, np.subtract, [array, top])
    weights = arrays.materialise(b, elementwise.apply(b, np.exp, [shifted]), "weights")
    totals = reductions.total(b, weights, axis, keepdims=keep)
    return elementwise.apply(b, np.divide, [weights, totals])
