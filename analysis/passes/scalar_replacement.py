"""Scalar replacement: keeps in a variable an element that a loop uses as a scalar."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, MemoryAccess, memory_accesses
from autopar.analysis.ir import Assign, Body, Expr, Load, Stmt, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    all_of,
    constant,
    differs,
    minus,
    op,
    substitute,
)
from autopar.analysis.ir.traversal import assigned, open_exits, rewrite
from autopar.analysis.passes.manager import PassContext


def replace_scalars(program: ir.Program, context: PassContext) -> ir.Program:
    return replace(
        program, body=rewrite(program.body, partial(_in_registers, context.dependences.aliasing))
    )


def _in_registers(aliasing: Aliasing, loop: Stmt) -> Body:
    # A loop that a back end has made may run in chunks whose cells are never merged.
    if not isinstance(loop, ir.For) or loop.plan:
        return (loop,)
    varying, every = assigned(loop.body), memory_accesses(loop.body)
    for write in every:
        array = write.array
        if not (write.writes and array) or any(
            p.variables & varying for p in (*array.parts, *write.indices)
        ):
            continue
        rivals = [access for access in every if aliasing.may_overlap(access.owner, write.owner)]
        if any(loop.index in part.variables for part in array.parts) or any(
            t.array != array for t in rivals
        ):
            continue
        is_fixed = not any(loop.index in index.variables for index in write.indices)
        if is_fixed:
            found = _accumulator(loop, array, write, rivals, aliasing.is_shared(write.owner))
        else:
            found = _previous_element(loop, array, write, rivals)
        if found:
            before, loop, after = found
            return (*before, *_in_registers(aliasing, loop), *after)
    return (loop,)


def _if_valid(loop: ir.For, array: ir.Array, indices: tuple[Expr, ...], body: Body) -> Body:
    """Guards an access that the loop's own checks would have covered."""
    inside = (
        op("within", index, length) for index, length in zip(indices, array.shape, strict=True)
    )
    return (ir.If(all_of([op("lt", loop.start, loop.stop), *inside]), body, (), loop.span),)


def _preload(loop: ir.For, array: ir.Array, indices: tuple[Expr, ...], cell: Var) -> Body:
    first = Var(array.name, array.kind)
    load = (Assign(first, Load(array, indices), loop.span), Assign(cell, first, loop.span))
    return (
        Assign(cell, constant(array.kind, 0), loop.span),
        *_if_valid(loop, array, indices, load),
    )


def _accumulator(
    loop: ir.For, array: ir.Array, write: MemoryAccess, rivals: list[MemoryAccess], is_shared: bool
) -> tuple[Body, ir.For, Body] | None:
    """An element that every iteration updates, as in `out[i] += a[i, k]` in the loop over k."""
    mine = {access.statement for access in rivals if access.indices == write.indices}
    others = [access for access in rivals if access.statement not in mine]
    is_apart = all(
        any(op("ne", x, y) == TRUE for x, y in zip(t.indices, write.indices, strict=True))
        for t in others
    )
    if not is_apart or open_exits(loop.body):
        return None
    cell, last = Var(array.name, array.kind, "cell"), Var(array.name, array.kind)

    def through_cell(s: Stmt) -> Body:
        if s in mine and isinstance(s, ir.Store | Assign):
            return (
                Assign(cell, s.value, s.span)
                if isinstance(s, ir.Store)
                else Assign(s.target, cell, s.span),
            )
        return (s,)

    before = _preload(loop, array, write.indices, cell)
    store: Body = (ir.Store(array, write.indices, last, write.statement.span),)
    if is_shared and not any(isinstance(s, ir.Store) and s in mine for s in loop.body):
        # The loop may never write the element, while another thread does.
        first = Var(array.name, array.kind)
        before = (*before, Assign(first, cell, loop.span))
        store = (ir.If(differs(last, first), store, (), loop.span),)
    changed = replace(loop, body=rewrite(loop.body, through_cell))
    after = _if_valid(loop, array, write.indices, (Assign(last, cell, loop.span), *store))
    return before, changed, after


def _previous_element(
    loop: ir.For, array: ir.Array, write: MemoryAccess, rivals: list[MemoryAccess]
) -> tuple[Body, ir.For, Body] | None:
    """The element that the previous iteration wrote, as in `a[i] = a[i - 1] + b[i]`."""
    store = write.statement
    if (
        store not in loop.body
        or not isinstance(store, ir.Store)
        or sum(t.writes for t in rivals) > 1
    ):
        return None
    previous = tuple(
        substitute(index, {loop.index: minus(loop.index, 1)}) for index in write.indices
    )
    earlier = loop.body[: loop.body.index(store)]
    load = next(
        (t.statement for t in rivals if t.indices == previous and t.statement in earlier), None
    )
    if not isinstance(load, Assign):
        return None
    cell = Var(f"{array.name}[…]", array.kind, "cell")
    changed = {
        load: (replace(load, value=cell),),
        store: (store, Assign(cell, store.value, store.span)),
    }
    body = tuple(new for s in loop.body for new in changed.get(s, (s,)))
    first = tuple(substitute(index, {loop.index: loop.start}) for index in previous)
    return _preload(loop, array, first, cell), replace(loop, body=body), ()
