"""Inspector-executor level scheduling: runs each level of an indirect loop at once.

An iteration's level is one more than that of the last one that it depends on, so every element
sees its reads and writes in the loop's order. Levels too small to share are run together, in that
order, as one *stage*. The stages are kept from call to call, beside a copy of all that they were
computed from.
"""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import memory_accesses, memory_accesses_of
from autopar.analysis.dataflow.cost import count_of, work_expression, work_of
from autopar.analysis.dependence.inspector import Inspection, inspection_of
from autopar.analysis.ir import Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    any_of,
    byte_limits,
    cast,
    integer,
    minus,
    negate,
    op,
    plus,
    select,
    times,
)
from autopar.analysis.ir.parallel import LaunchOptions
from autopar.analysis.ir.traversal import assigned, in_order, reads, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.parallel.irregular.level_inspector import MOST_ITERATIONS, LevelInspector
from autopar.backends.parallel.irregular.strategy import Attempt, Strategy
from autopar.backends.parallel.reductions import regroup
from autopar.backends.schedule.builder import IrBuilder, flat, truncated
from autopar.backends.schedule.directives import NO_FAILURE, Epoch, PersistentBuffer, Rethrow
from autopar.backends.schedule.loop_kinds import LoopKind
from autopar.backends.schedule.options import GRAIN

_FEWEST_ITERATIONS = 4096
_LIGHTEST_ITERATION = 24  # below this, reading the order costs what the threads gain
_CHUNK_WORK, _MOST_CHUNKS, _FORCED_CHUNKS = GRAIN // 2, 255, 4
_SHARED_AT_LEAST = 0.7  # of the work, or the levels are not worth their scattered order
# Levels start afresh in each of so many windows, which keeps a stage's iterations close together,
# unless the levels so far hold fewer iterations than this each.
_WINDOWS, _WIDE_LEVEL = 32, 128
_COMPARED_BYTES = 1 << 17  # by one chunk
# The words at the head of what is kept.
_SIZE, _STAMP, _STAGES = map(integer, (1, 2, 3))
_HEAD_BYTES = 64
_SCALAR_BYTES = 16


@dataclass(frozen=True)
class _InspectedBytes:
    """Some bytes that the levels were computed from."""

    owner: Expr
    data: Expr
    size: Expr
    is_steady: bool  # it cannot change within a call


@dataclass(frozen=True)
class _Stages:
    head: ir.Array
    order: ir.Array  # the iterations, counted from the loop's start, and rising in each stage
    ends: ir.Array
    chunks: ir.Array


