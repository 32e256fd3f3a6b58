"""Loop tiling of sweeps with independent positions: each tile takes all the steps alone."""

from __future__ import annotations

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.ir import Body, Var
from autopar.analysis.ir.algebra import integer, select, times
from autopar.analysis.ir.traversal import has_loop
from autopar.analysis.ir.types import ScalarType
from autopar.backends.loops.skew import SkewedNest, ceiling
from autopar.backends.schedule.loop_kinds import THREADS, LoopKind

_STRIDED, _SHORTEST = 16, 64  # positions, where each is a single element
# The work of one step on one tile. Rows that only pass through want a longer run to prefetch.
_WORK, _STREAMING_WORK = 16_000, 32_000


def is_streaming(loop: ir.For) -> bool:
    """Whether each step has rows of its own, in some array."""
    sweeps = [s for s in loop.body if isinstance(s, ir.For)]
    return any(
        loop.index in index.variables for t in memory_accesses(sweeps) for index in t.indices
    )


def in_tiles(r: SkewedNest) -> Body:
    loop, out = r.loop, r.builder()
    is_flat = not any(has_loop(sweep.body) for sweep in r.moving)
    width = ceiling(integer(_STREAMING_WORK if is_streaming(loop) else _WORK), r.work_each)
    unit = _SHORTEST if is_flat and not r.force_parallel else 1
    if is_flat and any(a.strides[axis] != integer(a.kind.size) for a, axis in r.found.axes):
        width, unit = integer(_STRIDED), min(unit, _STRIDED)
    # As many tiles for each thread, and each a whole number of cache lines.
    count = out.size(
        "tiles", times(ceiling(r.extent, times(out.size("width", width), THREADS)), THREADS)
    )
    width = times(ceiling(ceiling(r.extent, count), unit), unit)
    width = out.size("width", r.tuned("width", select(r.has_work_for(2, r.steps), width, r.extent)))
    count = out.size("tiles", ceiling(r.extent, width))

    tile, number = r.builder(r.keep_cells(out)), Var("tile", ScalarType.I64)
    out.emit(*r.scalar_steps(loop.start, loop.stop, checks=True))
    at_end = r.keep_cells(out)
    edges = tile.slice(number, count, r.found.first, width)
    tile.emit(*r.steps_within(loop.start, loop.stop, lambda _: edges))
    return (*out, r.counted(number, count, tile, LoopKind.TILES), *at_end)
