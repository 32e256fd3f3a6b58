"""Parallel-for outlining: the function that runs one chunk, and the launch of all of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from autopar.analysis import ir
from autopar.analysis.ir import Expr, Var
from autopar.analysis.ir.algebra import FALSE, TRUE, ZERO
from autopar.analysis.ir.parallel import (
    Balance,
    Chunks,
    OrderedSection,
    Owners,
    ParallelFor,
    PrivateList,
    ScanPlan,
    Shadows,
)
from autopar.analysis.ir.traversal import has_loop
from autopar.backends.cpu.codegen import directives, outlining
from autopar.backends.cpu.codegen.expressions import CodegenUnit
from autopar.backends.cpu.codegen.launch_layout import LaunchLayout
from autopar.backends.cpu.codegen.outlining import SplittingWriter
from autopar.backends.cpu.codegen.shared_access import SharedAccess
from autopar.backends.cpu.codegen.statements import StatementWriter
from autopar.backends.cpu.runtime import abi, state
from autopar.backends.llvm.builder import (
    F64,
    I1,
    I32,
    I64,
    PTR,
    VOID,
    Field,
    Function,
    SsaValue,
)
from autopar.backends.schedule import runtime_params
from autopar.backends.schedule.directives import MOST_SHADOWED_CHUNKS, NO_FAILURE
from autopar.backends.schedule.loop_kinds import MOST_IN_STEP, LoopKind

_MOST_CHUNKS = 256
_MOST_ORDERED_CHUNKS = 1 << 40
# Ordered chunks are larger, as they wait on one another, but still fit a core's cache.
_GRAINS_IF_ORDERED = 16
_OPEN_ENDED_CHUNKS = 64
# A chunk fills and merges a private array only if it has this much work for each element.
_WORK_FOR_A_COPY, _MOST_COPIES = 64, 32
_WORK_FOR_TWO_CHUNKS = 24  # which need only one copy between them
_PROGRESS_BYTES = 128  # for each chunk of a pipeline, which counts its finished waves there

# The record that a launch shares with its chunks. What they write has cache lines of its own.
_START, _LENGTH, _CHUNKS, _RESULTS = Field(0, I64), Field(8, I64), Field(16, I64), Field(24, PTR)
_STATE = Field(32, PTR)
_SCAN_ORDER, _MERGE_ORDER = abi.Atomic(128), abi.Atomic(256)
_MERGERS = Field(136, I64)  # in a scan: how many chunks so far have anything to merge
_PUT_OFF = Field(144, I64)  # and the chunk whose run has been put off, or zero
_FIRST_FAILURE = abi.Atomic(264)  # the lowest place of a failing chunk, if failures are caught


def _boundary(shared: SsaValue, chunk: SsaValue) -> SsaValue:
    """The first iteration of a chunk."""
    length, chunks = _LENGTH(shared).get(), _CHUNKS(shared).get()
    longer = chunk.function.intrinsic("umin", chunk, length.binary("urem", chunks))
    return _START(shared).get() + chunk * length.binary("udiv", chunks) + longer


def floor_power_of_two(number: SsaValue) -> SsaValue:
    """Of a positive i64."""
    f = number.function
    return number.like(1) << (63 - f.intrinsic("ctlz", number, f.constant(I1, 0)))


def _work_before(writer: StatementWriter, balance: Balance, position: SsaValue) -> SsaValue:
    with writer.scope():
        writer.bind(balance.position, (position,))
        writer.each(balance.steps)
        return writer.value(balance.so_far)


class LaunchWriter(SplittingWriter):
    """Statements among which there may be parallel loops."""

    is_split = False  # see `outlining`

    def __init__(
        self, f: Function, task: SsaValue, shared_state: SsaValue, unit: CodegenUnit
    ) -> None:
        super().__init__(f, task, unit)
        self.state = shared_state

    def direct(self, chunk: ir.Block) -> None:
        directives.write(self, chunk, self.state)

    def parallel_for(self, loop: ParallelFor) -> None:
        f, plan, stop = self.f, loop.chunks, self.value(loop.stop)
        start = f.intrinsic("smin", self.value(loop.start), stop)
        chunks = self._chunk_count(loop, start, stop)
        threads = self._runtime_param(loop.span, "threads")
        stands_in = bool(plan.serial) and self.is_split and outlining.chunk_can_stand_in(plan)
        if stands_in or not plan.serial:
            is_direct = stands_in and not outlining.needs_a_launch(plan)
            with f.when(start < stop), self.scope(), f.block() as done:
                self._launch(loop, start, stop, chunks, threads, done if is_direct else None)
            return
        # A search begins on this thread, in case it ends soon, and ends here too.
        low, high = f.variable(I64, start), f.variable(I64, stop)
        with f.when(chunks > 1):
            is_patient = state.FEWEST_CHUNKS(self.state).get().eq(1) & bool(plan.hit)
            high.set(is_patient.select(start + (stop - start) / chunks, start))
        with f.forever() as done, self.scope():
            self.bind(plan.low, (low.get(),))
            self.bind(plan.high, (high.get(),))
            self.body(plan.serial)
            f.jump_if(high.get().eq(stop), done)
            resume = self._launch(
                loop, high.get(), stop, f.intrinsic("smin", chunks, stop - high.get()), threads
            )
            low.set(resume)
            high.set(stop)
            if not plan.hit:
                f.jump(done)

    def _runtime_param(self, span: ir.Span, gene: str) -> SsaValue:
        """Zero where the gene is left to its rule."""
        decisions = self.unit.decisions
        if runtime_params.runtime_param(decisions, span, gene) == ZERO:
            return self.f.constant(I64, 0)
        return state.runtime_param(list(decisions.runtime_params).index((span.number, gene)))(
            self.state
        ).get()

    def _chunk_count(self, loop: ParallelFor, start: SsaValue, stop: SsaValue) -> SsaValue:
        """Depends on the sizes alone, so that the grouping of a total never depends on timing."""
        f, plan, length = self.f, loop.chunks, stop - start
        if plan.options.chunks:
            return f.intrinsic("smin", self.value(plan.options.chunks), length)
        if loop.plan in (LoopKind.TILES, LoopKind.TIME_TILES, LoopKind.PIPELINE):
            return f.intrinsic("smin", length, _MOST_CHUNKS)
        grain = state.GRAIN(self.state).get() * (
            _GRAINS_IF_ORDERED if plan.is_ordered and not plan.reduced_elements else 1
        )
        # Between the launches of a serial loop the workers stay awake, so less work is worth one.
        grain >>= int(plan.is_nested)
        wanted = self._runtime_param(loop.span, "grain")
        grain = wanted.eq(0).select(grain, wanted)
        most = _MOST_ORDERED_CHUNKS if plan.is_ordered else _MOST_CHUNKS
        most = MOST_SHADOWED_CHUNKS if isinstance(plan.options.accesses, Shadows) else most
        chunks = f.variable(I64, state.FEWEST_CHUNKS(self.state).get())
        work, unit = self._work(plan, start, stop), grain.convert("sitofp", F64)
        with f.when(work > unit), self.scope():
            worthwhile = f.intrinsic("minnum", work / unit, most).convert("fptosi", I64)
            if plan.reduced_elements:
                each = work / (self.value(plan.reduced_elements) + 1).convert("sitofp", F64)
                copies = f.intrinsic("minnum", each / _WORK_FOR_A_COPY, _MOST_COPIES)
                fewest = (each >= _WORK_FOR_TWO_CHUNKS).convert("zext", I64) + 1
                allowed = f.intrinsic("smax", copies.convert("fptosi", I64), fewest)
                # So few chunks share out evenly only if they are a power of two.
                worthwhile = floor_power_of_two(f.intrinsic("smin", worthwhile, allowed))
            chunks.set(f.intrinsic("smax", chunks.get(), worthwhile))
        if plan.is_open_ended and not plan.serial:
            chunks.set(f.intrinsic("smax", chunks.get(), _OPEN_ENDED_CHUNKS))
        if plan.guard != TRUE:
            with f.when(chunks.get() > 1), self.scope():
                chunks.set(self.value(plan.guard).select(chunks.get(), 1))
        return f.intrinsic("smin", chunks.get(), length)

    def _work(self, plan: Chunks, start: SsaValue, stop: SsaValue) -> SsaValue:
        work = self.f.variable(F64, self.value(plan.work))
        if plan.balance:
            with self.f.when(self.value(plan.balance.guard) & (start < stop)):
                ends = [_work_before(self, plan.balance, end) for end in (start, stop)]
                work.set(ends[1] - ends[0])
        return work.get()

    def _launch(
        self,
        loop: ParallelFor,
        start: SsaValue,
        stop: SsaValue,
        chunks: SsaValue,
        threads: SsaValue,
        if_direct: str | None = None,
    ) -> SsaValue:
        """Gives the first iteration that is still to be run.

        With `if_direct`, a lone chunk is simply called, and control then goes to that label.
        """
        f, plan, layout = self.f, loop.chunks, LaunchLayout(loop.chunks)
        with f.module.shared_function(
            "chunk", I32, [PTR, PTR, I64], attributes="noinline"
        ) as inner:
            writer = ChunkWriter(inner, plan, layout, self.unit)
            if loop.plan is LoopKind.TIME_TILES and outlining.is_large(loop.body, is_tile=True):
                writer.split()
            writer.write()
        shared, stopped_at = f.reserve(f"[{layout.captured.end} x i8]"), f.variable(I64)
        for field, value in (
            (_START, start),
            (_LENGTH, stop - start),
            (_CHUNKS, chunks),
            (_STATE, self.state),
        ):
            field(shared).set(value)
        layout.captured.write(self, shared)
        if if_direct:
            with f.when(chunks <= 1):
                self.call_with_budget(inner.name, shared, 0)
                f.jump(if_direct)
        if plan.is_ordered:
            _SCAN_ORDER.store(shared, 0)
            _MERGE_ORDER.store(shared, 0)
            _MERGERS(shared).set(0)
            _PUT_OFF(shared).set(0)
            layout.scanned.write(self, shared)
            layout.merged.write(self, shared)
        elif loop.plan is LoopKind.PIPELINE:
            _RESULTS(shared).set(f.reserve(f"[{MOST_IN_STEP * _PROGRESS_BYTES} x i8]"))
            f.call(
                "memset", PTR, _RESULTS(shared).get(), f.constant(I32, 0), chunks * _PROGRESS_BYTES
            )
        else:
            _RESULTS(shared).set(f.reserve(f"[{_MOST_CHUNKS * layout.results.end} x i8]"))

        flags, threaded_bit = (
            abi.IN_ORDER * (plan.is_ordered or loop.plan is LoopKind.PIPELINE),
            0 if plan.threaded_bit is None else 1 << plan.threaded_bit,
        )
        flags |= abi.REPEATED * plan.is_nested
        alone = self.value(plan.options.is_alone).select(f.constant(I64, abi.SERIAL), 0)
        if plan.options.failure:
            _FIRST_FAILURE.store(shared, NO_FAILURE.value)
        abi.BUDGET(self.task).set(self.budget.get())
        status = self.schedule_chunks(
            loop,
            layout,
            self.task,
            f.symbol(inner.name),
            shared,
            chunks,
            alone | flags | (threads << abi.MOST_THREADS_SHIFT),
            threaded_bit,
            stopped_at.address,
        )
        self.budget.set(abi.BUDGET(self.task).get())
        with f.block() as caught:
            if failure := plan.options.failure:
                with f.when(status.eq(abi.FAILED), rare=True):
                    self.bind(failure, (_FIRST_FAILURE.load(shared),))
                    f.jump(caught)
            self.stop_unless_ok(status.eq(abi.HIT).select(status.like(abi.OK), status))
            self._take_results(plan, layout, shared, chunks)
        return _boundary(shared, stopped_at.get())

    def schedule_chunks(
        self, loop: ParallelFor, layout: LaunchLayout, *arguments: SsaValue | int
    ) -> SsaValue:
        """Has every chunk run, and gives the status. The arguments are `autopar_launch`'s."""
        return self.f.call("autopar_launch", I32, *arguments)

    def _take_results(
        self, plan: Chunks, layout: LaunchLayout, shared: SsaValue, chunks: SsaValue
    ) -> None:
        f = self.f
        if plan.is_ordered:
            layout.merged.read(self, shared)
        elif plan.merge:
            plainly = f.module.distinct_metadata(f.module.metadata('!"llvm.loop.unroll.disable"'))
            with f.count(0, chunks, f", !llvm.loop {plainly}") as chunk, self.scope():
                layout.results.read(
                    self, _RESULTS(shared).get() + chunk * layout.results.end, plan.results
                )
                self.body(plan.merge)


