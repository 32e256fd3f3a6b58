"""Pairwise summation of floats, in exactly NumPy's order.

Along its innermost axis NumPy halves a run until it is short, and adds each short run in eight
interleaved totals. Along any other axis it adds whole rows, one after another.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from autopar.analysis.ir import Array, Expr, Var
from autopar.analysis.ir.algebra import (
    ONE,
    ZERO,
    all_of,
    cast,
    constant,
    integer,
    minus,
    op,
    plus,
    select,
    times,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Indices, LazyArray, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.values import Key, numpy_scalar
from autopar.analysis.lowering.numpy import external

_LANES, _LONGEST_RUN = 8, 128
# Halves are uneven by up to a lane's worth, so runs this long on average are all short enough.
_AVERAGE_RUN = _LONGEST_RUN - 2 * _LANES
_LONGEST_CALLED = 1 << 16
_BUFFER = 8192  # elements, unless `np.setbufsize` has been called
_OTHER_ORDER = "NumPy sums an array of this shape or layout in another order"

Term = Callable[[Expr], Expr]


@cache
def is_as_known() -> bool:
    """Whether the installed NumPy sums in this order, whatever the size of its buffers."""

    def model(run: list[float]) -> float:
        if len(run) > _LONGEST_RUN:
            half = len(run) // 2 & -_LANES
            return model(run[:half]) + model(run[half:])
        whole, lanes = len(run) & -_LANES, [-0.0] * _LANES
        for k in range(whole):
            lanes[k % _LANES] += run[k]
        while len(lanes) > 1:
            lanes = [x + y for x, y in zip(lanes[::2], lanes[1::2], strict=True)]
        for number in run[whole:]:
            lanes[0] += number
        return lanes[0]

    rows = np.tan(np.arange(6 * 541.0)).reshape(6, 541)
    with np.errstate():  # which restores the size
        np.setbufsize(16)
        found = [rows.sum(), *rows[:, ::2].sum(1), *rows[:, :7].sum(1), np.sum([-0.0])]
    runs = [rows.ravel(), *rows[:, ::2], *rows[:, :7], np.array([-0.0])]
    return [x.hex() for x in found] == [(0.0 + model(run.tolist())).hex() for run in runs]


@cache
def _are_buffers_as_known() -> bool:
    """Whether this NumPy sums a matrix with gaps in pieces of whole rows that fill its buffer."""
    numbers = np.tan(np.arange(40_000.0))
    with np.errstate():
        np.setbufsize(_BUFFER)
        for width in (37, 3001, 5000, 9999):
            gappy = numbers[: len(numbers) // (width + 1) * (width + 1)].reshape(-1, width + 1)[
                :, 1:
            ]
            step, found = max(_BUFFER // width, 1), 0.0
            for start in range(0, len(gappy), step):
                found += gappy[start : start + step].copy().sum()
            if found != gappy.sum():
                return False
        block = numbers[:8000].reshape(20, 20, 20)[::-2, 1:, :17]
        return bool(block.sum() == block.copy().sum())


def is_orderly(array: ArrayValue) -> bool:
    """Whether it has floats or complex numbers, and strides whose order is known."""
    is_plain = not (isinstance(array, LazyArray) and array.is_part)
    pairs = zip(array.ranks, array.shape, strict=True)
    is_broadcast = any(rank is None and n != ONE for rank, n in pairs)
    return array.kind.is_inexact and is_plain and not is_broadcast and is_as_known()


def total_with_gaps(b: Builder, view: View) -> Expr | None:
    """The sum of all of an array that NumPy copies to a buffer, as many rows at a time as fit."""
    if not _are_buffers_as_known():
        return None
    is_usual = np.getbufsize() == _BUFFER
    b.inputs.guard(f"({b.inputs.constant(np.getbufsize)}() == {_BUFFER}) is {is_usual}")
    if not is_usual:
        return None
    order, size = views.memory_order(view.ranks), arrays.size_of(view)
    _insist_on_layout(b, view, order[-1])
    views.insist_on_distinct_strides(b, view, _OTHER_ORDER)
    is_small = op("le", size, _BUFFER)
    if view.ndim > 2 and b.assumptions.decide(is_small) is False:
        return None
    if view.ndim > 2 or b.assumptions.decide(is_small):
        views.insist(b, is_small, _OTHER_ORDER)
        return _total_of_a_copy(b, view)
    rows = views.transposed(view, order)
    assert isinstance(rows, View)
    (height, width), (down, across) = rows.shape, views.flattened(rows).strides
    has_gaps = op("and", op("lt", 1, width), op("ne", down, times(across, width)))
    fitting = select(has_gaps, op("floordiv", _BUFFER, op("max", width, 1)), height)
    step = b.read(op("max", fitting, 1))
    pieces = arrays.allocate(b, view.kind, [b.op("floordiv", plus(height, step, -1), step)])

    def piece(indices: Indices) -> Expr:
        start = b.read(times(indices[0], step))
        count = b.read(op("max", op("min", step, minus(height, start)), 0))
        part = views.rearranged(rows, [Axis(start, 0), Axis(ZERO, 1)], (count, width))
        return _total_of_a_copy(b, part)

    arrays.fill(b, pieces, piece)
    zero = constant(view.kind, 0)
    return _one_by_one(b, zero, ZERO, pieces.shape[0], lambda k: views.element(b, pieces, [k]))


def _total_of_a_copy(b: Builder, array: ArrayValue) -> Expr:
    line = as_a_line(arrays.copy(b, array, name="buffer"))
    return total(b, array.kind, line.shape[0], lambda k: views.element(b, line, [k]))


def prepared(b: Builder, array: ArrayValue, reduced: Sequence[int]) -> ArrayValue | None:
    """The array, once it is sure to be summed as this module or row by row. Else None.

    Where all of several axes are reduced, the result is a vector.
    """
    if not is_orderly(array):
        return None
    order = views.memory_order(array.ranks)
    if len(reduced) > 1:
        view = arrays.in_memory(b, array)
        if len(reduced) < array.ndim or not views.is_dense(b, view, order):
            return None
        array, order, reduced = as_a_line(view), (0,), (0,)
    if order[-1] not in reduced:
        # NumPy drops an axis of length one, which would make another the innermost.
        views.insist(b, op("lt", 1, array.shape[order[-1]]), _OTHER_ORDER)
    if isinstance(array, View):
        _insist_on_layout(b, array, order[-1])
    return array


def as_a_line(view: View) -> View:
    """The elements of a dense array, in the order of their addresses."""
    flat, size = views.flattened(view), integer(view.kind.size)
    line = Array(flat.name, flat.kind, flat.owner, flat.data, (arrays.size_of(view),), (size,))
    return views.view_of(line, (0,))


def _insist_on_layout(b: Builder, view: View, innermost: int) -> None:
    array = views.flattened(view)
    # Unaligned elements would pass through a buffer, in pieces.
    # An allocation is aligned, and a test of its address would keep it from being contracted.
    is_allocated = array.owner in b.inputs.allocated and isinstance(view.base.data, Var)
    addresses = () if is_allocated else (cast(array.data, ScalarType.I64),)
    for place in (*addresses, *array.strides):
        b.replay_unless(op("eq", op("and", place, array.kind.size - 1), 0), _OTHER_ORDER)
    step = op("abs", array.strides[innermost])
    is_least = all_of(
        op("or", op("le", length, 1), op("lt", step, op("abs", stride)))
        for axis, (length, stride) in enumerate(zip(array.shape, array.strides, strict=True))
        if axis != innermost
    )
    views.insist(b, op("or", op("le", array.shape[innermost], 1), is_least), _OTHER_ORDER)


def is_tiny(b: Builder, count: Expr) -> bool:
    """Whether one plain loop will do. Otherwise `total` asks for a term in many places."""
    return bool(b.assumptions.decide(op("lt", count, _LANES)))


def is_best_called(b: Builder, kind: ScalarType, count: Expr) -> bool:
    """Whether NumPy's own loop should sum a run: it is as fast, and leaves six loops uncompiled.

    A short run is quicker in line, and a very long one is worth threads.
    """
    is_short, is_long = op("le", count, _LONGEST_RUN), op("lt", _LONGEST_CALLED, count)
    decide = b.assumptions.decide
    return external.can_sum(b, kind) and not decide(is_short) and not decide(is_long)


def total(b: Builder, kind: ScalarType, count: Expr, term: Term) -> Expr:
    """The sum of one run of NumPy's innermost axis."""
    if is_tiny(b, count):
        found = _one_by_one(b, constant(kind, -0.0), ZERO, count, term)
    elif b.assumptions.decide(op("le", count, _LONGEST_RUN)):
        found = _short_run(b, kind, ZERO, count, term)
    else:
        found = _long_run(b, kind, count, term)
    return b.op("add", 0.0, found)


