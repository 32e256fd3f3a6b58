"""Strided views and lazy arrays: reading their elements, and rearranging their axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise

from autopar.analysis.ir import Array, Expr, Load
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    any_of,
    byte_offset,
    dense_strides,
    negate,
    op,
    plus,
    times,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Indices, LazyArray, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.signals import Retry

Ranks = tuple[int | None, ...]


def view_of(array: Array, ranks: Ranks, whole: Expr = TRUE) -> View:
    axes = tuple(Axis(ZERO, axis) for axis in range(len(array.shape)))
    return View(array, axes, array.shape, ranks, whole)


def locate(axes: Sequence[Axis], indices: Indices) -> tuple[Expr, ...]:
    return tuple(
        axis.offset
        if axis.source is None
        else plus(axis.offset, times(axis.step, indices[axis.source]))
        for axis in axes
    )


def element(b: Builder, array: ArrayValue, indices: Indices) -> Expr:
    if isinstance(array, View):
        return b.read(Load(array.base, locate(array.axes, indices)), array.base.name)
    assert isinstance(array, LazyArray)
    if array.epoch != b.epoch:
        b.inference.eager = True
        raise Retry
    return array.at(indices)


def lazy_array(
    b: Builder, kind: ScalarType, shape: Sequence[Expr], ranks: Ranks, at: Callable[[Indices], Expr]
) -> LazyArray:
    return LazyArray(kind, tuple(shape), ranks, at, b.epoch)


def rearranged(array: ArrayValue, axes: Sequence[Axis], shape: Sequence[Expr]) -> ArrayValue:
    """The array seen through new indices. `axes` gives each old index in terms of the new."""
    rank_of = {axis.source: rank for axis, rank in zip(axes, array.ranks, strict=True)}
    ranks = tuple(rank_of.get(new) for new in range(len(shape)))
    if isinstance(array, LazyArray):
        at = array.at
        is_part = array.is_part or any(
            axis != Axis(ZERO, axis.source) or axis.source is None or shape[axis.source] != length
            for axis, length in zip(axes, array.shape, strict=True)
        )
        return LazyArray(
            array.kind,
            tuple(shape),
            ranks,
            lambda i: at(locate(axes, i)),
            array.epoch,
            is_part,
            is_view=True,
            may_be_reversed=array.may_be_reversed or any(op("lt", 0, a.step) != TRUE for a in axes),
        )
    assert isinstance(array, View)

    def through(inner: Axis) -> Axis:
        if inner.source is None:
            return inner
        outer = axes[inner.source]
        offset = plus(inner.offset, times(inner.step, outer.offset))
        if outer.source is None:
            return Axis(offset)
        return Axis(offset, outer.source, times(inner.step, outer.step))

    return View(array.base, tuple(map(through, array.axes)), tuple(shape), ranks, FALSE)


def transposed(array: ArrayValue, order: Sequence[int]) -> ArrayValue:
    axes = [Axis(ZERO, list(order).index(old)) for old in range(array.ndim)]
    return rearranged(array, axes, [array.shape[old] for old in order])


def flattened(view: View) -> Array:
    """The view as an array in its own right, with its offset and strides worked out."""
    base = view.base
    strides: list[Expr] = [ZERO] * view.ndim
    for axis, stride in zip(view.axes, base.strides, strict=True):
        if axis.source is not None:
            strides[axis.source] = plus(strides[axis.source], times(axis.step, stride))
    data = op("offset", base.data, byte_offset(base, [axis.offset for axis in view.axes]))
    return Array(base.name, base.kind, base.owner, data, view.shape, tuple(strides))


@lru_cache(maxsize=256)
def memory_order(*operands: Ranks) -> tuple[int, ...]:
    """The axes from slowest to fastest, as NumPy orders them for the result of these operands.

    An axis moves inward only if no operand objects, so that C order wins any dispute.
    """
    order = list(reversed(range(len(operands[0]))))
    for position in range(1, len(order)):
        axis, target = order[position], position
        for earlier in reversed(range(position)):
            pairs = [(ranks[axis], ranks[order[earlier]]) for ranks in operands]
            votes = [
                mine > other for mine, other in pairs if mine is not None and other is not None
            ]
            if votes and not all(votes):
                break
            if votes:
                target = earlier
        order.insert(target, order.pop(position))
    return tuple(reversed(order))


def ranks_of(order: Sequence[int]) -> Ranks:
    return tuple(list(order).index(axis) for axis in range(len(order)))


def is_dense(b: Builder, view: View, order: Sequence[int]) -> bool:
    """Whether the view is surely contiguous, with its axes in this order."""
    expected = dense_strides(view.kind, view.shape, order)
    canonical = b.assumptions.canonical
    return list(map(canonical, flattened(view).strides)) == list(map(canonical, expected))


def expect(b: Builder, condition: Expr, likely: bool) -> bool:
    """The truth of a condition on the inputs. Any other is taken to be as is likely, and tested."""
    truth = b.assumptions.decide(condition)
    if truth is None:
        b.replay_unless(condition if likely else negate(condition), "an array has an unusual shape")
    return likely if truth is None else truth


def insist(b: Builder, condition: Expr, reason: str) -> None:
    """Replays unless the condition holds. One on the inputs becomes a guard, and costs no undo."""
    if b.assumptions.sample(condition):
        b.assumptions.assume(condition)
    else:
        b.replay_unless(condition, reason)


def insist_on_distinct_strides(b: Builder, view: View, reason: str) -> None:
    """Of two axes with equal strides, their ranks do not tell which NumPy takes first."""
    order, strides = memory_order(view.ranks), flattened(view).strides
    moving = [] if is_dense(b, view, order) else [k for k in order if view.ranks[k] is not None]
    for slow, fast in pairwise(moving):
        is_moot = op("le", op("min", view.shape[slow], view.shape[fast]), 1)
        is_less = op("lt", op("abs", strides[fast]), op("abs", strides[slow]))
        insist(b, op("or", is_moot, is_less), reason)


def is_contiguous(b: Builder, view: View, order: Sequence[int]) -> bool:
    """NumPy's flag, which overlooks axes of length one and holds for every empty array."""
    if is_dense(b, view, order):
        return True
    strides = zip(flattened(view).strides, dense_strides(view.kind, view.shape, order), strict=True)
    fit = all_of(
        op("or", op("eq", n, 1), op("eq", *pair))
        for n, pair in zip(view.shape, strides, strict=True)
    )
    return expect(b, any_of([fit, *(op("eq", n, 0) for n in view.shape)]), False)


