"""Allocation hoisting: takes allocations out of a loop, so that its steps share buffers."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses_of
from autopar.analysis.ir import Assign, Body, Stmt, Var
from autopar.analysis.ir.traversal import assigned, readers, walk


def with_buffers_outside(loop: ir.For) -> tuple[Body, ir.For] | None:
    """What must come before the loop, and the loop. None if some allocation has to stay."""
    before: list[Stmt] = []
    body: list[Stmt] = []
    varying = assigned([loop])
    for statement in loop.body:
        if not isinstance(statement, ir.Allocate):
            body.append(statement)
            continue
        steps = _lifetime(statement.owner, loop.body)
        if statement.zeroed or statement.size.variables & varying or steps is None:
            return None
        if steps == 1:
            before.append(statement)
            continue
        # The buffers go round, and each step takes the one that has waited longest.
        buffers = [
            replace(statement, owner=replace(statement.owner), data=replace(statement.data))
            for _ in range(steps)
        ]
        before += buffers
        for taken, pointers in (
            (statement.owner, [b.owner for b in buffers]),
            (statement.data, [b.data for b in buffers]),
        ):
            cells = [Var(taken.name, taken.kind, "cell") for _ in buffers]
            values = [taken, *(replace(taken) for _ in buffers[1:])]
            before += [
                Assign(cell, pointer, loop.span)
                for cell, pointer in zip(cells, pointers, strict=True)
            ]
            body += [
                Assign(value, cell, loop.span) for value, cell in zip(values, cells, strict=True)
            ]
            body += [
                Assign(cell, value, loop.span)
                for cell, value in zip(cells, [*values[1:], taken], strict=True)
            ]
    return tuple(before), replace(loop, body=tuple(body))


def _lifetime(owner: Var, body: Body) -> int | None:
    """At most how many steps see one allocation, if it moves from cell to cell in every step."""
    holders, size = {owner}, 0
    while size != (size := len(holders)):
        for s in readers(body, holders):
            if not next(memory_accesses_of(s), None):
                if not (isinstance(s, Assign) and isinstance(s.value, Var) and s in body):
                    return None
                holders.add(s.target)
    cells = [holder for holder in holders if holder.is_cell]
    writes = [s.target for s in walk(body) if isinstance(s, Assign) and s.target in cells]
    return 1 + len(cells) if len(writes) == len(cells) else None
