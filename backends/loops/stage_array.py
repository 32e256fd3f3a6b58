"""Transposes an array ahead of a nest whose inner loops read it again and again across its rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, MemoryAccess, memory_accesses
from autopar.analysis.dataflow.cost import work_expression, work_of
from autopar.analysis.ir import Assign, Body, Stmt, Var
from autopar.analysis.ir.algebra import ZERO, cast, dense_strides, integer, op, product, times
from autopar.analysis.ir.decisions import Decisions
from autopar.analysis.ir.traversal import (
    assigned,
    bodies,
    copied,
    has_loop,
    map_bodies,
    open_exits,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.contraction import redirected
from autopar.analysis.passes.manager import PassContext
from autopar.backends.schedule.loop_kinds import LoopKind

_WORK_FOR_A_COPY = 200  # for each element
_LARGEST_COPIED = 400


def pack(program: ir.Program, context: PassContext) -> ir.Program:
    aliasing = context.dependences.aliasing

    def visit(body: Body) -> Body:
        return tuple(_packed(s, aliasing, program.choices) or map_bodies(s, visit) for s in body)

    return replace(program, body=visit(program.body))


def _packed(nest: Stmt, aliasing: Aliasing, choices: Decisions) -> Stmt | None:
    if (
        not isinstance(nest, ir.For)
        or open_exits(nest.body)
        or sum(1 for _ in walk(nest.body)) > _LARGEST_COPIED
    ):
        return None
    written, varying = {t.owner for t in memory_accesses(nest.body) if t.writes}, assigned([nest])
    axes: dict[ir.Array, set[int | None]] = {}
    for touch, loops in _innermost_reads(nest.body, (nest,)):
        assert touch.array
        moving = [
            axis for axis, index in enumerate(touch.indices) if loops[-1].index in index.variables
        ]
        moved = {variable for index in touch.indices for variable in index.variables & varying}
        counters = {loop.index for loop in loops}
        if moving:
            is_reread = len(moving) == 1 and moved < counters
            axes.setdefault(touch.array, set()).add(moving[0] if is_reread else None)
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
        if not choices.allows(nest.span, "pack", True):
            return None
        making, copy = _transposed(array, axis, nest.span)
        size = cast(product(array.shape), ScalarType.F64)
        is_worthwhile = op(
            "lt", op("mul", size, _WORK_FOR_A_COPY), work_expression(work_of([nest]))
        )
        return ir.If(
            is_worthwhile, (*making, *copied(redirected((nest,), array, copy))), (nest,), nest.span
        )
    return None


def _innermost_reads(
    body: Body, loops: tuple[ir.For, ...]
) -> Iterator[tuple[MemoryAccess, tuple[ir.For, ...]]]:
    for statement in body:
        if isinstance(statement, ir.For) and not has_loop(statement.body):
            reads = (
                touch
                for touch in memory_accesses(statement.body)
                if touch.array and not touch.writes
            )
            yield from ((touch, (*loops, statement)) for touch in reads)
            continue
        inside = (*loops, statement) if isinstance(statement, ir.For) else loops
        for inner in bodies(statement):
            yield from _innermost_reads(inner, inside)


def _transposed(array: ir.Array, fast: int, span: ir.Span) -> tuple[Body, ir.Array]:
    owner, data, element = (
        Var(array.name, ScalarType.POINTER),
        Var(array.name, ScalarType.POINTER),
        Var(array.name, array.kind),
    )
    order = (1 - fast, fast)
    copy = replace(
        array, owner=owner, data=data, strides=dense_strides(array.kind, array.shape, order)
    )
    indices = (Var("i", ScalarType.I64), Var("j", ScalarType.I64))
    body: Body = (
        Assign(element, ir.Load(array, indices), span),
        ir.Store(copy, indices, element, span),
    )
    for axis in reversed(order):
        body = (
            ir.For(indices[axis], ZERO, array.shape[axis], body, span, plan=LoopKind.BOOKKEEPING),
        )
    return (
        ir.Allocate(owner, data, times(product(array.shape), array.kind.size), False, span),
        *body,
    ), copy