def _repeat(b: Builder, count: Expr, step: Callable[[Expr], object], *carried: Key) -> None:
    arrays.each_index(b, [count], [0], lambda indices: step(indices[0]), carried)


def _value(b: Builder, key: Key) -> Expr:
    return scalars.as_scalar(b, b.env[key]).expr


def _one_by_one(b: Builder, first: Expr, start: Expr, count: Expr, term: Term) -> Expr:
    key = b.hidden_key("total", numpy_scalar(first))

    def add(k: Expr) -> None:
        b.env[key] = numpy_scalar(b.op("add", _value(b, key), term(plus(start, k))))

    _repeat(b, count, add, key)
    return _value(b, key)


def _short_run(b: Builder, kind: ScalarType, start: Expr, count: Expr, term: Term) -> Expr:
    # Adding -0.0 changes nothing, so it stands for whatever is absent.
    keys = [b.hidden_key("lane", numpy_scalar(constant(kind, -0.0))) for _ in range(_LANES)]
    groups = b.op("shr", count, 3)

    def add(group: Expr) -> None:
        terms = [term(plus(start, times(group, _LANES), lane)) for lane in range(_LANES)]
        for key, number in zip(keys, terms, strict=True):
            b.env[key] = numpy_scalar(b.op("add", _value(b, key), number))

    _repeat(b, groups, add, *keys)
    lanes = [_value(b, key) for key in keys]
    while len(lanes) > 1:
        lanes = [b.op("add", x, y) for x, y in zip(lanes[::2], lanes[1::2], strict=True)]
    done = times(groups, _LANES)
    return _one_by_one(b, lanes[0], plus(start, done), minus(count, done), term)


