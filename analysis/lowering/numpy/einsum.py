"""Lowering of `np.einsum`, as a nest of loops in the order that NumPy's iterator takes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, all_of, cast, constant, op, product, times
from autopar.analysis.ir.types import NUMPY_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import function
from autopar.analysis.lowering.core.values import Value, known, numpy_scalar
from autopar.analysis.lowering.numpy import einsum_sums, elementwise, reductions

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_BUFFER = 8192  # elements
_OTHER_ORDER = "NumPy's `einsum` sums arrays of this layout in another order"

# A letter's code, or for the axes of an ellipsis a negative number, counted from their end.
Labels = Sequence[int]


def _labels(term: str, ndim: int | None, broadcast: int = 0) -> Labels:
    """Those of an operand with `ndim` axes, or of the result, with `broadcast` in its ellipsis."""
    if found := _TERM.fullmatch(term):
        before, dots, after = found.groups()
        spare = broadcast if ndim is None else ndim - len(before + after)
        if spare == 0 or (spare > 0 and dots):
            return [*map(ord, before), *range(-spare, 0), *map(ord, after)]
    raise NumpyForm(f"the subscripts {term!r} do not suit their array")


def _parse(subscripts: object, ndims: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand's axes, and of the result's."""
    if type(subscripts) is not str or re.search(r"[-.] +[.>]", subscripts):
        raise NumpyForm("np.einsum is compiled for subscripts in a string only")
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if given.count(",") + 1 != len(ndims):
        raise NumpyForm("np.einsum needs subscripts for each operand")
    terms = list(map(_labels, given.split(","), ndims))
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        return terms, sorted(label for label, count in counts.items() if label < 0 or count == 1)
    result = _labels(wanted, None, sum(label < 0 for label in counts))
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise NumpyForm(f"the subscripts {wanted!r} do not suit the operands")
    return terms, result


def _spread(b: Builder, view: View, term: Labels, labels: Labels) -> ArrayValue:
    """The operand with an axis for each label. A repeated label takes a diagonal."""
    lengths: dict[int, Expr] = {}
    for label, length in zip(term, view.shape, strict=True):
        elementwise.require_equal(b, lengths.setdefault(label, length), length)
    axes = [Axis(ZERO, labels.index(label)) for label in term]
    spread = views.rearranged(view, axes, [lengths.get(label, ONE) for label in labels])
    order = views.memory_order(view.ranks)
    if len(lengths) == len(term):
        views.insist_on_distinct_strides(b, view, _OTHER_ORDER)
        return spread
    if not views.is_dense(b, view, order):
        raise NumpyForm("np.einsum takes a diagonal of an array with gaps")
    assert isinstance(spread, View)
    slowest = {term[axis]: order.index(axis) for axis in reversed(order)}
    return replace(spread, ranks=tuple(map(slowest.get, labels)))


def _without_units(array: ArrayValue, units: Sequence[bool]) -> View:
    """NumPy gives an axis of length one no stride, and so no say in the order."""
    assert isinstance(array, View)
    ranks = (None if is_unit else rank for rank, is_unit in zip(array.ranks, units, strict=True))
    return replace(array, ranks=tuple(ranks))


@function(np.einsum)
def _einsum(b: Builder, subscripts: Value, *given: Value, optimize: Value = known(False)) -> Value:
    if not given or scalars.as_constant(b, optimize) is not False:
        raise NumpyForm("np.einsum is compiled without `optimize` only")
    operands = [arrays.in_memory(b, elementwise.as_array(b, each)) for each in given]
    terms, wanted = _parse(scalars.as_constant(b, subscripts), [each.ndim for each in operands])
    labels = [*wanted, *sorted({label for term in terms for label in term} - set(wanted))]
    spread = [_spread(b, *pair, labels) for pair in zip(operands, terms, strict=True)]
    if len(spread) == 1 and len(labels) == len(wanted):
        return spread[0]
    shape = elementwise.common_shape(b, spread)
    units = [views.expect(b, op("eq", n, 1), False) for n in shape]
    factors = [_without_units(elementwise.broadcast(b, each, shape), units) for each in spread]
    kind = NUMPY_KINDS[np.result_type(*(each.kind.dtype for each in factors)).type]
    order = views.memory_order(*(each.ranks for each in factors))
    summed = reductions.Axes(tuple(range(len(wanted), len(labels))), False)
    if kind.is_complex:
        b.refuse_if_exact("np.einsum of complex numbers")
    if kind.is_float and b.exact:
        moving = [axis for axis in order if not units[axis]]
        return _in_numpys_order(b, factors, kind, order, moving, len(wanted))
    products = views.lazy_array(
        b, kind, shape, views.ranks_of(order), lambda i: _product(b, factors, kind, i)
    )
    if not summed.reduced:
        return products
    return reductions.fold(b, products, summed, "or" if kind is ScalarType.BOOL else "add", kind)


