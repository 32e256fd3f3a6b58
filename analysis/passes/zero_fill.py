"""Zero-fill lowering: clears a new array with a loop that passes can see, or not at all.

An array that only gets scattered writes keeps the system's zeroed pages, which cost nothing until
they are accessed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.ir import Body, Stmt, Var
from autopar.analysis.ir.algebra import ZERO, constant, minus, plus, times
from autopar.analysis.ir.traversal import bodies, map_bodies, perfect_nest, used
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.contraction import _order_of as order_of
from autopar.analysis.passes.manager import PassContext


def fill_zeros(program: ir.Program, context: PassContext) -> ir.Program:
    def visit(body: Body) -> Body:
        return tuple(
            new for k, s in enumerate(body) for new in _cleared(map_bodies(s, visit), body[k + 1 :])
        )

    return replace(program, body=visit(program.body))


def _cleared(allocation: Stmt, rest: Body) -> Body:
    if not isinstance(allocation, ir.Allocate) or not allocation.zeroed:
        return (allocation,)
    stores = [(s, loops) for s, loops in _stores(rest) if s.array.data == allocation.data]
    array = next((store.array for store, loops in stores if _covers_its_array(store, loops)), None)
    order = order_of(array) if array else None
    # A view of part of it may be dense too, but does not have its size.
    if array is None or order is None or not is_whole(array, allocation):
        return (allocation,)
    first = next(s for s in rest if {allocation.owner, allocation.data} & used([s]))
    body: Body = ()
    if not _overwrites(first, array):
        indices = tuple(Var("i", ScalarType.I64) for _ in order)
        body = (ir.Store(array, indices, constant(array.kind, 0), allocation.span),)
        for axis in reversed(order):
            body = (
                ir.For(
                    indices[axis], ZERO, array.shape[axis], body, allocation.span, from_numpy=True
                ),
            )
    return (replace(allocation, zeroed=False), *body)


def is_whole(array: ir.Array, allocation: ir.Allocate) -> bool:
    size = allocation.size
    size = size.operands[1] if isinstance(size, ir.Op) and size.name == "select" else size
    return size == reduce(times, array.shape, plus(array.kind.size))


def _stores(
    body: Body, loops: tuple[ir.For, ...] = ()
) -> Iterator[tuple[ir.Store, tuple[ir.For, ...]]]:
    """The stores that are under no condition, with the loops around them."""
    for s in body:
        if isinstance(s, ir.Store):
            yield s, loops
        elif isinstance(s, ir.For | ir.Block):
            yield from _stores(bodies(s)[0], (*loops, s) if isinstance(s, ir.For) else loops)


def _covers_its_array(store: ir.Store, loops: Sequence[ir.For]) -> bool:
    """Whether it reaches all of the array, but for a margin."""
    reaching = [
        next(
            (
                x.index
                for x in loops
                if x.index in index.variables and isinstance(minus(x.stop, length), ir.Const)
            ),
            None,
        )
        for index, length in zip(store.indices, store.array.shape, strict=True)
    ]
    return None not in reaching and len(set(reaching)) == len(reaching)


def _overwrites(statement: Stmt, array: ir.Array) -> bool:
    loops, body = perfect_nest(statement)
    mine = [access for access in memory_accesses(body) if access.owner == array.owner]
    if len(mine) != 1 or not all(isinstance(s, ir.Assign | ir.Store | ir.Check) for s in body):
        return False
    ranges = {(loop.index, loop.stop) for loop in loops if loop.start == ZERO}
    is_only_use = array.owner not in used(s for s in body if s is not mine[0].statement)
    is_full = len(loops) == len(array.shape) and ranges == set(
        zip(mine[0].indices, array.shape, strict=False)
    )
    return mine[0].writes and mine[0].array == array and is_only_use and is_full
