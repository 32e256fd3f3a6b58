"""Loop collapsing: two nested loops over contiguous memory become one."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import (
    memory_accesses_of,
)
from autopar.analysis.ir import Body, Expr, Stmt
from autopar.analysis.ir.algebra import ZERO, op, times
from autopar.analysis.ir.traversal import (
    assigned,
    expressions,
    has_loop,
    rewrite,
    walk,
)
from autopar.analysis.passes.manager import PassContext


def _inner_loop(outer: Stmt) -> ir.For | None:
    """The one loop that makes up the body of another, if its range does not depend on that one."""
    if (
        isinstance(outer, ir.For)
        and len(outer.body) == 1
        and isinstance(inner := outer.body[0], ir.For)
    ):
        return None if outer.index in inner.start.variables | inner.stop.variables else inner
    return None


def collapse(program: ir.Program, context: PassContext) -> ir.Program:
    """Makes one loop of two that walk contiguous memory and use their indices for nothing else."""
    return replace(program, body=rewrite(program.body, _collapsed))


def _collapsed(outer: Stmt) -> Body:
    inner = _inner_loop(outer)
    if (
        inner is None
        or not isinstance(outer, ir.For)
        or has_loop(inner.body)
        or {outer.start, inner.start} != {ZERO}
    ):
        return (outer,)
    pair, flat, varying = {outer.index, inner.index}, replace(outer.index), assigned([outer])
    merged: dict[Stmt, tuple[ir.Array, tuple[Expr, ...]]] = {}
    for statement in walk(inner.body):
        access = next(memory_accesses_of(statement), None)
        parts = list(expressions(statement))
        if access and access.array and any(index.variables & pair for index in access.indices):
            array, indices = access.array, access.indices
            if not pair <= set(indices) or sum(bool(i.variables & pair) for i in indices) > 2:
                return (outer,)
            slow, fast = indices.index(outer.index), indices.index(inner.index)
            is_dense = (
                array.strides[slow] == times(array.strides[fast], inner.stop)
                and array.shape[fast] == inner.stop
            )
            if not is_dense or any(part.variables & varying for part in array.parts):
                return (outer,)
            shape = [
                times(n, array.shape[slow]) if k == fast else n for k, n in enumerate(array.shape)
            ]
            rest = [k for k in range(len(shape)) if k != slow]
            array = replace(
                array,
                shape=tuple(shape[k] for k in rest),
                strides=tuple(array.strides[k] for k in rest),
            )
            merged[statement] = array, tuple(flat if k == fast else indices[k] for k in rest)
            parts = [statement.value] if isinstance(statement, ir.Store) else []
        if any(part.variables & pair for part in parts):
            return (outer,)
    # Unless some access is always made, nothing says that the product of the lengths is in range.
    if not any(statement in merged for statement in inner.body):
        return (outer,)

    def flattened(s: Stmt) -> Body:
        if s in merged and isinstance(s, ir.Store | ir.Assign):
            array, indices = merged[s]
            return (
                replace(s, array=array, indices=indices)
                if isinstance(s, ir.Store)
                else replace(s, value=ir.Load(array, indices)),
            )
        return (s,)

    count = times(op("max", outer.stop, 0), op("max", inner.stop, 0))
    fused = tuple(dict.fromkeys((*outer.fused, inner.span, *inner.fused)))
    return (
        replace(outer, index=flat, stop=count, body=rewrite(inner.body, flattened), fused=fused),
    )
