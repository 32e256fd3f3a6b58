"""Double buffering: a time loop swaps two grids instead of copying a temporary back.

`u[1:-1] = f(u)` must compute the right side in full and then copy it. With a second grid, each step
writes into the other one. Any other store goes to both, which keeps their margins alike without
storing to an element that the plain code leaves alone, and that another thread may be writing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses
from autopar.analysis.ir import Assign, Body, Const, Expr, Span, Stmt, Var
from autopar.analysis.ir.algebra import (
    ZERO,
    all_of,
    dense_strides,
    integer,
    minus,
    op,
    plus,
    product,
    times,
)
from autopar.analysis.ir.traversal import assigned, open_exits, perfect_nest, reads, rewrite, walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.contraction import redirected
from autopar.analysis.passes.manager import PassContext

_WIDEST_MARGIN = 8


@dataclass(frozen=True)
class _CopyBack:
    temporary: ir.Array
    grid: ir.Array
    starts: tuple[Expr, ...]  # where the temporary lies in the grid


def double_buffer(program: ir.Program, context: PassContext) -> ir.Program:
    aliasing = context.dependences.aliasing

    def doubled(loop: Stmt) -> Body:
        if isinstance(loop, ir.For) and not loop.from_numpy and not open_exits(loop.body):
            for position, statement in enumerate(loop.body):
                copy = _copy_back(statement)
                if copy and _can_swap(loop, position, copy, aliasing):
                    before, swapping, after = _swapping(loop, position, copy, aliasing)
                    return (*before, *doubled(swapping), *after)
        return (loop,)

    return replace(program, body=rewrite(program.body, doubled))


def _copy_back(statement: Stmt) -> _CopyBack | None:
    loops, body = perfect_nest(statement)
    match body:
        case Assign(item, ir.Load(temporary, read)), ir.Store(grid, written, value) if (
            value is item
        ):
            ranges = [(loop.index, loop.start, loop.stop) for loop in loops]
            if (
                not all(loop.from_numpy for loop in loops)
                or len(read) != len(written)
                or ranges != [(i, ZERO, n) for i, n in zip(read, temporary.shape, strict=True)]
            ):
                return None
            starts = tuple(map(minus, written, read))
            margins = (*starts, *map(minus, grid.shape, map(plus, starts, temporary.shape)))
            is_dense = grid.strides == dense_strides(grid.kind, grid.shape, range(len(read)))
            if is_dense and all(
                isinstance(m, Const) and 0 <= m.value <= _WIDEST_MARGIN for m in margins
            ):
                return _CopyBack(temporary, grid, starts)
    return None


def _can_swap(loop: ir.For, position: int, copy: _CopyBack, aliasing: Aliasing) -> bool:
    grid, temporary, before = copy.grid, copy.temporary, loop.body[:position]
    made = [
        s
        for s in before
        if isinstance(s, ir.Allocate) and (s.owner, s.data) == (temporary.owner, temporary.data)
    ]
    if not made or made[0].zeroed or any(part.variables & assigned([loop]) for part in grid.parts):
        return False
    every = memory_accesses(loop.body)
    if any(t.array != grid for t in every if aliasing.may_overlap(t.owner, grid.owner)):
        return False
    others = (*before, *loop.body[position + 1 :])
    fills = {t.statement for t in memory_accesses(before) if t.writes and t.array == temporary}
    filling = dropwhile(lambda s: fills.isdisjoint(walk([s])), before)
    if any(t.writes and t.array == grid for t in memory_accesses(filling)):
        return False  # its twin would overwrite a part of the next grid
    holds = (
        s
        for s in walk(others)
        if not reads(s).isdisjoint(temporary.owner.variables | temporary.data.variables)
    )
    uses = {t.statement for t in every if t.array == grid}
    pointers = grid.owner.variables | grid.data.variables
    return all(s in fills for s in holds) and all(
        s in uses for s in walk(loop.body) if pointers & reads(s)
    )


def _swapping(
    loop: ir.For, position: int, copy: _CopyBack, aliasing: Aliasing
) -> tuple[Body, ir.For, Body]:
    grid, span = copy.grid, loop.body[position].span

    def another() -> tuple[ir.Array, tuple[Var, Var]]:
        owner, data = Var(grid.name, ScalarType.POINTER), Var(grid.name, ScalarType.POINTER)
        aliasing.adopt(owner, grid.owner)
        return replace(grid, owner=owner, data=data), (owner, data)

    (spare, made), (old, olds), (new, news), (last, lasts) = (another() for _ in range(4))
    cells = [Var(grid.name, ScalarType.POINTER, "cell") for _ in range(4)]

    def moves(targets: Sequence[Var], values: Sequence[Expr]) -> Iterator[Stmt]:
        return (Assign(target, value, span) for target, value in zip(targets, values, strict=False))

    def into_new(s: Stmt) -> Body:
        if isinstance(s, ir.Store) and s.array == copy.temporary:
            return (replace(s, array=new, indices=tuple(map(plus, s.indices, copy.starts))),)
        return (s,)

    def mirrored(statements: Body, one: ir.Array, other: ir.Array) -> Body:
        def twice(s: Stmt) -> Body:
            is_to_grid = isinstance(s, ir.Store) and s.array == one
            return (s, replace(s, array=other)) if is_to_grid and isinstance(s, ir.Store) else (s,)

        return rewrite(redirected(statements, grid, one), twice)

    body = (
        *moves((*olds, *news), cells),
        *rewrite(mirrored(loop.body[:position], old, new), into_new),
        *mirrored(loop.body[position + 1 :], new, old),
        *moves(cells, (*news, *olds)),
    )
    # The loop may run no step, or begin by finding that the grid is too small for its margins.
    has_margins = all_of(op("le", 0, length) for length in copy.temporary.shape)
    margins = tuple(_margins(grid, spare, copy, span))
    opening = (
        ir.Allocate(*made, times(product(grid.shape), grid.kind.size), False, span),
        ir.If(has_margins, margins, (), span),
        *moves(cells, (grid.owner, grid.data, *made)),
    )
    ends = map(plus, copy.starts, copy.temporary.shape)
    interior = _copy_box(last, grid, list(zip(copy.starts, ends, strict=True)), span)
    closing = (*moves(lasts, cells), ir.If(op("ne", last.data, grid.data), interior, (), span))
    return opening, replace(loop, body=body), closing


def _margins(source: ir.Array, target: ir.Array, copy: _CopyBack, span: Span) -> Iterator[Stmt]:
    """Copies the slabs around the temporary's place, one layer at a time."""
    for axis, (start, inner, length) in enumerate(
        zip(copy.starts, copy.temporary.shape, source.shape, strict=True)
    ):
        trailing = minus(length, plus(start, inner))
        assert isinstance(start, Const) and isinstance(trailing, Const)
        for layer in (
            *map(integer, range(start.value)),
            *(minus(length, k + 1) for k in range(trailing.value)),
        ):
            box = [(layer, None) if k == axis else (ZERO, n) for k, n in enumerate(source.shape)]
            yield from _copy_box(source, target, box, span)


def _copy_box(
    source: ir.Array, target: ir.Array, box: Sequence[tuple[Expr, Expr | None]], span: Span
) -> Body:
    """An axis with no end has one fixed index."""
    counters = [Var("i", ScalarType.I64) for _ in box]
    indices = tuple(
        counter if stop else start for counter, (start, stop) in zip(counters, box, strict=True)
    )
    element = Var(source.name, source.kind)
    body: Body = (
        Assign(element, ir.Load(source, indices), span),
        ir.Store(target, indices, element, span),
    )
    for counter, (start, stop) in reversed(list(zip(counters, box, strict=True))):
        body = (ir.For(counter, start, stop, body, span, from_numpy=True),) if stop else body
    return body