def _product(b: Builder, factors: Sequence[View], kind: ScalarType, indices: Indices) -> Expr:
    numbers = [b.let(cast(views.element(b, each, indices), kind)) for each in factors]
    name = "and" if kind is ScalarType.BOOL else "mul"
    return reduce(lambda x, y: b.op(name, x, y), numbers)


def _in_numpys_order(
    b: Builder,
    factors: Sequence[View],
    kind: ScalarType,
    order: Sequence[int],
    moving: Sequence[int],
    kept: int,
) -> Value:
    """Adds to a zeroed result: each product, or if the innermost axis is summed, each run's sum.

    The result has the first `kept` axes. Those that are not `moving` have length one.
    """
    if not einsum_sums.is_as_known():
        b.refuse_if_exact("np.einsum")
    run = _innermost_run(b, factors, moving, kept)
    outer, shape = [axis for axis in moving if axis not in run], factors[0].shape
    if run:
        factors = [_along_one_axis(each, run) for each in factors]
        _require_whole_runs(b, factors, kind, outer, run[-1], kept)

    def term(indices: Indices) -> Expr:
        if run:
            return einsum_sums.total(b, factors, indices, run[-1])
        return _product(b, factors, kind, indices)

    zero = constant(kind, 0)
    if not kept:
        total = b.hidden_key("total", numpy_scalar(zero))

        def add_to_total(indices: Indices) -> None:
            so_far = scalars.as_scalar(b, b.env[total]).expr
            b.env[total] = numpy_scalar(b.op("add", so_far, term(indices)))

        arrays.each_index(b, shape, outer, add_to_total, [total])
        return b.env[total]
    result = arrays.allocate(b, kind, shape[:kept], [k for k in order if k < kept], name="einsum")
    if all(axis < kept for axis in outer):
        rest = [ZERO] * (len(shape) - kept)
        return arrays.fill(b, result, lambda i: b.op("add", term([*i, *rest]), zero))

    def add(indices: Indices) -> None:
        number, place = term(indices), indices[:kept]
        arrays.store(b, result, place, b.op("add", views.element(b, result, place), number))

    arrays.fill(b, result, lambda _: zero)
    arrays.each_index(b, shape, outer, add)
    return result


def _innermost_run(
    b: Builder, factors: Sequence[View], moving: Sequence[int], kept: int
) -> list[int]:
    """The summed axes that NumPy coalesces into its innermost loop."""
    shape, run = factors[0].shape, list[int]()
    strides = [list(map(b.assumptions.canonical, views.flattened(f).strides)) for f in factors]
    for axis in reversed(moving):
        if axis < kept:
            break
        if run:
            length = b.assumptions.canonical(shape[run[0]])
            follows = all_of(op("eq", s[axis], times(s[run[0]], length)) for s in strides)
            if not views.expect(b, follows, False):
                break
        run.insert(0, axis)
    return run


def _along_one_axis(view: View, run: Sequence[int]) -> View:
    """The view with the last axis of the run as long as all of it."""
    if len(run) == 1:
        return view
    shape = [ONE if axis in run else n for axis, n in enumerate(view.shape)]
    shape[run[-1]] = product(view.shape[axis] for axis in run)
    return views.view_of(replace(views.flattened(view), shape=tuple(shape)), view.ranks)


def _require_whole_runs(
    b: Builder, factors: Sequence[View], kind: ScalarType, outer: Labels, along: int, kept: int
) -> None:
    """Buffers may cut a run or join several, and make contiguous what was not."""
    flat = [views.flattened(each) for each in factors]
    for array in flat:
        for place in (cast(array.data, ScalarType.I64), *array.strides):
            b.replay_unless(op("eq", op("and", place, array.kind.size - 1), 0), _OTHER_ORDER)
    is_cast = any(each.kind is not kind for each in factors)
    if len(factors) <= 2 and len(outer) <= 2 and not is_cast:
        return  # NumPy has loops with no buffer for these
    is_contiguous = len(factors) > 2 or all(
        einsum_sums.is_contiguous(b, each, along) for each in factors
    )
    if is_cast or not is_contiguous or (outer and outer[-1] >= kept):
        b.refuse_if_exact("an `einsum` whose operands pass through buffers")
    views.insist(b, op("le", factors[0].shape[along], _BUFFER), _OTHER_ORDER)
