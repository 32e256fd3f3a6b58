"""Lowering of NumPy's concatenation, stacking, repetition, shifts and padding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Array, Expr, Var
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
    ZERO,
    all_of,
    cast,
    dense_strides,
    minus,
    negate,
    op,
    plus,
    product,
    select,
    times,
)
from autopar.analysis.ir.types import NUMPY_KINDS, SCALAR_KINDS, ScalarType
from autopar.analysis.lowering.containers import frozen_lists
from autopar.analysis.lowering.core import arrays, lists, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Indices, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import function, method, takes_sequences
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    IteratorValue,
    Scalar,
    TupleValue,
    Value,
    known,
    numpy_scalar,
)
from autopar.analysis.lowering.numpy import elementwise
from autopar.analysis.lowering.numpy.reshaping import (
    axis_of,
    in_a_row,
    items_of,
    modest,
    reshaped,
    with_new_axes,
)

_MAX_DIFFERENCES = 4
_PADDINGS = ("constant", "edge", "wrap", "reflect", "symmetric")


@dataclass(frozen=True)
class StackedRows(Value):
    """A list comprehension of equally shaped arrays, laid end to end in `stack`."""

    stack: View

    def describe(self) -> str:
        return "a list of arrays"


@dataclass(frozen=True)
class _EndToEnd(Value):
    """A list comprehension of vectors that may differ in length, kept only as its elements."""

    elements: View

    def describe(self) -> str:
        return "a list of arrays that may differ in length"


def comprehension(b: Builder, stream: IteratorValue) -> Value:
    """A list comprehension that goes straight to a function that makes an array of it."""
    horizon, epoch = ir.next_serial(), b.epoch
    numbers, elements = lists.new(b, "collected"), Var("rows", ScalarType.POINTER)
    b.emit(ir.Allocate(elements, Var("unused", ScalarType.POINTER), ZERO, False, b.span))
    forms: set[tuple[ScalarType, tuple[Expr, ...]] | None] = set()
    seen: list[Value] = []

    def visit(item: Value) -> None:
        seen.append(item)
        if not isinstance(item, ArrayValue):
            forms.add(None)
            lists.append(b, numbers, item)
            return
        forms.add((item.kind, tuple(map(b.assumptions.canonical, item.shape))))
        arrays.each_index(
            b,
            item.shape,
            range(item.ndim),
            lambda indices: b.emit(ir.Append(elements, (views.element(b, item, indices),), b.span)),
        )

    stream.run(visit, ())
    form = next(filter(None, forms), None)
    if form is None:
        return numbers
    kind, shape = form
    is_ragged = any(n.key[0] >= horizon for n in shape)
    if len(forms) > 1 or (is_ragged and len(shape) > 1):
        raise NumpyForm("the arrays in a list may differ in shape or dtype")
    if b.epoch != epoch and any(isinstance(item, View) for item in seen):
        raise NumpyForm("an array may change after it has been put in a list")
    data, total = (
        b.read(ir.ListField(elements, field), "rows")
        for field in (ScalarType.POINTER, ScalarType.I64)
    )
    b.replay_unless(op("lt", 0, total), "an empty list becomes an array")
    shape = (total,) if is_ragged else (b.op("floordiv", total, product(shape)), *shape)
    order = range(len(shape))
    stack = Array("rows", kind, elements, data, shape, dense_strides(kind, shape, order))
    return (_EndToEnd if is_ragged else StackedRows)(
        views.view_of(stack, views.ranks_of(order), FALSE)
    )


def _vectors_joined(b: Builder, sequence: Value) -> Value | None:
    if isinstance(sequence, StackedRows) and sequence.stack.ndim == 2:
        return arrays.as_copy(b, in_a_row(b, sequence.stack))
    return arrays.as_copy(b, sequence.elements) if isinstance(sequence, _EndToEnd) else None


def pieces_of(b: Builder, sequence: Value, *, or_numbers: bool = False) -> list[ArrayValue]:
    sequence = frozen_lists.as_tuple(sequence)
    if not isinstance(sequence, TupleValue) or not sequence.items:
        raise NumpyForm(f"the arrays to join are in {sequence.describe()}")
    convert = elementwise.at_least_1d if or_numbers else elementwise.as_array
    return [convert(b, item) for item in sequence.items]


def _joint_order(b: Builder, pieces: Sequence[ArrayValue]) -> Sequence[int]:
    """NumPy sorts the axes as for a ufunc, but from the other end; none of length one has a say."""
    ndim = pieces[0].ndim
    if all(map(views.is_in_c_order, pieces)):
        return range(ndim)

    def mirrored(piece: ArrayValue) -> views.Ranks:
        return tuple(
            None if views.expect(b, op("eq", n, 1), False) else -(ndim if rank is None else rank)
            for n, rank in zip(piece.shape[::-1], piece.ranks[::-1], strict=True)
        )

    return [ndim - 1 - k for k in reversed(views.memory_order(*map(mirrored, pieces)))]


def joined(
    b: Builder, pieces: Sequence[ArrayValue], along: int, order: Sequence[int] | None = None
) -> View:
    first = pieces[0]
    if any(piece.ndim != first.ndim for piece in pieces):
        raise NumpyForm("the arrays to join differ in their number of dimensions")
    for piece in pieces[1:]:
        for k in set(range(first.ndim)) - {along}:
            elementwise.require_equal(b, first.shape[k], piece.shape[k])
    kind = NUMPY_KINDS[np.result_type(*(piece.kind.dtype for piece in pieces)).type]
    shape = list(first.shape)
    shape[along] = plus(*(piece.shape[along] for piece in pieces))
    result = arrays.allocate(b, kind, shape, order or _joint_order(b, pieces), name="joined")
    start: Expr = ZERO
    for piece in pieces:
        axes = [Axis(start if k == along else ZERO, k) for k in range(first.ndim)]
        part, source = (
            views.rearranged(result, axes, piece.shape),
            elementwise.converted(b, piece, kind),
        )
        assert isinstance(part, View)
        assert isinstance(source, ArrayValue)
        arrays.fill(b, part, partial(views.element, b, source))
        start = plus(start, piece.shape[along])
    return result


def stacked(
    b: Builder, pieces: Sequence[ArrayValue], along: int, order: Sequence[int] | None = None
) -> View:
    if any(piece.ndim != pieces[0].ndim for piece in pieces):
        raise NumpyForm("the arrays to join differ in their number of dimensions")
    return joined(b, [with_new_axes(piece, [along]) for piece in pieces], along, order)


@takes_sequences
@function(np.concatenate)
def _concatenate(b: Builder, sequence: Value, /, axis: Value = known(0)) -> Value:
    if axis == known(0) and (vector := _vectors_joined(b, sequence)):
        return vector
    pieces = pieces_of(b, sequence)
    if axis is NONE:
        return joined(b, [in_a_row(b, piece) for piece in pieces], 0)
    return joined(b, pieces, axis_of(b, axis, pieces[0].ndim))


@function(np.append)
def _append(b: Builder, arr: Value, values: Value, axis: Value = NONE) -> Value:
    pieces = pieces_of(b, TupleValue((arr, values)), or_numbers=axis is NONE)
    return _concatenate(b, TupleValue(tuple(pieces)), axis)


@function(np.delete)
def _delete(b: Builder, arr: Value, obj: Value, axis: Value = NONE) -> Value:
    array = arrays.in_memory(b, elementwise.as_array(b, arr))
    order = views.c_unless_fortran(b, array) if axis is not NONE else (0,)
    source, along = (
        (in_a_row(b, array), 0) if axis is NONE else (array, axis_of(b, axis, array.ndim))
    )
    length = source.shape[along]
    place = b.op("wrap", modest(b, obj), length)
    b.replay_unless(op("within", place, length), "an index is out of bounds")

    def part(start: Expr, count: Expr) -> ArrayValue:
        axes = [Axis(start if k == along else ZERO, k) for k in range(source.ndim)]
        shape = [count if k == along else n for k, n in enumerate(source.shape)]
        return views.rearranged(source, axes, shape)

    after = plus(place, 1)
    return joined(b, [part(ZERO, place), part(after, minus(length, after))], along, order)


@takes_sequences
@function(np.stack)
def _stack(b: Builder, sequence: Value, /, axis: Value = known(0)) -> Value:
    if isinstance(sequence, StackedRows) and sequence.stack.ndim == 2 and axis == known(0):
        return arrays.as_copy(b, sequence.stack)
    pieces = pieces_of(b, sequence)
    return stacked(b, pieces, axis_of(b, axis, pieces[0].ndim + 1))


@takes_sequences
@function(np.hstack)
def _hstack(b: Builder, tup: Value) -> Value:
    if vector := _vectors_joined(b, tup):
        return vector
    pieces = pieces_of(b, tup, or_numbers=True)
    return joined(b, pieces, min(pieces[0].ndim - 1, 1))


@takes_sequences
@function(np.vstack)
def _vstack(b: Builder, tup: Value) -> Value:
    return joined(b, [with_new_axes(p, [0]) if p.ndim == 1 else p for p in pieces_of(b, tup)], 0)


@takes_sequences
@function(np.column_stack)
def _column_stack(b: Builder, tup: Value) -> Value:
    return joined(b, [with_new_axes(p, [1]) if p.ndim == 1 else p for p in pieces_of(b, tup)], 1)


@function(np.diff)
def _diff(
    b: Builder,
    a: Value,
    n: Value = known(1),
    axis: Value = known(-1),
    prepend: Value | None = None,
    append: Value | None = None,
) -> Value:
    array, count = elementwise.as_array(b, a), scalars.as_constant(b, n)
    along = axis_of(b, axis, array.ndim)
    if prepend or append:
        pieces = (each for each in (prepend, array, append) if each)
        array = joined(b, [elementwise.at_least_1d(b, each) for each in pieces], along)
    if type(count) is not int or not 1 <= count <= _MAX_DIFFERENCES:
        raise NumpyForm(f"np.diff with n={count!r} is not compiled")
    ufunc = np.not_equal if array.kind.dtype == bool else np.subtract
    for _ in range(count):
        view, shape = arrays.in_memory(b, array), list(array.shape)
        has_any = b.assumptions.decide(op("lt", 0, shape[along]))
        shape[along] = minus(shape[along] if has_any else b.op("max", shape[along], 1), 1)
        later, earlier = (
            views.rearranged(
                view, [Axis(start if k == along else ZERO, k) for k in range(view.ndim)], shape
            )
            for start in (ONE, ZERO)
        )
        array = elementwise.as_array(b, elementwise.apply(b, ufunc, [later, earlier]))
    return array


def _repeated(b: Builder, array: ArrayValue, counts: Sequence[Expr], *, in_blocks: bool) -> View:
    """Repeats each axis, as a whole or element by element, in loops that need no division."""
    source = arrays.in_memory(b, array)
    pairs = list(zip(counts, source.shape, strict=True))
    views.insist(b, all_of(op("mul_fits", *pair) for pair in pairs), "an array is too large")
    result = arrays.allocate(b, source.kind, [times(*pair) for pair in pairs], name="repeated")
    loops = [n for pair in pairs for n in (pair if in_blocks else pair[::-1])]

    def visit(indices: Indices) -> None:
        outer, inner = indices[::2], indices[1::2]
        place = list(map(plus, map(times, outer, loops[1::2]), inner))
        arrays.store(b, result, place, views.element(b, source, inner if in_blocks else outer))

    arrays.each_index(b, loops, [k for k, n in enumerate(loops) if n != ONE], visit)
    return result


@function(np.tile)
def _tile(b: Builder, A: Value, reps: Value) -> Value:
    array, counts = elementwise.as_array(b, A), [modest(b, n, 0) for n in items_of(reps)]
    if not views.is_in_c_order(array):
        is_plain_copy = all_of(op("eq", count, 1) for count in counts)
        views.insist(b, negate(is_plain_copy), "np.tile makes a plain copy, in its own order")
    array = with_new_axes(array, range(len(counts) - array.ndim))
    return _repeated(b, array, [*[ONE] * (array.ndim - len(counts)), *counts], in_blocks=True)


@function(np.repeat)
@method(ArrayValue, "repeat")
def _repeat(b: Builder, a: Value, repeats: Value, axis: Value = NONE) -> Value:
    array, count = elementwise.as_array(b, a), modest(b, repeats, 0)
    array, along = (
        (in_a_row(b, array), 0) if axis is NONE else (array, axis_of(b, axis, array.ndim))
    )
    counts = [count if k == along else ONE for k in range(array.ndim)]
    return _repeated(b, array, counts, in_blocks=False)


@function(np.roll)
def _roll(b: Builder, a: Value, shift: Value, axis: Value = NONE) -> Value:
    array = elementwise.as_array(b, a)
    if axis is NONE and array.ndim > 1:
        rolled = _roll(b, in_a_row(b, array), shift)
        return reshaped(b, elementwise.as_array(b, rolled), array.shape)
    source = arrays.in_memory(b, array)
    shifts, axes = list(items_of(shift)), list(items_of(known(0) if axis is NONE else axis))
    shifts, axes = (
        shifts * len(axes) if len(shifts) == 1 else shifts,
        axes * len(shifts) if len(axes) == 1 else axes,
    )
    if len(shifts) != len(axes):
        raise NumpyForm("np.roll needs a shift for each axis")
    distances: dict[int, Expr] = {}
    for each, given in zip(shifts, axes, strict=True):
        along = axis_of(b, given, source.ndim)
        distances[along] = plus(distances.get(along, ZERO), modest(b, each))

    def at(indices: Indices) -> Expr:
        moved = [
            op("mod", minus(index, distances[k]), source.shape[k]) if k in distances else index
            for k, index in enumerate(indices)
        ]
        return views.element(b, source, moved)

    return views.lazy_array(
        b, source.kind, source.shape, views.ranks_of(views.kept_order(b, source)), at
    )


def _widths(b: Builder, pad_width: Value, ndim: int) -> list[tuple[Expr, Expr]]:
    """The widths before and after each axis."""
    given = items_of(pad_width)
    rows = [items_of(r) for r in given] if given and isinstance(given[0], TupleValue) else [given]
    if len(rows) not in (1, ndim) or {len(row) for row in rows} not in ({1}, {2}):
        raise NumpyForm("the widths do not suit the array that is padded")
    if not all(isinstance(n, Scalar) and set(n.types) <= {int, np.int64} for r in rows for n in r):
        raise NumpyForm("the widths of a padding are not plain integers")
    return [(modest(b, row[0], 0), modest(b, row[-1], 0)) for row in rows] * (ndim // len(rows))


@takes_sequences
@function(np.pad)
def _pad(
    b: Builder,
    array: Value,
    pad_width: Value,
    mode: Value = Constant("constant"),
    *,
    constant_values: Value | None = None,
) -> Value:
    source = arrays.in_memory(b, elementwise.as_array(b, array))
    rule, widths = scalars.as_constant(b, mode), _widths(b, pad_width, source.ndim)
    filler = scalars.as_scalar(b, constant_values or known(0))
    if rule not in _PADDINGS or (constant_values and rule != "constant") or filler.tag:
        raise NumpyForm(f"this use of np.pad, with mode={rule!r}, is not compiled")
    # NumPy puts the number in an array first, and so assigns one of its own scalars.
    border = scalars.as_element(
        b, numpy_scalar(cast(filler.expr, SCALAR_KINDS[filler.type])), source.kind
    )
    mirrors = rule in ("reflect", "symmetric")
    limits = (
        op("lt", width if mirrors else ZERO, n)
        for pair, n in zip(widths, source.shape, strict=True)
        for width in pair
    )
    views.insist(b, all_of(limits), "the padding is extreme")

    def inside(index: Expr, length: Expr) -> Expr:
        last, repeats = minus(length, 1), int(rule == "symmetric")
        if mirrors:
            index = op("max", index, minus(-repeats, index))
            return op("min", index, minus(plus(last, last, repeats), index))
        return op("mod", index, length) if rule == "wrap" else op("min", op("max", index, 0), last)

    def at(indices: Indices) -> Expr:
        moved = map(minus, indices, (before for before, _ in widths))
        places = list(zip(moved, source.shape, strict=True))
        element = views.element(b, source, [inside(*place) for place in places])
        if rule != "constant":
            return element
        return b.let(select(all_of(op("within", *place) for place in places), element, border))

    shape = [plus(n, *pair) for n, pair in zip(source.shape, widths, strict=True)]
    return views.lazy_array(
        b, source.kind, shape, views.ranks_of(views.c_unless_fortran(b, source)), at
    )
