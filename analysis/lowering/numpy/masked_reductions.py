"""Lowering of `where=` and `initial=` on NumPy's reductions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from autopar.analysis.common.reasons import WARNS
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, constant, minus, negate, op, plus, select
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.fp_checks import watch_total
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import Handler
from autopar.analysis.lowering.core.values import NONE, Value, known, numpy_scalar
from autopar.analysis.lowering.numpy import (
    elementwise,
    pairwise_sum,
    reductions,
    statistics,
    ufuncs,
)

_NEUTRAL = {"sum": 0, "mean": 0, "prod": 1, "any": 0, "all": 1}


def reduce_where(
    name: str,
    plain: Handler,
    b: Builder,
    a: Value,
    axis: Value = NONE,
    *,
    keepdims: Value = known(False),
    where: Value | None = None,
    initial: Value | None = None,
) -> Value:
    """`plain` lowers the reduction of that name when it has neither keyword."""
    array, is_extreme = elementwise.as_array(b, a), name in ("min", "max")
    if array.kind.is_complex or not (initial if is_extreme else name in _NEUTRAL and not initial):
        raise NumpyForm(f"this use of `where` or `initial` with `{name}` is not compiled")
    mask = elementwise.as_mask(b, where, array.shape) if where else None
    if initial:
        return _extreme(name, b, array, axis, keepdims, mask, initial)
    assert mask
    if name == "mean" and not array.kind.is_float:
        raise NumpyForm("a mean with `where` is compiled for floats only")
    if name in ("sum", "mean") and array.kind.is_float and b.exact:
        totals = _sum(b, array, axis, keepdims, mask)
    else:
        handler = reductions.total if name == "mean" else plain
        totals = handler(b, _padded(b, array, mask, _NEUTRAL[name]), axis, keepdims=keepdims)
    if name != "mean":
        return totals
    counts = reductions.total(b, mask, axis, keepdims=keepdims)
    statistics.replay_unless_each(b, counts, lambda count: op("lt", 0, count), WARNS)
    return statistics.divided_by_counts(b, totals, counts, array.kind)


def _padded(b: Builder, array: ArrayValue, mask: ArrayValue, neutral: float) -> ArrayValue:
    filler = constant(array.kind, neutral)
    kept = elementwise.combine(
        b, array.kind, lambda x, is_kept: b.let(select(is_kept, x, filler)), [array, mask]
    )
    return elementwise.as_array(b, kept)


def _extreme(
    name: str,
    b: Builder,
    array: ArrayValue,
    axis: Value,
    keepdims: Value,
    mask: ArrayValue | None,
    initial: Value,
) -> Value:
    identity, kind = TABLE[name].identity, array.kind
    assert identity
    if kind is ScalarType.BOOL:
        raise NumpyForm(f"`initial` is not compiled for {array.describe()}")
    start = scalars.as_element(b, scalars.as_scalar(b, initial), kind)
    if kind.is_float:
        b.replay_unless(negate(op("identical", start, -0.0)), ufuncs.TWO_ZEROS)
    padded = _padded(b, array, mask, identity(kind)) if mask else array
    source, axes = reductions.prepare(b, padded, axis, keepdims)
    best = reductions.fold(b, source, axes, name, kind, minds_zeros=True)
    ufunc = np.minimum if name == "min" else np.maximum
    return elementwise.apply(b, ufunc, [best, numpy_scalar(start)])


def _sum(b: Builder, array: ArrayValue, axis: Value, keepdims: Value, mask: ArrayValue) -> Value:
    """Along its innermost axis, NumPy sums each selected stretch pairwise and adds it on."""
    terms, flags = arrays.in_memory(b, array), arrays.in_memory(b, mask)
    _, axes = reductions.prepare(b, terms, axis, keepdims)
    order = views.memory_order(terms.ranks)
    is_whole = len(axes.reduced) > 1
    is_alike = views.memory_order(flags.ranks, terms.ranks) == order
    is_alike &= not is_whole or (not axes.keep and views.is_dense(b, flags, order))
    summed = pairwise_sum.prepared(b, terms, axes.reduced) if is_alike else None
    if summed is None:
        b.refuse_if_exact("a sum with `where` over these axes")
    assert summed
    if order[-1] not in axes.reduced:
        padded = _padded(b, terms, flags, 0)
        return reductions.fold(b, padded, axes, "add", terms.kind, is_in_order=True)
    along, chosen = (0, pairwise_sum.as_a_line(flags)) if is_whole else (order[-1], flags)

    def total_at(fixed: Indices) -> Expr:
        def of(source: ArrayValue) -> Callable[[Expr], Expr]:
            return lambda k: views.element(b, source, [*fixed[:along], k, *fixed[along + 1 :]])

        return _stretches(b, terms.kind, summed.shape[along], of(summed), of(chosen))

    if summed.ndim == 1 and not axes.keep:
        return numpy_scalar(total_at([ZERO]))
    shape = [ONE if k == along else n for k, n in enumerate(terms.shape)]
    result, spread = reductions.allocate_result(b, terms.kind, shape, order, axes)
    arrays.fill(b, spread, total_at)
    return result


def _stretches(
    b: Builder, kind: ScalarType, count: Expr, term: pairwise_sum.Term, is_kept: pairwise_sum.Term
) -> Expr:
    total, start = (b.hidden_key("stretch", numpy_scalar(x)) for x in (constant(kind, 0), ZERO))

    def visit(indices: Indices) -> None:
        (k,) = indices
        so_far, first = (scalars.as_scalar(b, b.env[key]).expr for key in (total, start))
        following = op("min", plus(k, 1), minus(count, 1))
        is_in = is_kept(k)
        ends = op("or", op("eq", k, following), negate(is_kept(following)))

        def add() -> None:
            length = b.read(minus(plus(k, 1), first))
            found = pairwise_sum.total(b, kind, length, lambda j: term(plus(first, j)))
            b.env[total] = numpy_scalar(b.op("add", so_far, found))

        control.branch(b, op("and", is_in, ends), add, lambda: None)
        b.env[start] = numpy_scalar(b.let(select(is_in, first, plus(k, 1))))

    arrays.each_index(b, [count], [0], visit, [total, start])
    return watch_total(b, scalars.as_scalar(b, b.env[total]).expr)
