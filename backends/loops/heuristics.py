"""Tiling heuristics: whether a serial loop gets tiles, time tiles, a wavefront or none."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dependence import graph
from autopar.analysis.dependence.distances import skewed_body_of
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Body, Stmt
from autopar.analysis.ir.algebra import op
from autopar.analysis.ir.traversal import (
    copied,
    has_loop,
    perfect_nest,
    rewrite,
    rewrite_top_down,
    walk,
)
from autopar.analysis.passes.interchange import interchanged, is_legal, jumps
from autopar.analysis.passes.manager import PassContext
from autopar.backends.loops import wavefront
from autopar.backends.loops.hoist_allocations import with_buffers_outside
from autopar.backends.loops.skew import SkewedNest
from autopar.backends.loops.tile import in_tiles, is_streaming
from autopar.backends.loops.time_tile import in_trapezoids

# From this many columns on, tiles of a column sum beat a private copy for each thread.
_WIDE = 1 << 14
_NARROW = 1 << 8  # the same, where no rows pass through that tiles would cut into short runs
_LARGEST_COPIED = 1500


def tile(program: ir.Program, context: PassContext) -> ir.Program:
    dependences = context.dependences

    def restructured(loop: Stmt) -> Body | None:
        if not isinstance(loop, ir.For) or not has_loop(loop.body):
            return None
        if loop.plan:
            return (loop,)
        node = graph.node_of(loop, dependences)
        array_reductions = node.array_reductions
        if not node.is_serial and not array_reductions:
            return (loop,)
        if not array_reductions and (exchanged := _inside_out(loop, dependences)):
            within = Dependences(_with_loop_replaced(program, loop, (exchanged,)))
            (steps,) = exchanged.body
            assert isinstance(steps, ir.For)
            return (
                replace(
                    exchanged,
                    body=_reordered(
                        steps, (steps,), within, context.force_parallel, has_array_reductions=False
                    )
                    or (steps,),
                ),
            )
        as_it_stands = (
            loop
            if array_reductions
            else replace(loop, body=rewrite_top_down(loop.body, restructured)),
        )
        return (
            _reordered(
                loop,
                as_it_stands,
                dependences,
                context.force_parallel,
                has_array_reductions=bool(array_reductions),
            )
            or as_it_stands
        )

    return replace(program, body=rewrite_top_down(program.body, restructured))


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
    decisions = dependences.program.decisions
    if not decisions.allows(loop.span, "tiled", True):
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


def _inside_out(loop: ir.For, dependences: Dependences) -> ir.For | None:
    """Turns a loop inside out where it steps along memory and the nest in it cuts across.

    A tile can then be narrow on both of the nest's axes.
    """
    loops, body = perfect_nest(loop)
    if len(loops) != 3 or has_loop(body) or any(isinstance(s, ir.Check) for s in walk(body)):
        return None
    is_strided = any(jumps(each, loops[2].index) for each in memory_accesses(body) if each.array)
    swapped = interchanged(loop, dependences) if is_strided else None
    if swapped is None or dependences.carried(loop) or not is_legal(loop, swapped, dependences):
        return None
    return swapped if dependences.program.decisions.allows(loop.span, "swap", True) else None


def _with_loop_replaced(program: ir.Program, loop: ir.For, statements: Body) -> ir.Program:
    def replaced(s: Stmt) -> Body:
        return statements if isinstance(s, ir.For) and s.index is loop.index else (s,)

    return replace(program, body=rewrite(program.body, replaced))
