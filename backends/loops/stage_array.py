"""Array staging: runs a nest on transposed copies of the matrices that it walks by column.

`pack` stages one matrix that the nest only reads. `transpose` stages all those of a cubic nest, and
copies back the ones that it writes. Either keeps the plain nest for calls too small for a copy.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, MemoryAccess, memory_accesses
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
from autopar.analysis.ir.decisions import Decisions
from autopar.analysis.ir.traversal import (
    assigned,
    bodies,
    copied,
    has_loop,
    open_exits,
    rewrite_top_down,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.contraction import redirected
from autopar.analysis.passes.manager import PassContext
from autopar.analysis.passes.zero_fill import is_whole
from autopar.backends.schedule.loop_kinds import LoopKind

_WORK_FOR_A_COPY = 200  # for each element
_LARGEST_COPIED = 400
_BAND = 8  # rows that are copied together, so that a cache line of the copy is filled at once
_NARROW_ROW = 32  # bytes
_BITS = {
    kind.size: kind for kind in (ScalarType.I8, ScalarType.I16, ScalarType.I32, ScalarType.I64)
}


def pack(program: ir.Program, context: PassContext) -> ir.Program:
    aliasing = context.dependences.aliasing
    body = rewrite_top_down(program.body, lambda s: _packed(s, aliasing, program.decisions))
    return replace(program, body=body)


def transpose(program: ir.Program, context: PassContext) -> ir.Program:
    dependences = context.dependences
    return replace(
        program, body=rewrite_top_down(program.body, lambda s: _transposed(s, dependences))
    )


def _may_be_versioned(nest: ir.For) -> bool:
    return not open_exits(nest.body) and sum(1 for _ in walk(nest.body)) <= _LARGEST_COPIED


def _pays_for_copies(nest: ir.For, arrays: Iterable[ir.Array]) -> Expr:
    size = cast(plus(*(product(array.shape) for array in arrays)), ScalarType.F64)
    return op("lt", op("mul", size, _WORK_FOR_A_COPY), work_expression(work_of([nest])))


def _packed(nest: Stmt, aliasing: Aliasing, decisions: Decisions) -> Body | None:
    if not isinstance(nest, ir.For) or not _may_be_versioned(nest):
        return None
    written, varying = {t.owner for t in memory_accesses(nest.body) if t.writes}, assigned([nest])
    axes: dict[ir.Array, set[int | None]] = {}
    for access, loops in _innermost_reads(nest.body, (nest,)):
        assert access.array
        moving = [
            axis for axis, index in enumerate(access.indices) if loops[-1].index in index.variables
        ]
        moved = {variable for index in access.indices for variable in index.variables & varying}
        counters = {loop.index for loop in loops}
        if moving:
            is_reread = len(moving) == 1 and moved < counters
            axes.setdefault(access.array, set()).add(moving[0] if is_reread else None)
    for array, (axis, *others) in axes.items():
        if (
            axis is None
            or others
            or array.strides[axis] == integer(array.kind.size)
            or len(array.shape) != 2
        ):
            continue
        if any(p.variables & varying for p in array.parts) or any(
            aliasing.may_overlap(array.owner, w) for w in written
        ):
            continue
        if not decisions.allows(nest.span, "pack", True):
            return None
        copy = _TransposedCopy(array, axis, nest.span)
        staged = (*copy.making(), *copied(redirected((nest,), array, copy.array)))
        if _is_narrow(array) and nest.from_numpy and nest.stop == array.shape[axis]:
            return staged  # of all pairs of rows, beside which the copy is never much
        return (ir.If(_pays_for_copies(nest, [array]), staged, (nest,), nest.span),)
    return None


def _innermost_reads(
    body: Body, loops: tuple[ir.For, ...]
) -> Iterator[tuple[MemoryAccess, tuple[ir.For, ...]]]:
    for statement in body:
        if isinstance(statement, ir.For) and not has_loop(statement.body):
            reads = (
                access
                for access in memory_accesses(statement.body)
                if access.array and not access.writes
            )
            yield from ((access, (*loops, statement)) for access in reads)
            continue
        inside = (*loops, statement) if isinstance(statement, ir.For) else loops
        for inner in bodies(statement):
            yield from _innermost_reads(inner, inside)


def _transposed(nest: Stmt, dependences: Dependences) -> Body | None:
    if not isinstance(nest, ir.For) or not _is_cubic(nest):
        return None
    if not _may_be_versioned(nest) or any(isinstance(s, ir.RegionExit) for s in walk(nest.body)):
        return None
    found = {
        array: exists
        for array in _walked_by_column(nest)
        if (exists := _may_be_copied(array, nest, dependences))
    }
    written = {access.array for access in memory_accesses(nest.body) if access.writes}
    decisions = dependences.program.decisions
    # Elsewhere, packing what is only read, or sinking a parallel loop, does without a copy back.
    rule = not written.isdisjoint(found) and bool(dependences.verdict(nest).conflict)
    if not found or not decisions.allows(nest.span, "transpose", rule):
        return None
    before, after = list[Stmt](), list[Stmt]()
    body: Body = (nest,)
    for array in found:
        fast = int(array.strides[0] == integer(array.kind.size))
        copy = _TransposedCopy(array, fast, nest.span, is_bitwise=True, band=_BAND)
        is_shared = array in written and not dependences.aliasing.is_allocated(array.owner)
        before += copy.making(keeps_original=is_shared)
        after += copy.returning() if array in written else ()
        body = redirected(body, array, copy.array)
    conditions = list(found.values())
    if not decisions.is_asked(nest.span, "transpose"):
        conditions.append(_pays_for_copies(nest, found))
    return (ir.If(all_of(conditions), (*before, *copied(body), *after), (nest,), nest.span),)


def _is_cubic(nest: ir.For) -> bool:
    """With fewer levels of loops, a matrix is not read often enough to pay for a copy."""
    return any(isinstance(s, ir.For) and has_loop(s.body) for s in walk(nest.body))


def _walked_by_column(nest: ir.For) -> Iterator[ir.Array]:
    strided: dict[ir.Array, bool] = {}
    for loop in walk(nest.body):
        if isinstance(loop, ir.For) and not has_loop(loop.body):
            for access in memory_accesses(loop.body):
                if (array := access.array) and len(array.shape) == 2:
                    for index, stride in zip(access.indices, array.strides, strict=True):
                        if loop.index in index.variables:
                            is_across = stride != integer(array.kind.size)
                            strided[array] = strided.get(array, True) and is_across
    found = (a for a, is_across in strided.items() if is_across and a.kind.size in _BITS)
    return (array for array in found if not _is_narrow(array))


def _is_narrow(array: ir.Array) -> bool:
    """Whether its rows are so short, as points in space are, that a column wastes little cache."""
    return all(isinstance(s, ir.Const) and abs(s.value) <= _NARROW_ROW for s in array.strides)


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
    """A dense copy of a matrix, with axis `fast` at unit stride.

    If `is_bitwise`, elements move as integers, so that they can be compared bit for bit. With a
    `band`, so many positions on the fast axis are copied together.
    """

    def __init__(
        self, source: ir.Array, fast: int, span: ir.Span, *, is_bitwise: bool = False, band: int = 0
    ) -> None:
        self._source, self._fast, self._span, self._band = source, fast, span, band
        self._kind = _BITS[source.kind.size] if is_bitwise else source.kind
        self._original: ir.Array | None = None
        self.array = self._new()

    def _new(self) -> ir.Array:
        source = self._source
        owner, data = (Var(source.name, ScalarType.POINTER) for _ in range(2))
        strides = dense_strides(source.kind, source.shape, (1 - self._fast, self._fast))
        return replace(source, owner=owner, data=data, strides=strides)

    def making(self, *, keeps_original: bool = False) -> Body:
        self._original = self._new() if keeps_original else None
        copies = [self.array, *([self._original] if self._original else [])]
        size = times(product(self._source.shape), self._source.kind.size)
        place, element = self._place(), self._element()
        allocations = []
        for copy in copies:
            assert isinstance(copy.owner, Var) and isinstance(copy.data, Var)
            allocations.append(ir.Allocate(copy.owner, copy.data, size, False, self._span))
        body: Body = (
            Assign(element, ir.Load(self._as_moved(self._source), place), self._span),
            *(ir.Store(self._as_moved(copy), place, element, self._span) for copy in copies),
        )
        return (*allocations, self._for_each(place, body))

    def returning(self) -> Body:
        """An input gets only what has changed, as other threads may be writing the rest of it."""
        place, element, old, span = self._place(), self._element(), self._element(), self._span
        body: Body = (ir.Store(self._as_moved(self._source), place, element, span),)
        if self._original:
            body = (
                Assign(old, ir.Load(self._as_moved(self._original), place), span),
                ir.If(op("ne", old, element), body, (), span),
            )
        load = Assign(element, ir.Load(self._as_moved(self.array), place), span)
        return (self._for_each(place, (load, *body)),)

    def _as_moved(self, array: ir.Array) -> ir.Array:
        return replace(array, kind=self._kind)

    def _element(self) -> Var:
        return Var(self._source.name, self._kind)

    def _place(self) -> tuple[Var, Var]:
        return Var("i", ScalarType.I64), Var("j", ScalarType.I64)

    def _for_each(self, place: tuple[Var, Var], body: Body) -> Stmt:
        fast, shape, width = self._fast, self._source.shape, self._band
        loops: list[tuple[Var, Expr, Expr]] = [(place[k], ZERO, shape[k]) for k in (fast, 1 - fast)]
        if width:
            band = Var("band", ScalarType.I64)
            first = times(band, width)
            loops[0] = place[fast], first, op("min", plus(first, width), shape[fast])
            loops.append((band, ZERO, op("floordiv", plus(shape[fast], width - 1), width)))
        for index, start, stop in loops:
            body = (ir.For(index, start, stop, body, self._span, plan=LoopKind.BOOKKEEPING),)
        return body[0]