class ChunkWriter(SplittingWriter):
    def __init__(self, f: Function, plan: Chunks, layout: LaunchLayout, unit: CodegenUnit) -> None:
        task, self._shared, self._number = f.arguments
        super().__init__(f, task, unit)
        self._plan, self._layout = plan, layout
        self._place_in_merge = f.variable(I64, self._number)
        rule, self.appends_rarely = plan.options.accesses, plan.options.appends_rarely
        self._sharing = SharedAccess(self, rule, self._number) if rule else None
        self.looks_ahead = not isinstance(rule, Owners)  # which would fetch each other's elements
        self.alias_scopes = unit.scopes_within(layout.statements)

    def split(self) -> None:
        """A tile's window on a single axis is too short to be worth a call."""
        nests = outlining.to_outline(self._plan.body, is_repeated=True)
        self.outlined = {s for s in nests if isinstance(s, ir.For) and has_loop(s.body)}
        self.f.is_glue = outlining.is_glue(tuple(self._layout.statements), self.outlined)

    def element(self, array: ir.Array, indices: tuple[Expr, ...], *, writes: bool) -> SsaValue:
        if self._sharing:
            return self._sharing.address(array, indices, writes=writes)
        return self.address(array, indices)

    def store_element(self, s: ir.Store) -> None:
        if not (self._sharing and self._sharing.has_combined(s)):
            super().store_element(s)

    def parallel_for(self, loop: ParallelFor) -> None:
        raise NotImplementedError("the planner puts no parallel loop inside another")

    def _enter(self) -> None:
        self._layout.captured.read(self, self._shared)
        self._bind_range(self._number)
        self.bind(self._plan.is_last, (_CHUNKS(self._shared).get().eq(self._number + 1),))

    def write(self) -> None:
        f, plan, shared = self.f, self._plan, self._shared
        self._enter()
        buffers = [self._open(private_list) for private_list in plan.private_lists]
        with self.labelled(plan.hit or ir.Label("unused")):
            self._run_opening()
            if plan.scan:
                self._scan(plan.scan)
            else:
                self.body(plan.body)
            self._hand_over(buffers)
            self.stop(abi.OK)
        self.stop(abi.HIT)
        f.place(self.exit)
        if plan.options.failure:
            with f.when(self.status.get().eq(abi.FAILED), rare=True):
                _FIRST_FAILURE.update(shared, "min", self.value(plan.options.place))
        for buffer in buffers:
            f.call("autopar_discard", VOID, buffer)
        abi.BUDGET(self.task).set(self.budget.get())
        f.ret(self.status.get())

    @contextmanager
    def in_step(self, wave: SsaValue) -> Iterator[None]:
        progress = _RESULTS(self._shared).get() + self._number * _PROGRESS_BYTES
        with self.f.when(self._number.ne(0)):
            self.stop_unless_ok(
                self.f.call("autopar_wait", I32, self.task, progress + -_PROGRESS_BYTES, wave + 1)
            )
        yield
        abi.Atomic(0).store(progress, wave + 1, "release")

    def _run_opening(self) -> None:
        for statement in self._plan.opening:
            if isinstance(statement, OrderedSection):
                self._await_order(_SCAN_ORDER, self._number)
            self.each([statement])
            if isinstance(statement, OrderedSection):
                _SCAN_ORDER.store(self._shared, self._number + 1, "release")

    def _open(self, private_list: PrivateList) -> SsaValue:
        buffer = self.f.reserve(f"[{abi.BUFFER_BYTES} x i8]")
        for field in (abi.DATA, abi.CAPACITY, abi.LENGTH):
            field(buffer).set(0)
        # The first chunk waits for no other, so it needs no list of its own.
        self.bind(
            private_list.own, (self._number.eq(0).select(self.value(private_list.owner), buffer),)
        )
        return buffer

    def _await_order(self, order: abi.Atomic, place: SsaValue) -> None:
        counter = self._shared + order.offset
        self.stop_unless_ok(self.f.call("autopar_wait", I32, self.task, counter, place))

    def _pass_on(self, will_merge: SsaValue) -> None:
        """Hands a scan's state to the next chunk, and queues for the merge."""
        mergers = _MERGERS(self._shared)
        self._layout.scanned.write(self, self._shared)
        self._place_in_merge.set(mergers.get())
        mergers.set(mergers.get() + will_merge.convert("zext", I64))
        _SCAN_ORDER.store(self._shared, self._number + 1, "release")

    def _name_results(self, results: Mapping[Var, Var]) -> None:
        for cell, name in results.items():
            self.bind(name, self.parts(cell))

    def _scan(self, scan: ScanPlan) -> None:
        f, plan, shared, scanned = self.f, self._plan, self._shared, self._layout.scanned
        has_passed_on = f.variable(I1, 0)
        with self.labelled(scan.give_up), f.when(self._is_worth_summing(scan)):
            self.each(scan.summary)
            self._name_results(scan.results)
            self._await_order(_SCAN_ORDER, self._number)
            scanned.read(self, shared)
            before = [self.parts(cell) for cell in scan.cells]
            self.each(scan.advance)
            is_done = self.value(scan.is_done)
            if scan.may_put_off:
                with f.when(~is_done):
                    _PUT_OFF(shared).set(self._number)
                    self._layout.put_off.copy_from(scanned, shared)
                is_done = f.constant(I1, 1)
            self._pass_on(~is_done)
            has_passed_on.set(1)
            with f.when(is_done):
                self.stop(abi.OK)
            for cell, parts in zip(scan.cells, before, strict=True):
                self.bind(cell, parts)
        with f.when(~has_passed_on.get()):
            self._await_order(_SCAN_ORDER, self._number)
            scanned.read(self, shared)
        if scan.may_put_off:
            self._run_after_the_chunk_put_off()
        else:
            self.body(plan.body)
        with f.when(~has_passed_on.get()):
            self._pass_on(f.constant(I1, 1))

    def _run_after_the_chunk_put_off(self) -> None:
        f, plan, shared = self.f, self._plan, self._shared
        with f.forever() as done, self.scope():
            earlier = _PUT_OFF(shared).get()
            _PUT_OFF(shared).set(0)
            self._layout.scanned.read(self, shared)
            with f.when(earlier.ne(0)):
                self._layout.put_off.read(self, shared)
            self._bind_range(earlier.ne(0).select(earlier, self._number))
            self.body(plan.body)
            f.jump_if(earlier.eq(0), done)

    def _bind_range(self, chunk: SsaValue) -> None:
        self.bind(self._plan.low, (self._first_of(chunk),))
        self.bind(self._plan.high, (self._first_of(chunk + 1),))

    def _first_of(self, chunk: SsaValue) -> SsaValue:
        """Bisects for the chunk's share of the work.

        That never gives a later chunk an earlier place, even if the measure goes up and down. Each
        chunk is first given one iteration, so that none is empty.
        """
        f, shared, balance = self.f, self._shared, self._plan.balance
        first, chunks = f.variable(I64, _boundary(shared, chunk)), _CHUNKS(shared).get()
        if balance is None:
            return first.get()
        with f.when(self.value(balance.guard) & chunk.ne(0) & chunk.ne(chunks)):
            start, length = _START(shared).get(), _LENGTH(shared).get()
            least, most = (_work_before(self, balance, end) for end in (start, start + length))
            share = chunk.convert("sitofp", F64) / chunks.convert("sitofp", F64)
            low, high = f.variable(I64, 0), f.variable(I64, length - chunks)
            with f.forever() as found:
                f.jump_if(low.get() >= high.get(), found)
                middle = (low.get() + high.get()) >> 1
                done = _work_before(self, balance, start + middle) - least
                is_short = done < (most - least) * share
                low.set(is_short.select(middle + 1, low.get()))
                high.set(is_short.select(high.get(), middle))
            first.set(start + low.get() + chunk)
        return first.get()

    def _is_worth_summing(self, scan: ScanPlan) -> SsaValue:
        """Where the bits could tell a summary from a run, timing must play no part in this."""
        is_needed = self._number.ne(0) & ~self.value(self._plan.is_last)
        if not scan.is_exact:
            return is_needed
        is_needed &= state.THREADS(_STATE(self._shared).get()).get() > 1
        if scan.is_cheap or scan.is_done != FALSE:
            return is_needed
        return is_needed & (_SCAN_ORDER.load(self._shared) < self._number)

    def _hand_over(self, buffers: list[SsaValue]) -> None:
        plan, layout, shared = self._plan, self._layout, self._shared
        if not plan.is_ordered:
            layout.results.write(self, _RESULTS(shared).get() + self._number * layout.results.end)
        elif plan.merge or buffers:
            self._name_results(plan.results)
            self._await_order(_MERGE_ORDER, self._place_in_merge.get())
            layout.merged.read(self, shared)
            self.body(plan.merge)
            layout.merged.write(self, shared)
            for private_list, buffer in zip(plan.private_lists, buffers, strict=True):
                self._extend(self.value(private_list.owner), buffer, private_list.item_size)
            _MERGE_ORDER.store(shared, self._place_in_merge.get() + 1, "release")

    def _extend(self, target: SsaValue, source: SsaValue, item_size: int) -> None:
        count = self.head(source, abi.LENGTH)
        with self.f.when(count > 0):
            length = self.head(target, abi.LENGTH)
            self.reserve(target, length + count, item_size)
            end = self.head(target, abi.DATA) + length * item_size
            self.f.call("memcpy", PTR, end, self.head(source, abi.DATA), count * item_size)
            self.set_length(target, length + count)
