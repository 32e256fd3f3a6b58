"""Packing of the arrays inside input lists and objects into one buffer, seen through views."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses
from autopar.analysis.host import marshal, write_back
from autopar.analysis.ir.algebra import FALSE, ZERO, dense_strides, integer, op, times
from autopar.analysis.ir.types import kind_of_dtype
from autopar.analysis.lowering.containers import columns
from autopar.analysis.lowering.containers.columns import Column, Place
from autopar.analysis.lowering.core import views
from autopar.analysis.lowering.core.array_values import Axis, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.inputs import MAX_DIMENSIONS, Path
from autopar.analysis.lowering.core.refusals import ContainerUse, NeededLater

# Arrays that are larger than this on average are better compiled one by one, where they lie.
_MOST_ELEMENTS = 1 << 15
_NANOSECONDS_AN_ARRAY, _NANOSECONDS_AN_ELEMENT = 500, 0.5

_Copies = dict[ir.Expr, tuple[Path, Path]]  # by owner: the arrays, and all their elements


def load(b: Builder, column: Column, place: Place) -> View:
    inputs, arrays, shape = b.inputs, columns.objects(b, column), columns.shape_of(b, column)
    forms = inputs.inspect(marshal.forms_in, arrays)
    _, dtype, ndim, is_in_c_order = next(iter(forms))
    if len(forms) > 1 or not (kind_of_dtype(dtype) and is_in_c_order):
        raise ContainerUse("the arrays in a list are not all of one plain dtype, in C order")
    if not 1 <= ndim <= MAX_DIMENSIONS - len(shape):
        raise ContainerUse(f"a list holds arrays of {ndim} dimensions")
    elements = inputs.derive(marshal.end_to_end, arrays, forms, _MOST_ELEMENTS)
    share = len(inputs.sample_at(arrays)) / max(inputs.sample_at(elements).size, 1)
    cost = _NANOSECONDS_AN_ELEMENT + _NANOSECONDS_AN_ARRAY * share
    if len(inputs.inspect(marshal.shapes_in, arrays)) == 1:
        stack = columns.table(
            b, inputs.derive(marshal.stacked, elements, arrays, *shape), column, cost
        )
        axes = [*map(Axis, place), *(Axis(ZERO, axis) for axis in range(ndim))]
        view = views.rearranged(stack, axes, stack.shape[len(place) :])
        assert isinstance(view, View)
    else:
        whole = inputs.converted(elements, cost, "arrays")
        assert isinstance(whole, View)
        extents = columns.table(b, inputs.derive(marshal.extents_of, arrays, *shape), column, 0)
        start, *lengths = (
            columns.bounded(b, views.element(b, extents, (*place, integer(k))))
            for k in range(1 + ndim)
        )
        array = replace(
            whole.base,
            data=op("offset", whole.base.data, times(start, whole.kind.size)),
            shape=tuple(lengths),
            strides=dense_strides(whole.kind, lengths, range(ndim)),
        )
        view = views.view_of(array, views.ranks_of(range(ndim)), FALSE)
    finaliser = b.input_objects.finalisers.setdefault(_close, partial(_close, b, {}))
    assert isinstance(finaliser, partial)
    finaliser.args[1][view.base.owner] = arrays, elements
    return view


def _close(b: Builder, copies: _Copies, program: ir.Program) -> list[str]:
    inputs, aliasing, written = b.inputs, Aliasing(program), set[ir.Expr]()
    for touch in memory_accesses(program.body):
        sources = aliasing.sources(touch.owner)
        if isinstance(touch.statement, ir.RegionExit) and not sources.isdisjoint(copies):
            raise NeededLater("an array from a list is needed after the compiled code")
        written |= sources if touch.writes else set()
    groups = {arrays: owner in written for owner, (arrays, _) in copies.items()}
    for path, given in inputs.native.items():
        if isinstance(given, ir.ArrayInput) and path not in inputs.tables:
            groups[inputs.derive(marshal.boxed, Path(path))] = given.array.owner in written
    if any(groups.values()):
        ordered = sorted(groups, key=lambda path: not groups[path])
        inputs.derive(marshal.require_separate_memory, sum(groups.values()), *ordered)
    lines = []
    for arrays, elements in (pair for owner, pair in copies.items() if owner in written):
        operands = arrays, elements, inputs.derive(np.copy, elements)
        b.input_objects.validate(inputs.call_source(write_back.arrays_are_intact, *operands))
        lines.append(inputs.call_source(write_back.write_arrays, *operands))
    return lines
