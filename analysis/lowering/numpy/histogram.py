"""Lowering of `np.histogram`, as an array reduction that threads can share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ZERO, all_of, cast, minus, op, plus, select
from autopar.analysis.ir.types import SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, control, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import function
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    Scalar,
    TupleValue,
    Value,
    known,
    python_float,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise, reductions
from autopar.analysis.lowering.numpy.reshaping import modest
from autopar.analysis.lowering.numpy.searching import count_before, require_sorted

# Below this, integers and their differences are the same as floats.
_WHOLE = 2.0**52
# Gives the bin of a number that lies between the first edge and the last.
_Finder = Callable[[Expr], Expr]


def _is_double_enough(kind: ScalarType) -> bool:
    return kind is ScalarType.F64 or (kind.is_integer and ScalarType.I64.holds(kind))


@function(np.histogram)
def _histogram(
    b: Builder,
    a: Value,
    bins: Value = known(10),
    range: Value = NONE,
    *,
    weights: Value = NONE,
) -> Value:
    data = arrays.in_memory(b, elementwise.as_array(b, a))
    amounts = None if weights is NONE else elementwise.as_array(b, weights)
    if not _is_double_enough(data.kind):
        raise NumpyForm(f"np.histogram of {data.describe()} is not compiled")
    if amounts:
        if (
            amounts.kind is not ScalarType.F64
            or amounts.ndim != data.ndim
            or not isinstance(bins, Scalar)
        ):
            raise NumpyForm("np.histogram is compiled for float64 weights in equal bins only")
        b.refuse_if_exact("the sums of np.histogram")
        for length, other in zip(data.shape, amounts.shape, strict=True):
            elementwise.require_equal(b, length, other)
    if isinstance(bins, Scalar):
        edges, find = _equal_bins(b, data, modest(b, bins, 1), range)
    else:
        edges, find = _given_bins(b, bins)
    count, kind = minus(edges.shape[0], 1), ScalarType.F64 if amounts else ScalarType.I64
    first, last = (_double(b, edges, [end]) for end in (ZERO, count))
    if ScalarType.I64 in (data.kind, edges.kind):
        _require_whole(b, first, last)
    counts = arrays.allocate(b, kind, [count], zeroed=True, name="counts")

    def visit(indices: Indices) -> None:
        number = _double(b, data, indices)

        def add() -> None:
            amount = views.element(b, amounts, indices) if amounts else 1
            place = [find(number)]
            arrays.store(b, counts, place, b.op("add", views.element(b, counts, place), amount))

        is_inside = op("and", op("le", first, number), op("le", number, last))
        control.branch(b, is_inside, add, lambda: None)

    arrays.each_index(b, data.shape, views.memory_order(data.ranks), visit)
    return TupleValue((counts, edges))


def _double(b: Builder, array: ArrayValue, indices: Indices) -> Expr:
    return b.let(cast(views.element(b, array, indices), ScalarType.F64))


def _require_whole(b: Builder, *ends: Expr) -> None:
    is_modest = all_of(op("lt", op("abs", end), _WHOLE) for end in ends)
    b.replay_unless(is_modest, "the range of a histogram is extreme")


def _ends(b: Builder, data: View, given: Value) -> list[Expr]:
    if given is NONE:
        views.insist(b, op("lt", 0, arrays.size_of(data)), "a histogram has no data")
        axes = reductions.Axes(tuple(range(data.ndim)), False)
        ends = [reductions.fold(b, data, axes, name, data.kind) for name in ("min", "max")]
        return [scalars.as_float(b, end) for end in ends]
    pair = given.items if isinstance(given, TupleValue) else ()
    types = [option for end in pair for option in scalars.as_scalar(b, end).types]
    if len(pair) != 2 or not all(
        SCALAR_KINDS[t] in (ScalarType.F64, ScalarType.I64) for t in types
    ):
        raise NumpyForm(f"the range of a histogram is {given.describe()}")
    return [scalars.as_float(b, end) for end in pair]


def _equal_bins(b: Builder, data: View, count: Expr, given: Value) -> tuple[View, _Finder]:
    low, high = _ends(b, data, given)
    _require_whole(b, low, high)
    is_a_point = op("eq", low, high)
    first = b.let(select(is_a_point, op("sub", low, 0.5), low))
    last = b.let(select(is_a_point, op("add", high, 0.5), high))
    bounds = [python_float(first), python_float(last), python_int(plus(count, 1))]
    edges = arrays.in_memory(b, elementwise.as_array(b, b.call(Constant(np.linspace), bounds, {})))
    require_sorted(b, edges, lambda x, y: op("lt", x, y))
    width, top = b.op("sub", last, first), minus(count, 1)

    def find(number: Expr) -> Expr:
        """Finds a bin as NumPy does: a guess, which rounding may have put one bin off."""
        share = b.op("div", b.op("sub", number, first), width)
        guess = b.read(cast(b.op("mul", share, cast(count, ScalarType.F64)), ScalarType.I64))
        place = b.read(op("max", op("min", guess, top), 0))
        is_below = op("lt", number, views.element(b, edges, [place]))
        place = b.read(op("max", minus(place, cast(is_below, ScalarType.I64)), 0))
        is_above = op("le", views.element(b, edges, [plus(place, 1)]), number)
        return b.read(op("min", plus(place, cast(is_above, ScalarType.I64)), top))

    return edges, find


def _given_bins(b: Builder, bins: Value) -> tuple[View, _Finder]:
    edges = arrays.in_memory(b, elementwise.as_array(b, bins))
    if edges.ndim > 1 or not _is_double_enough(edges.kind):
        raise NumpyForm(f"the edges of a histogram are {edges.describe()}")
    views.insist(b, op("lt", 1, edges.shape[0]), "a histogram has no bin")
    require_sorted(b, edges, lambda x, y: op("le", x, y))

    def find(number: Expr) -> Expr:
        passed = count_before(b, edges, lambda edge: op("le", cast(edge, ScalarType.F64), number))
        return b.read(op("max", minus(op("min", passed, minus(edges.shape[0], 1)), 1), 0))

    return edges, find
