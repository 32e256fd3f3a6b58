"""Copy elision: a new vector takes over the memory of the dying list that it would copy."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Assign, Body
from autopar.analysis.ir.algebra import ZERO, integer
from autopar.analysis.ir.traversal import map_bodies, used
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext


def elide_copies(program: ir.Program, context: PassContext) -> ir.Program:
    dependences = context.dependences

    def visit(body: Body) -> Body:
        result: list[ir.Stmt] = []
        for statement in body:
            result.append(map_bodies(statement, visit))
            if isinstance(statement, ir.For):
                copy = _copied_arrays(statement)
                if copy and _dies_in(statement, copy[0], dependences):
                    _take_over(result, *copy)
        return tuple(result)

    return replace(program, body=visit(program.body))


def _copied_arrays(loop: ir.For) -> tuple[ir.Array, ir.Array] | None:
    match loop.body:
        case (Assign(item, ir.Load(source, (read,))), ir.Store(target, (written,), value)):
            is_whole = loop.start == ZERO and source.shape == target.shape == (loop.stop,)
            is_dense = source.strides == target.strides == (integer(source.kind.size),)
            if value is item and read is written is loop.index and is_whole and is_dense:
                return source, target
    return None


def _dies_in(loop: ir.For, array: ir.Array, dependences: Dependences) -> bool:
    aliasing = dependences.aliasing
    pointers = (v for v in dependences.live_after[loop.index] if v.kind is ScalarType.POINTER)
    origins = aliasing.origins(array.owner)
    return not any(aliasing.reached_by(pointer) & origins for pointer in pointers)


def _take_over(statements: list[ir.Stmt], source: ir.Array, target: ir.Array) -> None:
    """Replaces the copy, which is the last statement, if the target was allocated just for it."""
    items = ir.ListField(source.owner, ScalarType.POINTER)
    is_list = any(
        isinstance(s, Assign) and (s.target, s.value) == (source.data, items) for s in statements
    )
    for position, s in enumerate(statements):
        if (
            is_list
            and isinstance(s, ir.Allocate)
            and (s.owner, s.data) == (target.owner, target.data)
        ):
            if used(statements[position + 1 : -1]).isdisjoint((s.owner, s.data)):
                statements[-1:] = (
                    Assign(s.owner, source.owner, s.span),
                    Assign(s.data, source.data, s.span),
                )
                del statements[position]
            return
