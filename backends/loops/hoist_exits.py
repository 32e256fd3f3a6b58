"""Exit hoisting: finds the iteration that takes a side exit before the loop has done any work.

Where only counters decide, as in `step % 50 == 0`, an inspector runs them ahead and stops the
kernel at once. The host then asks for just the iterations before that one. So no work is rolled
back, and the loop itself has no check in the way of tiling or threads.
"""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.ir import Body, Stmt, Var
from autopar.analysis.ir.algebra import ZERO
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import (
    assigned,
    copied,
    has_loop,
    in_order,
    map_bodies,
    reads,
    rewrite,
    rewrite_top_down,
    used,
    walk,
)
from autopar.analysis.passes.manager import PassContext
from autopar.backends.schedule.loop_kinds import LoopKind


def hoist_exits(program: ir.Program, context: PassContext) -> ir.Program:
    def change(s: Stmt) -> Body | None:
        if isinstance(s, ir.For | ir.While):
            return _hoisted(s) if isinstance(s, ir.For) and s.span.number == 0 else (s,)
        return None

    has_exits = any(map(_is_exit, walk(program.body)))
    return replace(program, body=rewrite_top_down(program.body, change)) if has_exits else program


def _is_exit(s: Stmt) -> bool:
    return isinstance(s, ir.Check) and s.ends_slice


def _hoisted(loop: ir.For) -> Body:
    ahead = sliced(_predictable(loop.body), _is_exit)
    exits = set(filter(_is_exit, walk(ahead)))
    cells = in_order(v for v in used(ahead) | assigned(ahead) if v.is_cell)
    # In a loop of scalars, the running values that decide may be all of the work.
    is_cheap = has_loop(loop.body) or not any(
        cell.kind.is_inexact for cell in cells if cell in assigned(ahead)
    )
    if not (exits and is_cheap) or loop.from_numpy:
        return (loop,)
    index, own = replace(loop.index), {cell: replace(cell) for cell in cells}
    opening: list[Stmt] = []
    for cell, copy in own.items():
        value = Var(cell.name, cell.kind)
        opening += [ir.Assign(value, cell, loop.span), ir.Assign(copy, value, loop.span)]

    def renamed(s: Stmt) -> Body:
        if isinstance(s, ir.Check):  # its second word tells the host the iteration
            return (replace(s, operands=(ZERO, index), ends_slice=False),)
        if isinstance(s, ir.Assign) and s.target in own:
            return (replace(s, target=own[s.target]),)
        return (s,)

    body = rewrite(copied(ahead, {loop.index: index, **own}), renamed)
    inspector = ir.For(index, loop.start, loop.stop, body, loop.span, plan=LoopKind.BOOKKEEPING)
    rest = rewrite(loop.body, lambda s: () if s in exits else (s,))
    return (*opening, inspector, replace(loop, body=rest))


def _predictable(body: Body) -> Body:
    """The assignments and exits that depend on no memory, were the loop never to end early."""
    unknown: set[Var] = set()

    def keep(statements: Body) -> Body:
        kept: list[Stmt] = []
        for s in statements:
            is_scalar = isinstance(s, ir.Assign) and not isinstance(s.value, ir.Load | ir.ListField)
            if (is_scalar or _is_exit(s) or isinstance(s, ir.If)) and unknown.isdisjoint(reads(s)):
                kept.append(map_bodies(s, keep))
            else:
                unknown.update(assigned([s]))
        return tuple(kept)

    while True:
        count, found = len(unknown), keep(body)
        if len(unknown) == count:
            return found
