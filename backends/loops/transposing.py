"""Runs a nest on transposed copies of the matrices whose columns it walks, and copies them back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.cost import work_expression, work_of
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    ZERO,
    all_of,
    cast,
    dense_strides,
    integer,
    op,
    plus,
    product,
    times,
)
from autopar.analysis.ir.traversal import assigned, copied, has_loop, map_bodies, open_exits, walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.contraction import redirected
from autopar.analysis.passes.manager import PassContext
from autopar.analysis.passes.zero_fill import is_whole
from autopar.backends.schedule.loop_kinds import LoopKind

_WORK_FOR_A_COPY = 200  # for each element
_LARGEST_COPIED = 400
_BAND = 8  # rows that are copied together, so that a cache line of the copy is filled at once
_BITS = {
    kind.size: kind for kind in (ScalarType.I8, ScalarType.I16, ScalarType.I32, ScalarType.I64)
}


def transpose(program: ir.Program, context: PassContext) -> ir.Program:
    dependences = context.dependences

    def visit(body: Body) -> Body:
        return tuple(_on_copies(s, dependences) or map_bodies(s, visit) for s in body)

    return replace(program, body=visit(program.body))


def _on_copies(nest: Stmt, dependences: Dependences) -> Stmt | None:
    if not isinstance(nest, ir.For) or not _is_cubic(nest):
        return None
    inside = list(walk(nest.body))
    if (
        open_exits(nest.body)
        or len(inside) > _LARGEST_COPIED
        or any(isinstance(s, ir.RegionExit) for s in inside)
    ):
        return None
    found = {
        array: exists
        for array in _walked_by_column(nest)
        if (exists := _may_be_copied(array, nest, dependences))
    }
    written = {touch.array for touch in memory_accesses(nest.body) if touch.writes}
    choices = dependences.program.choices
    # Elsewhere, packing what is only read, or sinking a parallel loop, does without a copy back.
    rule = not written.isdisjoint(found) and bool(dependences.verdict(nest).conflict)
    if not found or not choices.allows(nest.span, "transpose", rule):
        return None
    before, after = list[Stmt](), list[Stmt]()
    body: Body = (nest,)
    for array in found:
        copy = _TransposedCopy(array, nest.span)
        is_shared = array in written and not dependences.aliasing.is_allocated(array.owner)
        before += copy.making(keeps_original=is_shared)
        after += copy.returning() if array in written else ()
        body = redirected(body, array, copy.array)
    conditions = list(found.values())
    if not choices.is_asked(nest.span, "transpose"):
        size = cast(plus(*(product(array.shape) for array in found)), ScalarType.F64)
        work = work_expression(work_of([nest]))
        conditions.append(op("lt", op("mul", size, _WORK_FOR_A_COPY), work))
    return ir.If(all_of(conditions), (*before, *copied(body), *after), (nest,), nest.span)


def _is_cubic(nest: ir.For) -> bool:
    """With fewer levels of loops, a matrix is not read often enough to pay for a copy."""
    return any(isinstance(s, ir.For) and has_loop(s.body) for s in walk(nest.body))


def _walked_by_column(nest: ir.For) -> Iterator[ir.Array]:
    strided: dict[ir.Array, bool] = {}
    for loop in walk(nest.body):
        if isinstance(loop, ir.For) and not has_loop(loop.body):
            for touch in memory_accesses(loop.body):
                if (array := touch.array) and len(array.shape) == 2:
                    for index, stride in zip(touch.indices, array.strides, strict=True):
                        if loop.index in index.variables:
                            is_across = stride != integer(array.kind.size)
                            strided[array] = strided.get(array, True) and is_across
    return (a for a, is_across in strided.items() if is_across and a.kind.size in _BITS)


def _may_be_copied(array: ir.Array, nest: ir.For, dependences: Dependences) -> Expr | None:
    """The condition under which all of its elements exist, if nothing else reaches them."""
    rivals = [
        t
        for t in memory_accesses(nest.body)
        if dependences.aliasing.may_overlap(t.owner, array.owner)
    ]
    is_reached = any(t.writes for t in rivals) and any(t.array != array for t in rivals)
    is_dense = any(
        array.strides == dense_strides(array.kind, array.shape, o) for o in [(0, 1), (1, 0)]
    )
    if is_reached or not is_dense or any(p.variables & assigned([nest]) for p in array.parts):
        return None
    for given in (given.array for given in dependences.aliasing.inputs):
        if (given.data, given.kind, len(given.shape)) == (array.data, array.kind, 2):
            return all_of(op("eq", *pair) for pair in zip(given.shape, array.shape, strict=True))
    made = (s for s in walk(dependences.program.body) if isinstance(s, ir.Allocate))
    return all_of(()) if any(s.data == array.data and is_whole(array, s) for s in made) else None


class _TransposedCopy:
    """Elements move as integers, so that they can be compared bit for bit."""

    def __init__(self, source: ir.Array, span: ir.Span) -> None:
        self._source, self._span = source, span
        self._fast = int(source.strides[0] == integer(source.kind.size))  # in the copy
        self._original: ir.Array | None = None
        self.array = self._new()

    def _new(self) -> ir.Array:
        source = self._source
        owner, data = (Var(source.name, ScalarType.POINTER) for _ in range(2))
        strides = dense_strides(source.kind, source.shape, (1 - self._fast, self._fast))
        return replace(source, owner=owner, data=data, strides=strides)

    def making(self, *, keeps_original: bool) -> Body:
        self._original = self._new() if keeps_original else None
        copies = [self.array, *([self._original] if self._original else [])]
        size = times(product(self._source.shape), self._source.kind.size)
        place, element = self._place(), self._element()
        allocations = []
        for copy in copies:
            assert isinstance(copy.owner, Var) and isinstance(copy.data, Var)
            allocations.append(ir.Allocate(copy.owner, copy.data, size, False, self._span))
        body: Body = (
            Assign(element, ir.Load(_as_bits(self._source), place), self._span),
            *(ir.Store(_as_bits(copy), place, element, self._span) for copy in copies),
        )
        return (*allocations, self._for_each(place, body))

    def returning(self) -> Body:
        """An input gets only what has changed, as other threads may be writing the rest of it."""
        place, element, old, span = self._place(), self._element(), self._element(), self._span
        body: Body = (ir.Store(_as_bits(self._source), place, element, span),)
        if self._original:
            body = (
                Assign(old, ir.Load(_as_bits(self._original), place), span),
                ir.If(op("ne", old, element), body, (), span),
            )
        load = Assign(element, ir.Load(_as_bits(self.array), place), span)
        return (self._for_each(place, (load, *body)),)

    def _element(self) -> Var:
        return Var(self._source.name, _BITS[self._source.kind.size])

    def _place(self) -> tuple[Var, Var]:
        return Var("i", ScalarType.I64), Var("j", ScalarType.I64)

    def _for_each(self, place: tuple[Var, Var], body: Body) -> Stmt:
        fast, shape, band = self._fast, self._source.shape, Var("band", ScalarType.I64)
        first = times(band, _BAND)
        for index, start, stop in (
            (place[fast], first, op("min", plus(first, _BAND), shape[fast])),
            (place[1 - fast], ZERO, shape[1 - fast]),
            (band, ZERO, op("floordiv", plus(shape[fast], _BAND - 1), _BAND)),
        ):
            body = (ir.For(index, start, stop, body, self._span, plan=LoopKind.BOOKKEEPING),)
        return body[0]


def _as_bits(array: ir.Array) -> ir.Array:
    return replace(array, kind=_BITS[array.kind.size])
