"""Software prefetching of the scattered elements that a loop needs some iterations later."""

from __future__ import annotations

from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.cost import work_of
from autopar.analysis.dependence.prefetch import (
    LINE_BYTES,
    PrefetchAddress,
    PrefetchPlan,
    prefetch_plan_of,
)
from autopar.analysis.ir.algebra import (
    FALSE,
    all_of,
    any_of,
    byte_offset,
    negate,
    op,
    plus,
    product,
    substitute,
    times,
)
from autopar.backends.cpu.codegen.arithmetic import type_of
from autopar.backends.llvm.builder import I8, I32, PTR, VOID, SsaValue

if TYPE_CHECKING:
    from autopar.backends.cpu.codegen.statements import StatementWriter

# A smaller array stays near the core anyway. The processor overlaps a light loop's reads by itself,
# well enough for any that stay within the last cache.
_FAR_BYTES, _FAR_BYTES_FOR_LIGHT_READS, _LIGHT = 1 << 20, 16 << 20, 24
# So much work hides a trip to memory.
_WORK_AHEAD, _FEWEST_AHEAD, _MOST_AHEAD = 300, 4, 48
_FOR_READING, _INTO_EVERY_CACHE, _DATA = 0, 3, 1


def write_body(writer: StatementWriter, loop: ir.For) -> None:
    seen = prefetch_plan_of(loop, writer.unit.aliasing)
    # In a row that was reached by a jump, the entries ahead mostly belong to rows that are not due.
    if not seen or any(load.array.data in writer.prefetched for load in seen.loads.values()):
        writer.body(loop.body)
        return
    outer = writer.prefetched
    with writer.scope():
        writer.each(loop.body[: seen.position])
        _look_ahead(writer, loop, seen)
        writer.prefetched |= {place.array.data for place in seen.places if place.begins_a_run}
        writer.each(loop.body[seen.position :])
    writer.prefetched = outer


def _look_ahead(writer: StatementWriter, loop: ir.For, seen: PrefetchPlan) -> None:
    """What it takes two loads to find is fetched later, when the first of them has arrived."""
    arrays = dict.fromkeys(place.array for place in seen.places)
    work = work_of(loop.body).typical
    only_reads = not any(
        access.writes and access.array in arrays for access in memory_accesses(loop.body)
    )
    far = _FAR_BYTES_FOR_LIGHT_READS if only_reads and work <= _LIGHT else _FAR_BYTES
    is_far = any_of(op("lt", far, times(product(a.shape), a.kind.size)) for a in arrays)
    if is_far == FALSE:
        return
    step = min(max(int(_WORK_AHEAD / work), _FEWEST_AHEAD), _MOST_AHEAD)
    deepest = max(place.depth for place in seen.places)
    with writer.f.when(writer.value(is_far)):
        for depth in range(1, deepest + 1):
            places = [place for place in seen.places if place.depth == depth]
            later = {loop.index: plus(loop.index, step * (deepest + 1 - depth))}
            _fetch(writer, seen, places, later)


def _fetch(
    writer: StatementWriter,
    seen: PrefetchPlan,
    places: list[PrefetchAddress],
    later: dict[ir.Var, ir.Expr],
) -> None:
    f = writer.f
    with f.block() as given_up, writer.scope():
        for variable in seen.loads_for(places):
            array = seen.loads[variable].array
            indices = tuple(substitute(index, later) for index in seen.loads[variable].indices)
            inside = all_of(op("within", *pair) for pair in zip(indices, array.shape, strict=True))
            f.jump_if(writer.value(negate(inside)), given_up, rare=True)
            # No access of the program's, so no watcher hears of it. Another thread may be writing
            # there, and the value that is tested must be the one that is used.
            address = _address(writer, array, byte_offset(array, indices))
            type = type_of(array.kind)
            writer.bind(variable, (f.emit(type, f"load volatile {type}, {address}, align 1"),))
        hints = [f.constant(I32, hint) for hint in (_FOR_READING, _INTO_EVERY_CACHE, _DATA)]
        for place in places:
            offset = substitute(place.offset, later)
            for ahead in (0, LINE_BYTES)[: 1 + place.begins_a_run]:
                address = _address(writer, place.array, plus(offset, ahead))
                f.call("llvm.prefetch.p0", VOID, address, *hints)


def _address(writer: StatementWriter, array: ir.Array, offset: ir.Expr) -> SsaValue:
    """Not `inbounds`: a wild address does a prefetch no harm, but must stay an address."""
    return writer.f.emit(
        PTR, f"getelementptr {I8}, {writer.value(array.data)}, {writer.value(offset)}"
    )