class LevelSchedule(Strategy):
    name = "colors"
    in_vain = "scheduling its iterations by level has not paid"

    def applies(self) -> bool:
        rest = self.indirect.rest
        if rest.conflict or rest.scans or rest.private or rest.appended:
            return False
        inspection = inspection_of(self.indirect, self.context.dependences)
        if inspection:
            self._inspection: Inspection = inspection
        return inspection is not None

    def may_pay(self) -> bool:
        return work_of(self.loop.body).typical >= _LIGHTEST_ITERATION

    def write(self, w: IrBuilder, serial: ir.For) -> None:
        is_large = self.if_sizes_allow(op("le", _FEWEST_ITERATIONS, self.length))
        fits = op("le", self.length, MOST_ITERATIONS)
        is_eligible = all_of([is_large, fits, self.indirect.rest.guard])
        with self.adaptive_choice(w, is_eligible, serial, is_costly=True) as attempt:
            kept, _ = w.allocate("levels", integer(_HEAD_BYTES), zeroed=True)
            is_done = w.cell("is_done", FALSE)
            with w.directed(PersistentBuffer(self.context.number, kept, attempt.is_on)):
                with w.when(attempt.is_on):
                    self._bring_up_to_date(w, kept, attempt)
                head = self._stages(w, kept, ZERO).head
                has_levels = op("lt", 0, w.number(head, _STAGES))
                with w.when(has_levels if self.context.is_bit_stable else TRUE):
                    stages = self._stages(w, kept, select(has_levels, self.length, ZERO))
                    self._run(w, stages, has_levels)
                    w.set(is_done, TRUE)
            w.leave(attempt.done, w.read(is_done))

    def _stages(self, w: IrBuilder, kept: Var, length: Expr) -> _Stages:
        data, start = (
            w.read(ir.ListField(kept, ScalarType.POINTER)),
            select(op("lt", 0, length), ONE, ZERO),
        )

        def part(kind: ScalarType, bytes_an_iteration: int) -> ir.Array:
            offset = plus(times(start, _HEAD_BYTES), times(length, bytes_an_iteration))
            return flat("stages", kind, kept, op("offset", data, offset), (length,))

        head = flat("head", ScalarType.I64, kept, data, (integer(_HEAD_BYTES // 8),))
        return _Stages(
            head, part(ScalarType.I32, 0), part(ScalarType.I32, 4), part(ScalarType.U8, 8)
        )

    def _sources(self, w: IrBuilder) -> list[_InspectedBytes]:
        loop, body, context = self.loop, self._inspection.body, self.context
        arrays = dict.fromkeys(t.array for t in memory_accesses(body) if t.array and not t.writes)
        exprs = [loop.start, loop.stop]
        for s in walk(body):
            exprs += [
                e for t in memory_accesses_of(s) if t.array for e in _layout(t.array, t.indices)
            ]
            exprs += () if next(memory_accesses_of(s), None) else reads(s)
        scalars = in_order({v for e in exprs for v in e.variables} - assigned(body) - {loop.index})
        size = integer(_SCALAR_BYTES * len(scalars))
        owner, data = w.allocate("scalars", size, zeroed=True)
        for k, scalar in enumerate(scalars):
            slot = flat("scalar", scalar.kind, owner, op("offset", data, _at(k)), (ONE,))
            w.store(slot, (ZERO,), w.read(scalar))

        sources = [_InspectedBytes(owner, data, size, False)]
        varying = assigned([context.outermost])
        written = {access.owner for access in memory_accesses([context.outermost]) if access.writes}
        for array in arrays:
            first, end = byte_limits(array)
            is_empty = any_of(op("le", length, 0) for length in array.shape)
            is_steady = not any(part.variables & varying for part in array.parts) and not any(
                context.dependences.aliasing.may_overlap(owner, array.owner) for owner in written
            )
            start = op("offset", array.data, minus(first, cast(array.data, ScalarType.I64)))
            size_of_it = w.read(select(is_empty, ZERO, minus(end, first)))
            sources.append(_InspectedBytes(array.owner, start, size_of_it, is_steady))
        return sources

    def _bring_up_to_date(self, w: IrBuilder, kept: Var, attempt: Attempt) -> None:
        sources, places = self._sources(w), [plus(_HEAD_BYTES, times(self.length, 9))]
        for source in sources:
            places.append(plus(places[-1], source.size))
        size, head = places[-1], self._stages(w, kept, ZERO).head
        # Like any cell, this is zero when the call begins.
        trusted, stamp = Var("trusted", ScalarType.I64, "cell"), w.number(head, _STAMP)
        with w.block() as is_current:
            with w.block() as is_stale:
                w.leave(is_stale, op("ne", w.number(head, _SIZE), size))
                is_new = op("ne", w.read(trusted), stamp)
                for source, place in zip(sources, places, strict=False):
                    with w.when(is_new if source.is_steady else TRUE):
                        w.leave(is_stale, _differs(w, source, op("offset", head.data, place)))
                w.set(trusted, stamp)
                w.leave(is_current)
            for word in (_SIZE, _STAGES):
                w.store(head, (word,), ZERO)
            w.set(attempt.lost, not self.context.is_forced)
            stages = self._inspect(w, kept, size, is_current)
            for source, place in zip(sources, places, strict=False):
                w.read(source.owner)
                target = op("offset", stages.head.data, place)
                w.call("memcpy", ScalarType.POINTER, target, source.data, source.size)
            with w.directed(Epoch(self.context.number)):
                w.set(trusted, 0)
            w.store(stages.head, (_STAMP,), w.read(trusted))
            w.store(stages.head, (_SIZE,), size)

    def _inspect(self, w: IrBuilder, kept: Var, size: Expr, give_up: ir.Label) -> _Stages:
        length, is_forced = self.length, self.context.is_forced
        levels = w.array("levels", ScalarType.I32, length)
        members, accesses = (
            w.array(name, ScalarType.I64, plus(length, 1), zeroed=True)
            for name in ("members", "load")
        )
        top = self._assign_levels(w, levels, members, accesses, give_up)
        access_count = count_of([replace(self.loop, body=self._inspection.body)], _is_access)
        work_an_access = w.read(op("div", self.work, op("max", work_expression(access_count), 1.0)))

        def chunks_for(level: Expr) -> Expr:
            work = op("mul", cast(w.number(accesses, level), ScalarType.F64), work_an_access)
            fewest = _FORCED_CHUNKS if self.context.force_parallel else 1
            wanted = truncated(op("div", work, _CHUNK_WORK), fewest, _MOST_CHUNKS)
            return w.read(op("min", wanted, w.number(members, level)))

        shared, total = w.cell("shared", ZERO), w.cell("total", ZERO)
        with w.count(ONE, plus(top, 1)) as level:
            load = plus(w.number(accesses, level), 1)
            w.add(shared, select(op("lt", 1, chunks_for(level)), load, ZERO))
            w.add(total, load)
        least = op("mul", cast(w.read(total), ScalarType.F64), 0 if is_forced else _SHARED_AT_LEAST)
        w.leave(give_up, op("le", cast(w.read(shared), ScalarType.F64), least))

        w.emit(ir.Resize(kept, size, 1, w.span))
        stages = self._stages(w, kept, length)
        last, placed = w.cell("last", integer(-1)), w.cell("placed", ZERO)
        was_shared = w.cell("was_shared", TRUE)
        with w.count(ONE, plus(top, 1)) as level:
            chunks, first = chunks_for(level), w.read(placed)
            with w.when(op("or", op("lt", 1, chunks), w.read(was_shared))):
                stage = w.add(last, 1)
                w.store(stages.chunks, (stage,), chunks)
                w.store(stages.ends, (stage,), first)
            w.set(was_shared, op("lt", 1, chunks))
            w.set(placed, plus(first, w.number(members, level)))
            w.store(members, (level,), w.read(last))
        # Each stage's start moves on as it is filled, and so becomes its end.
        with w.count(ZERO, length) as iteration:
            stage = w.number(members, w.number(levels, iteration))
            place = w.number(stages.ends, stage)
            w.store(stages.order, (place,), iteration)
            w.store(stages.ends, (stage,), plus(place, 1))
        w.store(stages.head, (_STAGES,), plus(w.read(last), 1))
        return stages

    def _assign_levels(
        self,
        w: IrBuilder,
        levels: ir.Array,
        members: ir.Array,
        accesses: ir.Array,
        give_up: ir.Label,
    ) -> Expr:
        """Fills in each iteration's level, and each level's size. Gives the highest level."""
        inspector = LevelInspector(w, self.loop, self._inspection, give_up)
        top, floor, opened = (w.cell(name, ZERO) for name in ("top", "floor", "opened"))
        window = op("max", op("quotient", self.length, _WINDOWS), _FEWEST_ITERATIONS)

        with w.count(ZERO, self.length) as iteration:
            since, depth = minus(iteration, w.read(opened)), minus(w.read(top), w.read(floor))
            with w.when(op("le", op("max", window, times(depth, _WIDE_LEVEL)), since)):
                w.set(floor, w.read(top))
                w.set(opened, iteration)
            after, seen = w.cell("after", w.read(floor)), w.cell("seen", ZERO)
            level = inspector.assign_level(iteration, after, seen)
            w.store(levels, (iteration,), level)
            for totals, amount in ((members, ONE), (accesses, w.read(seen))):
                w.store(totals, (level,), plus(w.number(totals, level), amount))
            w.set(top, op("max", w.read(top), level))
        return w.read(top)

    def _run(self, w: IrBuilder, stages: _Stages, has_levels: Expr) -> None:
        """Each iteration's part in a reduction is put aside, and those are combined in order."""
        loop, recurrences = self.loop, self.indirect.rest.recurrences
        partials = regroup(loop.body, recurrences, w.span)
        before = {cell: w.read(cell) for r in recurrences for cell in r.cells}
        parts = {cell: w.array(cell.name, cell.kind, self.length) for cell in partials.results}
        failure, current = w.cell("failure", NO_FAILURE), w.cell("current", ZERO)
        reached = w.cell("reached", ZERO)
        with w.count(ZERO, op("max", w.number(stages.head, _STAGES), 1)) as stage:
            start, limit = w.read(reached), w.read(failure)
            stop = select(has_levels, w.number(stages.ends, stage), self.length)
            chunks = select(has_levels, w.number(stages.chunks, stage), ONE)
            w.set(reached, stop)
            with w.together(
                start, stop, LaunchOptions(chunks, failure=failure, place=current)
            ) as k:
                listed = w.number(stages.order, select(has_levels, k, ZERO))
                iteration = w.read(select(has_levels, listed, k))
                # After a failure, only an earlier iteration can hold the error to report.
                with w.when(op("lt", iteration, limit)):
                    w.set(current, iteration)
                    w.set(loop.index, plus(loop.start, iteration))
                    for cell, value in before.items():
                        w.set(cell, value)
                    w.emit(*partials.opening, *self.context.versioned(partials.body))
                    for cell, array in parts.items():
                        w.store(array, (iteration,), w.read(cell))
        with w.when(op("ne", w.read(failure), NO_FAILURE)), w.directed(Rethrow()):
            pass
        with w.count(ZERO, self.length if parts else ZERO, LoopKind.BOOKKEEPING) as iteration:
            for cell, array in parts.items():
                w.set(partials.results[cell], ir.Load(array, (iteration,)))
            w.emit(*partials.merge)


def _at(scalar: int) -> Expr:
    return integer(scalar * _SCALAR_BYTES)


def _is_access(statement: Stmt) -> bool:
    return isinstance(statement, ir.Store)


def _layout(array: ir.Array, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """All that decides which element is meant, but for where the array lies."""
    return (*array.shape, *array.strides, *indices)


def _differs(w: IrBuilder, source: _InspectedBytes, copy: Expr) -> Expr:
    def compare(start: Expr, size: Expr) -> Expr:
        w.read(source.owner)
        ends = (op("offset", data, start) for data in (source.data, copy))
        return op("ne", w.call("memcmp", ScalarType.I32, *ends, size), 0)

    if isinstance(source.size, ir.Const):
        return compare(ZERO, source.size)
    pieces = op("quotient", plus(source.size, _COMPARED_BYTES - 1), _COMPARED_BYTES)
    failure = w.cell("failure", NO_FAILURE)
    options = LaunchOptions(op("min", pieces, _MOST_CHUNKS), failure=failure)
    with w.together(ZERO, pieces, options, is_reported=False) as piece:
        start = times(piece, _COMPARED_BYTES)
        differs = compare(start, op("min", minus(source.size, start), _COMPARED_BYTES))
        w.emit(ir.Check(negate(differs), ir.REGROUPING_FAILURE, (), True, w.span))
    return op("ne", w.read(failure), NO_FAILURE)
