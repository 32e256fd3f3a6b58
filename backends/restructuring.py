"""Chooses, for each serial loop, whether it runs in tiles, in waves, or as it stands."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.algebra import op
from autopar.analysis.array_folds import verdict_with_folds
from autopar.analysis.dependence import Dependences
from autopar.analysis.ir import Body, Stmt
from autopar.analysis.pipeline import clean
from autopar.analysis.sweeps import sweeps_of
from autopar.analysis.traversal import copied, has_loop, map_bodies, rewrite, walk
from autopar.backends.buffers import with_buffers_outside
from autopar.backends.jamming import jam_all
from autopar.backends.packing import pack
from autopar.backends.sinking import sink
from autopar.backends.tasks import run_colors_together
from autopar.backends.waves import Reordering

# From this many columns on, tiles of a column sum beat a private copy for each thread.
_WIDE = 1 << 14
_LARGEST_COPIED = 1500


def restructure(program: ir.Program, *, is_eager: bool) -> ir.Program:
    program = pack(clean(sink(program)))
    dependences = Dependences(program)

    def visit(body: Body) -> Body:
        return tuple(new for statement in body for new in restructured(statement))

    def restructured(loop: Stmt) -> Body:
        if not isinstance(loop, ir.For) or not has_loop(loop.body):
            return (map_bodies(loop, visit),)
        if loop.plan:
            return (loop,)
        verdict, folds = verdict_with_folds(loop, dependences)
        if not verdict.conflict and not folds:
            return (loop,)
        as_it_stands = (loop if folds else map_bodies(loop, visit),)
        return (
            _reordered(loop, as_it_stands, dependences, is_eager, has_folds=bool(folds))
            or as_it_stands
        )

    program = clean(replace(program, body=visit(program.body)))
    program = replace(program, body=jam_all(program.body, Dependences(program)))
    return run_colors_together(program, is_eager=is_eager)


def _reordered(
    loop: ir.For, as_it_stands: Body, dependences: Dependences, is_eager: bool, *, has_folds: bool
) -> Body | None:
    hoisted = with_buffers_outside(loop)
    if hoisted is None or sum(1 for _ in walk(loop.body)) > _LARGEST_COPIED:
        return None
    buffers, bare = hoisted
    if buffers:
        whole = rewrite(
            dependences.program.body, lambda s: (*buffers, bare) if _is_same(s, loop) else (s,)
        )
        dependences = Dependences(replace(dependences.program, body=whole))
    found = sweeps_of(bare, dependences)
    loops = [sweep.loop for sweep in found.sweeps if sweep.loop] if found else []
    if not found or not loops or (has_folds and not found.are_positions_independent):
        return None
    reordering = Reordering(bare, found, dependences, is_eager)
    if not found.are_positions_independent:
        are_parallel = not any(dependences.verdict(sweep).conflict for sweep in loops)
        condition, body = reordering.in_waves(has_parallel_sweeps=are_parallel)
    elif has_folds:
        condition, body = op("le", _WIDE, reordering.extent), reordering.in_tiles()
    else:
        return (*reordering.prologue, *buffers, *reordering.in_tiles())
    return (
        *reordering.prologue,
        ir.If(condition, copied((*buffers, *body)), as_it_stands, loop.span),
    )


def _is_same(statement: Stmt, loop: ir.For) -> bool:
    return isinstance(statement, ir.For) and statement.index is loop.index
