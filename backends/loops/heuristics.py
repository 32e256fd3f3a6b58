"""Chooses whether each serial loop runs in tiles, in trapezoids, in a pipeline or as it is."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dependence.array_reductions import verdict_with_array_reductions
from autopar.analysis.dependence.distances import skewed_body_of
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Body, Stmt
from autopar.analysis.ir.algebra import TRUE, op
from autopar.analysis.ir.traversal import (
    copied,
    has_loop,
    map_bodies,
    perfect_nest,
    reads,
    rewrite,
    walk,
)
from autopar.analysis.passes.interchange import jumps
from autopar.analysis.pipeline import apply, clean
from autopar.backends.loops import wavefront
from autopar.backends.loops.hoist_allocations import with_buffers_outside
from autopar.backends.loops.outer_vectorise import sink
from autopar.backends.loops.register_tile import jam_all
from autopar.backends.loops.skew import SkewedNest
from autopar.backends.loops.stage_array import pack
from autopar.backends.loops.task_parallel import run_colors_together
from autopar.backends.loops.tile import in_tiles, is_streaming
from autopar.backends.loops.time_tile import in_trapezoids
from autopar.backends.loops.transposing import transpose

# From this many columns on, tiles of a column sum beat a private copy for each thread.
_WIDE = 1 << 14
_NARROW = 1 << 8  # the same, where no rows pass through that tiles would cut into short runs
_LARGEST_COPIED = 1500


def restructure(program: ir.Program, *, force_parallel: bool) -> ir.Program:
    program = pack(clean(sink(apply(transpose, program))))
    dependences = Dependences(program)

    def visit(body: Body) -> Body:
        return tuple(new for statement in body for new in restructured(statement))

    def restructured(loop: Stmt) -> Body:
        if not isinstance(loop, ir.For) or not has_loop(loop.body):
            return (map_bodies(loop, visit),)
        if loop.plan:
            return (loop,)
        verdict, folds = verdict_with_array_reductions(loop, dependences)
        if not verdict.conflict and not folds:
            return (loop,)
        if not folds and (exchanged := _with_sweep_outside(loop, dependences)):
            within = Dependences(_with_loop_replaced(program, loop, (exchanged,)))
            (steps,) = exchanged.body
            assert isinstance(steps, ir.For)
            return (
                replace(
                    exchanged,
                    body=_reordered(
                        steps, (steps,), within, force_parallel, has_array_reductions=False
                    )
                    or (steps,),
                ),
            )
        as_it_stands = (loop if folds else map_bodies(loop, visit),)
        return (
            _reordered(
                loop, as_it_stands, dependences, force_parallel, has_array_reductions=bool(folds)
            )
            or as_it_stands
        )

    program = clean(replace(program, body=visit(program.body)))
    program = replace(
        program, body=jam_all(program.body, Dependences(program), force_parallel=force_parallel)
    )
    return run_colors_together(program, force_parallel=force_parallel)


def _reordered(
    loop: ir.For,
    as_it_stands: Body,
    dependences: Dependences,
    force_parallel: bool,
    *,
    has_array_reductions: bool,
) -> Body | None:
    hoisted = with_buffers_outside(loop)
    if hoisted is None or sum(1 for _ in walk(loop.body)) > _LARGEST_COPIED:
        return None
    buffers, bare = hoisted
    if buffers:
        dependences = Dependences(_with_loop_replaced(dependences.program, loop, (*buffers, bare)))
    found = skewed_body_of(bare, dependences)
    loops = [sweep.loop for sweep in found.sweeps if sweep.loop] if found else []
    if not found or not loops or (has_array_reductions and not found.are_positions_independent):
        return None
    choices = dependences.program.choices
    if not choices.allows(loop.span, "tiled", True):
        return None
    reordering = SkewedNest(bare, found, dependences, force_parallel=force_parallel)
    verdicts = {sweep: dependences.verdict(sweep.loop) for sweep in found.sweeps if sweep.loop}
    if has_array_reductions:
        condition, body = (
            op("le", _WIDE if is_streaming(loop) else _NARROW, reordering.extent),
            in_tiles(reordering),
        )
    elif found.are_positions_independent:
        return (*reordering.prologue, *buffers, *in_tiles(reordering))
    elif all(verdict.is_free for verdict in verdicts.values()):
        guards = {sweep: verdict.guard for sweep, verdict in verdicts.items()}
        return (*reordering.prologue, *buffers, *in_trapezoids(reordering, guards))
    else:
        condition, body = wavefront.is_worthwhile(reordering), wavefront.in_a_pipeline(reordering)
    return (
        *reordering.prologue,
        ir.If(condition, copied((*buffers, *body)), as_it_stands, loop.span),
    )


def _with_sweep_outside(loop: ir.For, dependences: Dependences) -> ir.For | None:
    """Turns a loop inside out where it steps along memory and the nest in it cuts across.

    A tile can then be narrow on both of the nest's axes.
    """
    loops, body = perfect_nest(loop)
    if len(loops) != 3 or loop.index in reads(loops[1]) or has_loop(body):
        return None
    across = sum(jumps(touch, loops[2].index) for touch in memory_accesses(body) if touch.array)
    exchanged = replace(loops[1], body=(replace(loop, body=(loops[2],)),))
    if not across or dependences.carried(loop) or any(isinstance(s, ir.Check) for s in walk(body)):
        return None
    verdict = dependences.verdict(exchanged)
    is_legal = verdict.is_free and verdict.guard == TRUE
    return (
        exchanged
        if is_legal and dependences.program.choices.allows(loop.span, "swap", True)
        else None
    )


def _with_loop_replaced(program: ir.Program, loop: ir.For, statements: Body) -> ir.Program:
    def replaced(s: Stmt) -> Body:
        return statements if isinstance(s, ir.For) and s.index is loop.index else (s,)

    return replace(program, body=rewrite(program.body, replaced))