def is_in_c_order(array: ArrayValue) -> bool:
    """Whether strides never grow from one axis to the next, though there may be gaps."""
    ranks = [rank for rank, n in zip(array.ranks, array.shape, strict=True) if n != ONE]
    moving = [rank for rank in ranks if rank is not None]
    return ranks[: len(moving)] == sorted(moving)


def kept_order(b: Builder, array: ArrayValue) -> Sequence[int]:
    """The order of the axes in a copy made with `order="K"`."""
    if None in array.ranks and array.ndim > 1 and isinstance(array, View):
        pairs = zip(array.shape, array.ranks, strict=True)
        unstretched = all_of(op("le", n, 1) for n, rank in pairs if rank is None)
        insist(b, unstretched, "NumPy orders the axes of a broadcast array its own way")
    moving = {k: rank for k, rank in enumerate(array.ranks) if rank is not None}
    by_stride = iter(sorted(moving, key=moving.__getitem__))
    return [next(by_stride) if k in moving else k for k in range(array.ndim)]


def c_unless_fortran(b: Builder, view: View) -> Sequence[int]:
    """The order of the axes in a copy made with `order="A"`."""
    order = range(view.ndim)
    if is_in_c_order(view) or not is_contiguous(b, view, order[::-1]):
        return order
    return order if is_contiguous(b, view, order) else order[::-1]
