"""Fancy indexing: gathers and scatters through arrays of indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Array, Expr, Var
from autopar.analysis.ir.algebra import FALSE, ZERO, all_of, cast, disjoint, integer, op, select
from autopar.analysis.ir.traversal import assigned, walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, control, syntactic_uses, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, Indices, Masked, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.values import Value, known, python_int
from autopar.analysis.lowering.numpy import elementwise


def index_array(index: int, length: int, axis: int) -> None:
    np.broadcast_to(0, (1,) * axis + (length,))[(0,) * axis + (index,)]


def position(
    b: Builder, index: Expr, length: Expr, action: Callable[..., Any], *more: Value
) -> Expr:
    """The index counted from the start. Out of bounds, `action` raises the error."""
    wrapped = b.op("wrap", index, length)
    b.require(
        op("within", wrapped, length),
        action,
        python_int(index),
        python_int(length),
        *more,
        raises=IndexError,
    )
    return wrapped


@dataclass(frozen=True)
class Picker:
    indices: ArrayValue
    axis: int  # of the selection's view
    number: int  # of that axis in the original array, for error messages
    is_in_bounds: bool = False


@dataclass(frozen=True)
class Selection:
    """What a subscript picks: `view`, some of whose axes `pickers` then index.

    The pickers' common shape comes after the first `place` of the other axes.
    """

    view: View
    pickers: Sequence[Picker]
    place: int

    @property
    def others(self) -> list[int]:
        picked = {picker.axis for picker in self.pickers}
        return [k for k in range(self.view.ndim) if k not in picked]


def nonzero(b: Builder, array: ArrayValue) -> list[View]:
    """The indices, along each axis, of the elements that are not zero."""
    if array.ndim == 1:
        counted = views.lazy_array(b, ScalarType.I64, array.shape, (0,), lambda indices: indices[0])
        flags = elementwise.combine(
            b, ScalarType.BOOL, lambda each: cast(each, ScalarType.BOOL), [array]
        )
        assert isinstance(flags, ArrayValue)
        return [arrays.gather(b, Masked(counted, flags), "indices")]
    owner = Var("indices", ScalarType.POINTER)
    b.emit(ir.Allocate(owner, Var("unused", ScalarType.POINTER), ZERO, False, b.span))

    def visit(indices: Indices) -> None:
        def append() -> None:
            for index in indices:
                b.emit(ir.Append(owner, (index,), b.span))

        is_set = cast(views.element(b, array, indices), ScalarType.BOOL)
        control.branch(b, is_set, append, lambda: None)

    arrays.each_index(b, array.shape, range(array.ndim), visit)
    data, total = (
        b.read(ir.ListField(owner, kind), "indices")
        for kind in (ScalarType.POINTER, ScalarType.I64)
    )
    shape, strides = (b.op("floordiv", total, array.ndim),), (integer(8 * array.ndim),)
    columns = (op("offset", data, integer(8 * k)) for k in range(array.ndim))
    return [
        views.view_of(Array("indices", ScalarType.I64, owner, column, shape, strides), (0,), FALSE)
        for column in columns
    ]


def _checked(b: Builder, view: View, picker: Picker) -> Picker:
    """Tests every index now. NumPy too goes through one array before it looks at the next."""
    if picker.is_in_bounds:
        return picker
    array, length = arrays.in_memory(b, picker.indices), view.shape[picker.axis]
    is_plain = array.ndim == 1 or views.is_dense(b, array, range(array.ndim))

    def visit(indices: Indices) -> None:
        index = cast(views.element(b, array, indices), ScalarType.I64)
        if is_plain:
            position(b, index, length, index_array, known(picker.number))
        else:
            # Which of several bad indices NumPy names depends on how it walks the memory.
            is_inside = op("within", b.op("wrap", index, length), length)
            b.replay_unless(is_inside, "an index is out of bounds")

    arrays.each_index(b, array.shape, views.memory_order(array.ranks), visit)
    return replace(picker, indices=array)


@dataclass(frozen=True)
class _Walk:
    """The shape and memory order of what is picked, and where each element of it lies."""

    shape: tuple[Expr, ...]
    order: tuple[int, ...]
    locate: Callable[[Indices], Indices]


def _walk(b: Builder, chosen: Selection, *, is_checked: bool) -> _Walk:
    view, others, place = chosen.view, chosen.others, chosen.place
    lead = elementwise.common_shape(b, [picker.indices for picker in chosen.pickers])
    spread = [elementwise.broadcast(b, picker.indices, lead) for picker in chosen.pickers]
    end = place + len(lead)

    def inside(picker: Picker, index: Expr) -> Expr:
        length = view.shape[picker.axis]
        if picker.is_in_bounds:
            return index
        if not is_checked:
            return position(b, index, length, index_array, known(picker.number))
        # Fusion may run this ahead of the test, so even a bad index must stay inside the array.
        wrapped = b.op("wrap", index, length)
        return b.let(select(op("within", wrapped, length), wrapped, ZERO))

    def locate(indices: Indices) -> Indices:
        found = dict(zip(others, (*indices[:place], *indices[end:]), strict=True))
        for picker, array in zip(chosen.pickers, spread, strict=True):
            index = cast(views.element(b, array, indices[place:end]), ScalarType.I64)
            found[picker.axis] = inside(picker, index)
        return [found[k] for k in range(view.ndim)]

    rest = views.rearranged(
        view,
        [Axis(ZERO, others.index(k) if k in others else None) for k in range(view.ndim)],
        [view.shape[k] for k in others],
    )
    # NumPy makes the picked axes the slowest, wherever they stand in the shape. They follow the
    # order of the indices only if each index picks a single element.
    outer = views.memory_order(*(array.ranks for array in spread))
    if list(outer) != sorted(outer) and not views.expect(
        b, op("eq", arrays.size_of(rest), 1), False
    ):
        outer = tuple(range(len(lead)))
    order = (
        *(place + k for k in outer),
        *(k if k < place else k + len(lead) for k in views.kept_order(b, rest)),
    )
    return _Walk((*rest.shape[:place], *lead, *rest.shape[place:]), order, locate)


def _with_checks(b: Builder, chosen: Selection) -> Selection:
    view = chosen.view
    pickers = [replace(p, indices=arrays.in_memory(b, p.indices)) for p in chosen.pickers]
    lead = elementwise.common_shape(b, [picker.indices for picker in pickers])
    for picker in pickers:
        elementwise.broadcast(b, picker.indices, lead)  # a mismatch is reported before a bad index
    for picker in (picker for picker in pickers if not picker.is_in_bounds):
        # Where nothing is picked, NumPy overlooks some bad indices.
        own = picker.indices.shape
        lengths = [view.shape[k] for k in (picker.axis, *chosen.others)]
        is_whole = list(map(b.assumptions.canonical, own)) == list(
            map(b.assumptions.canonical, lead)
        )
        lengths += () if is_whole else lead
        views.insist(b, all_of(op("lt", 0, n) for n in lengths), "an empty array is indexed")
    return replace(chosen, pickers=[_checked(b, view, picker) for picker in pickers])


def read(b: Builder, chosen: Selection) -> ArrayValue:
    """The indices are tested at once, so that the elements can be fetched where they are used."""
    view, picked = chosen.view, _walk(b, _with_checks(b, chosen), is_checked=True)
    result = views.lazy_array(
        b,
        view.kind,
        picked.shape,
        views.ranks_of(picked.order),
        lambda indices: views.element(b, view, picked.locate(indices)),
    )
    return arrays.in_memory(b, result, "picked") if syntactic_uses.is_target(b) else result


def write(
    b: Builder,
    chosen: Selection,
    values_for: Callable[[ArrayValue], ArrayValue],
    update: Callable[[Expr, Expr], Expr] | None = None,
) -> None:
    """Stores each value in turn or, with `update`, what that makes of the old element and it.

    `values_for` is given an array of the shape and kind to fill.
    """
    target = chosen.view
    if not all(views.is_in_c_order(picker.indices) for picker in chosen.pickers):
        raise NumpyForm("arrays of indices to write through are compiled only in C order")
    first, *more = chosen.pickers
    is_checked = bool(more or chosen.others) or first.indices.ndim > 1
    if is_checked:
        kept = [replace(p, indices=arrays.in_memory(b, p.indices)) for p in chosen.pickers]
        chosen = replace(chosen, pickers=kept)
    picked = _walk(b, chosen, is_checked=is_checked)
    ranks = views.ranks_of(picked.order)
    values = values_for(views.lazy_array(b, target.kind, picked.shape, ranks, lambda _: ZERO))
    if is_checked:
        chosen = _with_checks(b, chosen)

    def loops(selection: Selection, source: ArrayValue) -> None:
        walked = _walk(b, selection, is_checked=is_checked)

        def visit(indices: Indices) -> None:
            value, place = views.element(b, source, indices), walked.locate(indices)
            value = update(views.element(b, target, place), value) if update else value
            arrays.store(b, target, place, value)

        arrays.each_index(b, walked.shape, walked.order, visit)

    def through_copies() -> None:
        pickers = [replace(p, indices=arrays.copy(b, p.indices)) for p in chosen.pickers]
        loops(replace(chosen, pickers=pickers), arrays.copy(b, values))

    with b.nested() as direct:
        loops(chosen, values)
    is_safe = _reads_elsewhere(target.base, direct, own_loads=int(update is not None))
    control.branch(b, is_safe, lambda: b.body.extend(direct), through_copies)
    b.epoch += 1


def _reads_elsewhere(written: Array, loops: Sequence[ir.Stmt], own_loads: int) -> Expr:
    """Whether the indices and values lie outside the array that the loops write."""
    values = (s.value for s in walk(loops) if isinstance(s, ir.Assign))
    read = [value.array for value in values if isinstance(value, ir.Load)]
    others, varying = [array for array in read if array != written], assigned(loops)
    if len(read) - len(others) > own_loads:
        return FALSE
    if any(part.variables & varying for array in others for part in array.parts):
        return FALSE
    return all_of(disjoint(array, written) for array in others)
