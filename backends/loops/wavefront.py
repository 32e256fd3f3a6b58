"""Wavefront pipelining of serial sweeps, as in Gauss-Seidel or a dynamic program.

A thread carries a few steps across the positions together, each trailing the one before, and the
next thread follows it, a wave behind, with the next few steps.
"""

from __future__ import annotations

from autopar.analysis.dependence.distances import SkewedLoop
from autopar.analysis.ir import Body, Expr, Var
from autopar.analysis.ir.algebra import all_of, minus, op, plus, times
from autopar.analysis.ir.types import ScalarType
from autopar.backends.loops.skew import FAR, SkewedNest, ceiling, clamp
from autopar.backends.schedule.loop_kinds import MOST_IN_STEP, THREADS, LoopKind

_MOST_STEPS = 16
_FEWEST_POSITIONS = 8  # for each that a step trails by


def is_worthwhile(r: SkewedNest) -> Expr:
    """Loops inside may group their sums otherwise in the other order, so threads play no part."""
    is_long = (
        [] if r.force_parallel else [op("le", _FEWEST_POSITIONS * max(r.found.lag, 1), r.extent)]
    )
    return all_of(
        [op("le", 2, r.steps), op("lt", r.steps, FAR), r.has_work_for(8, r.steps), *is_long]
    )


def in_a_pipeline(r: SkewedNest) -> Body:
    loop, out = r.loop, r.builder()
    # A thread must be well across before the first of the others needs to follow it again.
    room = op("floordiv", r.extent, times(THREADS, 4))
    width = out.size("width", r.tuned("width", clamp(1, r.wave_width, room)))
    depth = out.size(
        "depth", r.tuned("depth", clamp(1, op("floordiv", room, max(r.found.lag, 1)), _MOST_STEPS))
    )
    most = op("max", times(op("floordiv", MOST_IN_STEP, THREADS), THREADS), MOST_IN_STEP // 2)
    length = out.size("length", times(most, depth))

    number, chunk, body = Var("round", ScalarType.I64), Var("chunk", ScalarType.I64), r.builder()
    start = body.name("start", plus(loop.start, times(number, length)))
    steps = body.size("steps", op("min", minus(loop.stop, start), length))
    even = times(ceiling(steps, times(depth, THREADS)), THREADS)
    chunks = body.size("chunks", op("min", op("min", even, most), steps))
    share = r.builder(r.keep_cells(body))
    body.emit(*r.scalar_steps(start, plus(start, steps), checks=True))
    at_end = r.keep_cells(body)

    first, end = (
        share.name("step", plus(start, op("floordiv", times(k, steps), chunks)))
        for k in (chunk, plus(chunk, 1))
    )
    share.emit(*r.scalar_steps(start, first, checks=False))
    wave, wave_number = r.builder(r.keep_cells(share)), Var("wave", ScalarType.I64)
    # Every share goes from the first wave to the last, so that all agree on each one's number.
    reach = plus(r.extent, times(steps, r.found.lag), max(s.delay for s in r.found.sweeps))
    waves = share.size("waves", ceiling(reach, width))
    low, high = wave.slice(wave_number, waves, r.found.first, width)

    def positions(sweep: SkewedLoop) -> tuple[Expr, Expr]:
        behind = plus(times(minus(loop.index, start), r.found.lag), sweep.delay)
        return minus(low, behind), minus(high, behind)

    wave.emit(*r.steps_within(first, end, positions))
    share.emit(r.counted(wave_number, waves, wave, LoopKind.IN_STEP))
    body.emit(r.counted(chunk, chunks, share, LoopKind.PIPELINE), *at_end)
    return (*out, r.counted(number, ceiling(r.steps, length), body, LoopKind.BOOKKEEPING))
