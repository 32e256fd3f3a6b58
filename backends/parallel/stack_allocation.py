"""Escape analysis: a small array that is only ever indexed lies on the stack, and costs nothing."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.ir import Body, Stmt, Var
from autopar.analysis.ir.parallel import ParallelFor
from autopar.analysis.ir.traversal import assigned, reads, rewrite, used, walk
from autopar.analysis.passes.manager import PassContext

_LARGEST, _MOST_IN_ALL = 1 << 10, 32 << 10  # bytes


def allocate_on_stack(program: ir.Program, context: PassContext) -> ir.Program:
    statements = list(walk(program.body))
    small = [s for s in statements if isinstance(s, ir.Allocate) and 0 < _size(s) <= _LARGEST]
    if not small or any(isinstance(s, ir.RecursiveFunction) for s in statements):
        return program
    escaping = set[Var]().union(*map(_escaping, statements))
    chosen, room = set[Stmt](), _MOST_IN_ALL
    for allocation in reversed(small):  # those in loops tend to come last
        if escaping.isdisjoint((allocation.owner, allocation.data)) and _size(allocation) <= room:
            chosen.add(allocation)
            room -= _size(allocation)

    def placed(s: Stmt) -> Body:
        return (replace(s, place="stack") if s in chosen and isinstance(s, ir.Allocate) else s,)

    return replace(program, body=rewrite(program.body, placed)) if chosen else program


def _size(allocation: ir.Allocate) -> int:
    size = allocation.size
    return size.value if isinstance(size, ir.Const) and allocation.place == "arena" else 0


def _escaping(s: Stmt) -> frozenset[Var]:
    match s:
        case ir.Assign(_, ir.Load()) | ir.ExternalCall():
            return frozenset()
        case ir.Store():
            return s.value.variables
        case ParallelFor(chunks=chunks):
            # Chunks may run in another process, which is sent buffers and not stacks.
            return frozenset((used([s]) - assigned([s])) | assigned(chunks.opening))
    return reads(s)
