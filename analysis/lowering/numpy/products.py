"""Lowering of `dot` and `@`: as calls of NumPy's own loop, or as plain loops where bits allow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from autopar.analysis.host import loop_self_check
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    any_of,
    dense_strides,
    is_finite,
    negate,
    op,
    product,
    select,
)
from autopar.analysis.ir.types import NUMPY_KINDS, ScalarType
from autopar.analysis.lowering.core import arrays, control, fp_checks, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.values import Scalar, Value, numpy_scalar
from autopar.analysis.lowering.numpy import elementwise, external, reductions
from autopar.analysis.lowering.numpy.external import Operand
from autopar.analysis.lowering.numpy.reductions import Axes

# Up to this side, plain loops multiply two matrices in about the time that a call of BLAS takes.
_SMALL_MATRIX = 12
# The most multiplications that OpenBLAS leaves to one thread.
_ALONE_IN_VECTORS, _ALONE_IN_MATRICES = 10_000, 1 << 18
_ONE_TERM = "np.dot has its own way with a product of one term"


def matmul(b: Builder, x1: Value, x2: Value, /) -> Value:
    left, right = elementwise.as_array(b, x1), elementwise.as_array(b, x2)
    if inlined := _as_loops(b, left, right):
        return inlined
    kind = _common_kind(left, right)
    return _called(b, *(operand_of(b, each, kind, is_gufunc=True) for each in (left, right)))


def dot(b: Builder, a: Value, other: Value, /) -> Value:
    left, right = elementwise.as_array(b, a), elementwise.as_array(b, other)
    if inlined := _as_loops(b, left, right):
        return inlined
    kind = _common_kind(left, right)
    first, second = (operand_of(b, each, kind, is_gufunc=False) for each in (left, right))
    if max(left.ndim, right.ndim) > 2:
        return _each_with_each(b, first, second)
    if not (b.exact and kind.is_inexact):
        return _called(b, first, second)
    # With the copies that it makes, `np.dot` gives BLAS what `np.matmul` would.
    symbol = external.symbol_for(b, np.matmul, [kind] * 3)
    external.require_known(loop_self_check.is_dot_as_known(symbol, kind.dtype), "`dot`")
    first, second = _as_blas_takes_it(b, first), _as_blas_takes_it(b, second)
    return _minding_one_term(b, first, second, _called(b, first, second))


def vecdot(b: Builder, x1: Value, x2: Value, /) -> Value:
    left, right = elementwise.as_array(b, x1), elementwise.as_array(b, x2)
    kind = _common_kind(left, right)
    elementwise.require_equal(b, left.shape[-1], right.shape[-1])
    given = stacked(b, [(operand_of(b, each, kind, is_gufunc=True), 1) for each in (left, right)])
    *outer, length = given[0].shape
    result = arrays.allocate(b, kind, outer, name="product") if outer else None
    numbers = external.on_arrays(
        b,
        np.vecdot,
        [*(Operand(each, "n") for each in given), Operand(result or kind)],
        partial(fp_checks.watch_status, b),
        extents=[length],
        is_alone=op("le", length, _ALONE_IN_VECTORS),
    )
    return result or numpy_scalar(numbers[0])


def _common_kind(left: ArrayValue, right: ArrayValue) -> ScalarType:
    return NUMPY_KINDS[np.result_type(left.kind.dtype, right.kind.dtype).type]


def operand_of(b: Builder, array: ArrayValue, kind: ScalarType, *, is_gufunc: bool) -> View:
    """In memory and of the kind. A gufunc casts to C order, and `np.dot` keeps the order."""
    if array.kind is kind:
        return external.as_numpy_has_it(b, array)
    order = range(array.ndim) if is_gufunc else views.kept_order(b, array)
    return arrays.copy(b, elementwise.as_array(b, elementwise.converted(b, array, kind)), order)


def _as_loops(b: Builder, left: ArrayValue, right: ArrayValue) -> Value | None:
    """Vectors and small matrices, where the order of the sum is free. Such loops can be fused."""
    if (b.exact and _common_kind(left, right).is_inexact) or max(left.ndim, right.ndim) > 2:
        return None
    lengths = (*left.shape, *right.shape[1:])
    is_small = all_of(op("le", n, _SMALL_MATRIX) for n in lengths)
    if left.ndim == right.ndim == 2 and not b.assumptions.decide(is_small):
        return None
    elementwise.require_equal(b, left.shape[-1], right.shape[0])
    summed = left.ndim - 1
    if left.ndim == right.ndim == 2:
        summed, shape = 2, (left.shape[0], right.shape[1], left.shape[1])
        left, right = (
            views.rearranged(arrays.in_memory(b, matrix), [Axis(ZERO, k) for k in axes], shape)
            for matrix, axes in ((left, (0, 2)), (right, (2, 1)))
        )
    elif right.ndim == 2:
        left = views.rearranged(left, [Axis(ZERO, 0)], (left.shape[0], ONE))
    terms = elementwise.as_array(b, elementwise.apply(b, np.multiply, [left, right]))
    terms = arrays.as_copy(b, terms, range(3)) if summed == 2 else terms
    name = "or" if terms.kind is ScalarType.BOOL else "add"
    return reductions.fold(b, terms, Axes((summed,), False), name, terms.kind)


def _placed(view: View, places: Sequence[int], shape: Sequence[Expr]) -> View:
    """The view with its axes at these places in a larger shape."""
    placed = views.rearranged(view, [Axis(ZERO, place) for place in places], shape)
    assert isinstance(placed, View)
    return placed


def stacked(b: Builder, given: Sequence[tuple[View, int]]) -> list[View]:
    """Broadcasts the axes that lie before the last few of each view, as a gufunc does."""
    stacks = [
        views.rearranged(
            v, [Axis(ZERO, k if k < v.ndim - n else None) for k in range(v.ndim)], v.shape[:-n]
        )
        for v, n in given
    ]
    outer = elementwise.common_shape(b, stacks)
    if not all(map(views.is_in_c_order, stacks)):
        raise NumpyForm("a stack of matrices is compiled only with its outer axes in C order")
    spread = [elementwise.broadcast(b, v, (*outer, *v.shape[-n:])) for v, n in given]
    return [arrays.in_memory(b, each) for each in spread]


def _called(b: Builder, left: View, right: View) -> Scalar | View:
    has_rows, has_columns, kind = left.ndim > 1, right.ndim > 1, left.kind
    left = left if has_rows else _placed(left, [1], (ONE, *left.shape))
    right = right if has_columns else _placed(right, [0], (*right.shape, ONE))
    elementwise.require_equal(b, left.shape[-1], right.shape[-2])
    left, right = stacked(b, [(left, 2), (right, 2)])
    shape = (*left.shape[:-1], right.shape[-1])
    present = [*[True] * (len(shape) - 2), has_rows, has_columns]
    kept = [axis for axis, is_there in enumerate(present) if is_there]
    result = arrays.allocate(b, kind, [shape[k] for k in kept], name="product") if kept else None
    extents = (*left.shape[-2:], right.shape[-1])
    most = _ALONE_IN_MATRICES if has_rows or has_columns else _ALONE_IN_VECTORS
    output = Operand(_placed(result, kept, shape) if result else kind, "mp")
    numbers = external.on_arrays(
        b,
        np.matmul,
        [Operand(left, "mn"), Operand(right, "np"), output],
        partial(fp_checks.watch_status, b),
        extents=extents,
        is_alone=op("le", product(extents), most) if kind.is_inexact else TRUE,
    )
    return result or numpy_scalar(numbers[0])


def _each_with_each(b: Builder, left: View, right: View) -> View:
    """`np.dot` of more than two axes, which NumPy makes of products of vectors."""
    along, count = max(right.ndim - 2, 0), left.ndim - 1
    elementwise.require_equal(b, left.shape[-1], right.shape[along])
    shape = (*left.shape[:-1], *right.shape[:along], *right.shape[along + 1 :])

    def line(view: View, indices: Indices, axis: int) -> View:
        axes = [*map(Axis, indices)]
        found = views.rearranged(view, [*axes[:axis], Axis(ZERO, 0), *axes[axis:]], left.shape[-1:])
        assert isinstance(found, View)
        return found

    def element(indices: Indices) -> Expr:
        total = _called(b, line(left, indices[:count], count), line(right, indices[count:], along))
        assert isinstance(total, Scalar)
        return total.expr

    return arrays.fill(b, arrays.allocate(b, left.kind, shape, name="product"), element)


def _as_blas_takes_it(b: Builder, view: View) -> View:
    """`np.dot` copies an array that does not step forward, and a matrix that has gaps."""
    canonical, size = b.assumptions.canonical, view.kind.size
    shape, strides = view.shape, [canonical(s) for s in views.flattened(view).strides]
    orders = range(view.ndim), range(view.ndim)[::-1]
    if any(views.is_dense(b, view, order) for order in orders):
        return view
    is_kept = all_of(
        all_of(
            [
                op("le", 0, s),
                op("eq", op("and", s, size - 1), 0),
                op("or", op("ne", s, 0), op("le", n, 1)),
            ]
        )
        for n, s in zip(shape, strides, strict=True)
    )
    if view.ndim == 2:
        dense = (zip(strides, dense_strides(view.kind, shape, o), strict=True) for o in orders)
        fits = [all_of(op("eq", *pair) for pair in pairs) for pairs in dense]
        is_kept = op("and", is_kept, any_of([*fits, *(op("le", n, 1) for n in shape)]))
    is_kept = {True: TRUE, False: FALSE, None: is_kept}[b.assumptions.decide(is_kept)]
    chosen = control.branch(
        b, is_kept, lambda: _same(view), lambda: arrays.copy(b, view, orders[0])
    )
    assert isinstance(chosen, View)
    return chosen


def _same(view: View) -> View:
    """With its axes ranked in C order, so that it can share a variable with such a copy."""
    return views.view_of(views.flattened(view), views.ranks_of(range(view.ndim)), FALSE)


def _minding_one_term(b: Builder, left: View, right: View, result: Scalar | View) -> Value:
    """There `np.dot` only multiplies, which shows in signed zeros and in infinities."""
    is_single = op("eq", b.assumptions.canonical(left.shape[-1]), 1)
    if b.assumptions.sample(is_single) == 0:
        b.assumptions.assume(negate(is_single))
        return result
    if left.kind.is_complex:
        b.replay_unless(negate(is_single), _ONE_TERM)
        return result

    def element(indices: Indices) -> Expr:
        rows, columns = indices[: left.ndim - 1], indices[left.ndim - 1 :]
        x, y = views.element(b, left, (*rows, ZERO)), views.element(b, right, (ZERO, *columns))
        term = b.op("mul", x, y)
        if isinstance(result, Scalar):
            return term
        is_plain = any_of([op("ne", term, 0), op("eq", x, 0), op("eq", y, 0)])
        b.replay_unless(op("and", is_finite(term), is_plain), _ONE_TERM)
        is_lone = op("eq", product(result.shape), 1)
        return b.let(select(is_lone, term, views.element(b, result, indices)))

    if isinstance(result, Scalar):
        return control.branch(b, is_single, lambda: numpy_scalar(element(())), lambda: result)

    def mend() -> None:
        arrays.fill(b, result, element)

    control.branch(b, is_single, mend, lambda: None)
    return result
