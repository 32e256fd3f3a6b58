"""Time tiling of parallel sweeps: several steps of a stencil in one pass through memory.

Each thread takes a run of positions through a round of steps, keeping clear of its neighbours by
a little more in each: a trapezoid. The triangles left between those are filled in next. Within
either, the steps go across together in waves, so that the rows in use stay in the cache.
"""

from __future__ import annotations

from autopar.analysis.dependence.distances import SkewedLoop
from autopar.analysis.ir import Body, Expr, Var
from autopar.analysis.ir.algebra import ONE, TRUE, integer, minus, op, plus, select, times
from autopar.analysis.ir.types import ScalarType
from autopar.backends.loops.skew import SkewedNest, ceiling, clamp
from autopar.backends.schedule.loop_kinds import THREADS, LoopKind

# What a thread may count on of its core's own cache, and of the shared one.
_NEAR_BYTES, _FAR_BYTES = 384 << 10, 3 << 20
_FEWEST_STEPS, _MOST_STEPS = 4, 32
# The triangles have fewer threads than the trapezoids, so they must be much narrower.
_SLENDERNESS = 6


def in_trapezoids(r: SkewedNest, guards: dict[SkewedLoop, Expr]) -> Body:
    """`guards` hold where a sweep's iterations are independent. Where not, one thread goes on."""
    loop, found, out = r.loop, r.found, r.builder()
    slope = max(found.lag + found.lead, 1)
    margin = max(s.delay for s in found.sweeps) + max(s.advance for s in found.sweeps)
    parts = clamp(1, THREADS, op("floordiv", r.extent, slope + margin))
    parts = out.size(
        "parts", select(r.has_work_for(2, op("min", r.steps, _FEWEST_STEPS)), parts, ONE)
    )
    part_width = out.size("part_width", op("floordiv", r.extent, parts))
    row_bytes = out.size("row_bytes", r.bytes_at_a_position)
    near, far = (
        out.size("rows", op("floordiv", size, row_bytes)) for size in (_NEAR_BYTES, _FAR_BYTES)
    )
    fits = op("le", part_width, near)
    # Rows too long for several steps to stay near are at least passed from one sweep to the next.
    is_long = op("lt", near, 4 * _FEWEST_STEPS)
    width = select(
        is_long, op("floordiv", near, 2), op("min", r.wave_width, op("floordiv", near, 4))
    )
    width = out.size(
        "width", r.tuned("width", select(fits, times(r.extent, 4), op("max", width, 1)))
    )
    near_depth, far_depth = (
        op("floordiv", minus(rows, plus(width, margin)), max(found.lag, 1)) for rows in (near, far)
    )
    depth = select(op("le", _FEWEST_STEPS, near_depth), near_depth, far_depth)
    depth = r.tuned("depth", clamp(2, select(fits, integer(_MOST_STEPS), depth), _MOST_STEPS))
    slender = op(
        "floordiv", minus(part_width, margin), slope * (1 if r.force_parallel else _SLENDERNESS)
    )
    depth = out.size("depth", select(op("eq", parts, 1), depth, clamp(1, depth, slender)))

    number, phase, part = (Var(name, ScalarType.I64) for name in ("round", "phase", "part"))
    body = r.builder()
    start = body.name("start", plus(loop.start, times(number, depth)))
    steps = body.size("steps", op("min", minus(loop.stop, start), depth))
    trapezoid = r.builder(r.keep_cells(body))
    is_apart = Var("is_apart", ScalarType.BOOL, "cell")

    def guarded(sweep: SkewedLoop) -> Body:
        w = r.builder()
        w.set(is_apart, op("and", w.read(is_apart), guards.get(sweep, TRUE)))
        return tuple(w)

    body.set(is_apart, TRUE)
    body.emit(*r.scalar_steps(start, plus(start, steps), checks=True, instead=guarded))
    count = body.size("count", select(body.name("is_apart", is_apart), parts, ONE))
    at_end = r.keep_cells(body)

    # A triangle stands on the upper edge of a trapezoid.
    is_triangle = op("eq", phase, 1)
    low, high = trapezoid.slice(part, count, found.first, part_width)
    low = trapezoid.position("low", select(is_triangle, high, low))
    origin = trapezoid.position(
        "origin", select(is_triangle, high, plus(found.first, times(part, part_width)))
    )
    length = select(
        is_triangle, times(steps, found.lead), select(op("eq", count, 1), r.extent, part_width)
    )
    waves = trapezoid.size(
        "waves", op("max", ceiling(plus(length, times(steps, found.lag), margin), width), 1)
    )
    wave, wave_number = r.builder(r.keep_cells(trapezoid)), Var("wave", ScalarType.I64)
    wave_low, wave_high = wave.slice(wave_number, waves, origin, width)

    def positions(sweep: SkewedLoop) -> tuple[Expr, Expr]:
        behind = plus(times(minus(loop.index, start), found.lag), sweep.delay)
        ahead = plus(times(minus(loop.index, start), found.lead), sweep.advance)
        first = select(is_triangle, minus(low, behind), plus(low, ahead))
        end = select(is_triangle, plus(high, ahead), minus(high, behind))
        return op("max", first, minus(wave_low, behind)), op("min", end, minus(wave_high, behind))

    wave.emit(*r.steps_within(start, plus(start, steps), positions))
    trapezoid.emit(r.counted(wave_number, waves, wave, LoopKind.BOOKKEEPING))
    trapezoids = r.counted(part, minus(count, phase), trapezoid, LoopKind.TIME_TILES)
    body.emit(r.counted(phase, integer(2), [trapezoids], LoopKind.BOOKKEEPING), *at_end)
    return (*out, r.counted(number, ceiling(r.steps, depth), body, LoopKind.BOOKKEEPING))
