"""Array contraction: shrinks a temporary to what one iteration uses, a row or a few scalars."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import MemoryAccess, memory_accesses_of
from autopar.analysis.ir import Assign, Body, Const, Expr, Stmt, Var
from autopar.analysis.ir.algebra import constant, dense_strides, minus, product, times
from autopar.analysis.ir.traversal import assigned, has_loop, map_bodies, readers, rewrite, used_by
from autopar.analysis.passes.manager import PassContext

_MOST_SCALARS = 16
_MOST_AXES = 5


def contract_arrays(program: ir.Program, context: PassContext) -> ir.Program:
    return replace(program, body=_contracted(program.body))


def _contracted(body: Body) -> Body:
    statements = list(body)
    for allocation in [s for s in body if isinstance(s, ir.Allocate)]:
        position = statements.index(allocation)
        rest = statements[position + 1 :]
        uses = _plain_uses(allocation, rest)
        if uses:
            statements[position:] = (
                _as_cells(allocation, uses, rest)
                or _sunk(allocation, uses, rest)
                or [allocation, *rest]
            )
    return tuple(
        map_bodies(s, _contracted) if has_loop([s]) or isinstance(s, ir.If) else s
        for s in statements
    )


def _plain_uses(allocation: ir.Allocate, rest: list[Stmt]) -> list[MemoryAccess]:
    """Its loads and stores, if it has no other use and they all see it as the same array."""
    users = list(readers(rest, {allocation.owner, allocation.data}))
    uses = [
        access
        for s in users
        if isinstance(s, Assign | ir.Store)
        for access in memory_accesses_of(s)
    ]
    is_plain = all(
        t.array and t.array == uses[0].array and t.array.data == allocation.data for t in uses
    )
    if not uses or not is_plain or len(uses) != len(users):
        return []
    # Where a loop reshapes it anew each time, the same indices do not mean the same element.
    array, varying = uses[0].array, assigned(s for s in rest if has_loop([s]))
    return uses if array and not any(part.variables & varying for part in array.parts) else []


def _as_cells(
    allocation: ir.Allocate, uses: list[MemoryAccess], rest: list[Stmt]
) -> list[Stmt] | None:
    array = uses[0].array
    assert array
    places = dict.fromkeys(access.indices for access in uses)
    if len(places) > _MOST_SCALARS or not all(
        isinstance(i, Const) for place in places for i in place
    ):
        return None
    cells = {place: Var(array.name, array.kind, "cell") for place in places}

    def through_cell(s: Stmt) -> Body:
        match s:
            case ir.Store(target, indices, value) if target == array:
                return (Assign(cells[indices], value, s.span),)
            case Assign(variable, ir.Load(source, indices)) if source == array:
                return (Assign(variable, cells[indices], s.span),)
        return (s,)

    cleared = [Assign(cell, constant(array.kind, 0), allocation.span) for cell in cells.values()]
    return [*cleared, *rewrite(tuple(rest), through_cell)]


def _sunk(allocation: ir.Allocate, uses: list[MemoryAccess], rest: list[Stmt]) -> list[Stmt] | None:
    """Moves it into the one loop that uses it, less the axis that the loop runs along."""
    homes = [s for s in rest if allocation.data in used_by(s)]
    loop, array = homes[0], uses[0].array
    assert array
    if len(homes) > 1 or not isinstance(loop, ir.For):
        return None
    order = _order_of(array)
    for axis, index in enumerate(uses[0].indices):
        is_own = isinstance(minus(index, loop.index), Const) and all(
            t.indices[axis] == index for t in uses
        )
        if is_own and order:
            shape = _without(array.shape, axis)
            kept = [k - (k > axis) for k in order if k != axis]
            part = replace(array, shape=shape, strides=dense_strides(array.kind, shape, kept))
            smaller = replace(allocation, size=_size(allocation, part))
            inner = replace(loop, body=(smaller, *redirected(loop.body, array, part, (axis,))))
            return [inner if s is loop else s for s in rest]
    return None


def _size(allocation: ir.Allocate, part: ir.Array) -> Expr:
    """Absurd where the whole array's size was, so that the allocation still fails."""
    size = times(product(part.shape), part.kind.size)
    whole = allocation.size
    if isinstance(whole, ir.Op) and whole.name == "select":
        return ir.Op("select", whole.kind, (whole.operands[0], size, whole.operands[2]))
    return size


def _order_of(array: ir.Array) -> tuple[int, ...] | None:
    orders = itertools.permutations(range(len(array.shape)))
    for order in itertools.islice(orders, math.factorial(_MOST_AXES)):
        if dense_strides(array.kind, array.shape, order) == array.strides:
            return order
    return None


def _without(items: tuple[Expr, ...], *axes: int) -> tuple[Expr, ...]:
    return tuple(item for axis, item in enumerate(items) if axis not in axes)


def redirected(body: Body, old: ir.Array, new: ir.Array, dropped: tuple[int, ...] = ()) -> Body:
    """The statements with one array put for another, of whose axes it lacks the `dropped`."""

    def redirect(s: Stmt) -> Body:
        match s:
            case ir.Store(array, indices) if array == old:
                return (replace(s, array=new, indices=_without(indices, *dropped)),)
            case Assign(_, ir.Load(array, indices)) if array == old:
                return (replace(s, value=ir.Load(new, _without(indices, *dropped))),)
        return (s,)

    return rewrite(body, redirect)