def _long_run(b: Builder, kind: ScalarType, count: Expr, term: Term) -> Expr:
    """Each leaf of a full tree finds its own run, so that threads can share the leaves."""
    depth = b.read(op("bit_length", op("floordiv", op("max", minus(count, 1), 0), _AVERAGE_RUN)))
    leaves = b.op("shl", 1, depth)
    sums = arrays.allocate(b, kind, [leaves], name="sums")

    def leaf(indices: Indices) -> Expr:
        start, length = (b.hidden_key("run", numpy_scalar(x)) for x in (ZERO, count))

        def descend(level: Expr) -> None:
            goes_right = op(
                "ne", op("and", op("shr", indices[0], minus(depth, plus(level, 1))), 1), 0
            )
            first, n = _value(b, start), _value(b, length)
            left = b.read(select(op("le", n, _LONGEST_RUN), n, op("and", op("shr", n, 1), -_LANES)))
            b.env[start] = numpy_scalar(b.let(select(goes_right, op("add", first, left), first)))
            b.env[length] = numpy_scalar(b.let(select(goes_right, op("sub", n, left), left)))

        _repeat(b, depth, descend, start, length)
        return _short_run(
            b, kind, _value(b, start), b.op("min", _value(b, length), _LONGEST_RUN), term
        )

    def join(level: Expr) -> None:
        def pair(k: Expr) -> None:
            halves = (views.element(b, sums, [plus(times(k, 2), side)]) for side in range(2))
            arrays.store(b, sums, [k], b.op("add", *halves))

        _repeat(b, b.read(op("shr", leaves, plus(level, 1))), pair)

    arrays.fill(b, sums, leaf)
    _repeat(b, depth, join)
    return views.element(b, sums, [ZERO])
