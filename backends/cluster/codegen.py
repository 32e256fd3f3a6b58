"""Cluster code generation: parallel loops offer their chunks to a scheduler before threads.

A worker runs the very statements that a thread would, over the same chunks. What a chunk would
merge, it appends to its task's mail instead, and the host merges the mail in the chunks' order.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import children, is_op
from autopar.analysis.ir.parallel import (
    DEFAULT_LAUNCH,
    Chunks,
    OrderedSection,
    ParallelFor,
    PrivateList,
)
from autopar.analysis.ir.traversal import assigned, reads, targets, used, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cluster import manifest
from autopar.backends.cluster.footprints import Footprint, StaysLocal
from autopar.backends.cluster.manifest import RemoteLoop, Step
from autopar.backends.cpu.codegen.entry import EntryWriter
from autopar.backends.cpu.codegen.expressions import CodegenUnit
from autopar.backends.cpu.codegen.launch_layout import LaunchLayout
from autopar.backends.cpu.codegen.parallel_for import ChunkWriter
from autopar.backends.cpu.runtime import abi
from autopar.backends.cpu.runtime.cpython_abi import python_constant
from autopar.backends.llvm.builder import I32, I64, PTR, VOID, WORD, Function, Module, SsaValue
from autopar.backends.schedule.directives import Directive
from autopar.backends.schedule.loop_kinds import THREADS, LoopKind


@dataclass
class RemoteLoops:
    """What became of the parallel loops of a region. The reasons go by the loops' threaded bits."""

    launches: list[RemoteLoop] = field(default_factory=list)
    refusals: dict[int, str] = field(default_factory=dict)


class ClusterEntryWriter(EntryWriter):
    def __init__(
        self,
        f: Function,
        program: ir.Program,
        unit: CodegenUnit,
        *,
        survey: RemoteLoops,
        force_parallel: bool,
    ) -> None:
        super().__init__(f, program, unit)
        self._survey, self._force_parallel = survey, force_parallel
        self._addresses = _address_holders(program.body)
        _define_serve(f.module)

    def parallel_for(self, loop: ParallelFor) -> None:
        self._ends = self.value(loop.start), self.value(loop.stop)
        super().parallel_for(loop)

    def schedule_chunks(
        self, loop: ParallelFor, layout: LaunchLayout, *arguments: SsaValue | int
    ) -> SsaValue:
        plan = loop.chunks
        try:
            launch = self._describe_launch(loop, layout)
        except StaysLocal as refusal:
            if plan.threaded_bit is not None:
                self._survey.refusals[plan.threaded_bit] = str(refusal)
            return super().schedule_chunks(loop, layout, *arguments)
        self._survey.launches.append(launch)
        f, (_, _, shared, chunks, *_, stopped_at) = self.f, arguments
        assert isinstance(chunks, SsaValue) and isinstance(stopped_at, SsaValue)
        for step, writer in _WRITERS.items():
            if step != "advance" or launch.has_rng_plan:
                name = manifest.step_name(step, launch.number)
                with f.module.function(name, I32, [PTR, PTR, I64], exported=True) as inner:
                    writer(inner, plan, layout, self.unit).write()

        request, work = (
            f.reserve(f"[{manifest.REQUEST_WORDS} x i64]"),
            self._work(plan, *self._ends),
        )
        status, may_pay = manifest.STATUS(request), self._force_parallel or plan.is_open_ended
        status.set(manifest.DECLINED)
        with f.when((chunks > 1) & ((work >= manifest.LEAST_WORK) | may_pay)):
            for member, value in (
                (manifest.TASK, self.task),
                (manifest.SHARED, shared),
                (manifest.NUMBER, launch.number),
                (manifest.CHUNKS, chunks),
                (manifest.WORK, work),
            ):
                member(request).set(value)
            self._call_scheduler(request)
            stopped_at.store(manifest.STOPPED_AT(request).get())
        with f.when(status.get().eq(manifest.DECLINED)):
            status.set(super().schedule_chunks(loop, layout, *arguments).convert("sext", I64))
        return status.get().convert("trunc", I32)

    def _call_scheduler(self, request: SsaValue) -> None:
        """An exception of the scheduler's ends the region as one of a signal handler's does."""
        f = self.f
        f.call("autopar_resume", VOID, self.task)
        address, result = f.call("PyLong_FromVoidPtr", PTR, request), f.variable(PTR, 0)
        with f.when(address.ne(0)):
            scheduler = python_constant(f, manifest.SCHEDULER)
            result.set(f.call("PyObject_CallOneArg", PTR, scheduler, address))
        with f.when(result.get().eq(0)):
            manifest.STATUS(request).set(abi.INTERRUPTED)
        for thing in (address, result.get()):
            f.call("Py_DecRef", VOID, thing)

    def _describe_launch(self, loop: ParallelFor, layout: LaunchLayout) -> RemoteLoop:
        plan = loop.chunks
        if plan.scan:
            raise StaysLocal("each chunk of a scan needs the total that the one before it left")
        if loop.plan is LoopKind.PIPELINE:
            raise StaysLocal("the chunks of a wavefront wait for one another")
        is_directed = (isinstance(getattr(s, "plan", None), Directive) for s in walk(plan.outline))
        if plan.options != DEFAULT_LAUNCH or not plan.outline or any(is_directed):
            raise StaysLocal("its chunks update elements that the data chooses, in one memory")
        captured = layout.captured.offsets
        handed_over = [
            *plan.results,
            *(part for s in walk(plan.outline) if isinstance(s, ir.Check) for part in s.operands),
            *(part for s in walk(plan.outline) if isinstance(s, ir.Append) for part in s.fields),
        ]
        if any(part.kind is ScalarType.POINTER for part in handed_over):
            raise StaysLocal("an array or a list that an iteration picks or makes outlives it")
        if not self._addresses.isdisjoint(captured):
            raise StaysLocal("it depends on where its arrays lie in memory")
        _needed_by_merge(plan)
        footprint = Footprint(plan, captured, self.unit.aliasing)
        return RemoteLoop(
            len(self._survey.launches),
            plan.threaded_bit,
            layout.captured.end,
            [
                offset
                for variable, offset in captured.items()
                if variable.kind is ScalarType.POINTER
            ],
            footprint.terms,
            footprint.accesses,
            _has_rng_plan(plan),
            plan.is_open_ended,
        )


def _has_rng_plan(plan: Chunks) -> bool:
    return any(isinstance(statement, OrderedSection) for statement in plan.opening)


def _address_holders(body: Body) -> set[Var]:
    """The integers that are made from pointers, which a worker would not know to translate."""
    holders: set[Var] = set()

    def is_address(expr: Expr) -> bool:
        if not expr.kind.is_integer or isinstance(expr, ir.Load | ir.ListField):
            return False
        if is_op(expr, "cast") and children(expr)[0].kind is ScalarType.POINTER:
            return True
        return expr in holders or any(map(is_address, children(expr)))

    assigns = [s for s in walk(body) if isinstance(s, Assign)]
    while found := {s.target for s in assigns if s.target not in holders and is_address(s.value)}:
        holders |= found
    return holders


def _needed_by_merge(plan: Chunks) -> list[Stmt]:
    """The part of the opening that the merge depends on. Its allocations are private arrays."""
    needed, kept = used(plan.merge), list[Stmt]()
    for statement in reversed(plan.opening):
        if isinstance(statement, Assign | ir.Allocate):
            if not needed.isdisjoint(targets(statement)):
                kept.insert(0, statement)
                is_allocation = isinstance(statement, ir.Allocate)
                needed |= set() if is_allocation else reads(statement)
        elif not needed.isdisjoint(assigned([statement])):
            raise StaysLocal("merging its chunks needs what each of them prepares")
    return kept


def _define_serve(module: Module) -> None:
    """Like a kernel, it is entered and left with the GIL held."""
    with module.function(manifest.SERVE, I32, [PTR, PTR], exported=True) as f:
        (step, order), task = f.arguments, f.reserve(f"[{abi.TASK_BYTES} x i8]")
        threads, control = manifest.THREADS(order).get(), manifest.CONTROL(order).get()
        f.call("autopar_begin", VOID, task, threads, control)
        chunks, stopped_at = manifest.CHUNKS(order).get(), manifest.STOPPED_AT(order).address
        status = f.call(
            "autopar_launch", I32, task, step, order, chunks, abi.IN_ORDER, 0, stopped_at
        )
        f.call("autopar_resume", VOID, task)
        failure = abi.FAILURE_SITE(task).address
        f.call("memcpy", PTR, order + manifest.FAILURE, failure, abi.FAILURE_BYTES)
        f.call("autopar_end", VOID, task)
        f.ret(status)


class _ExportedStep(ChunkWriter):
    """Takes an order where a chunk takes the launch's record."""

    def __init__(self, f: Function, plan: Chunks, layout: LaunchLayout, unit: CodegenUnit) -> None:
        super().__init__(f, plan, layout, unit)
        self._order = self._shared
        self._shared = manifest.SHARED(self._order).get()
        self._number += manifest.FIRST(self._order).get()
        self._place_in_merge.set(self._number)

    @contextmanager
    def _in_chunk(self) -> Iterator[None]:
        self._enter()
        yield
        self.f.place(self.exit)
        abi.BUDGET(self.task).set(self.budget.get())
        self.f.ret(self.status.get())

    @contextmanager
    def _as_if_on(self, threads: int) -> Iterator[None]:
        """An ordered section does less where it knows that no other chunk can be waiting for it."""
        if THREADS not in self._layout.captured.offsets or not _has_rng_plan(self._plan):
            yield
            return
        before = self.parts(THREADS)
        self.bind(THREADS, (self.f.constant(I64, threads),))
        yield
        self.bind(THREADS, before)


class _RunChunks(_ExportedStep):
    """A task's chunks run in order on one thread, so none waits for another."""

    def _await_order(self, counter: abi.Atomic, place: SsaValue) -> None:
        return

    def _run_opening(self) -> None:
        with self._as_if_on(1):
            super()._run_opening()

    def _open(self, private_list: PrivateList) -> SsaValue:
        buffer = super()._open(private_list)
        self.bind(private_list.own, (buffer,))
        return buffer

    def _hand_over(self, buffers: list[SsaValue]) -> None:
        results = self._layout.results
        if results.end:
            results.write(self, self._room(self.f.constant(I64, results.end)))
        for s in _needed_by_merge(self._plan):
            if isinstance(s, ir.Allocate):
                self._post(self.value(s.data), self.value(s.size))
        for private_list, buffer in zip(self._plan.private_lists, buffers, strict=True):
            size = self.head(buffer, abi.LENGTH) * private_list.item_size
            self._post(self.head(buffer, abi.DATA), size)

    def _room(self, size: SsaValue) -> SsaValue:
        mail = self._order + manifest.MAIL
        start = abi.LENGTH(mail).get()
        self.stop_unless_ok(self.f.call("autopar_grow", I32, mail, start + size))
        abi.LENGTH(mail).set(start + size)
        return abi.DATA(mail).get() + start

    def _post(self, data: SsaValue, size: SsaValue) -> None:
        room = self._room(_padded(size) + WORD)
        room.store(size)
        with self.f.when(size > 0):
            self.f.call("memcpy", PTR, room + WORD, data, size)


class _Merge(_ExportedStep):
    def write(self) -> None:
        f, plan, cursor = self.f, self._plan, manifest.CURSOR(self._order)
        with self._in_chunk():
            self._layout.results.read(self, cursor.get())
            cursor.set(cursor.get() + self._layout.results.end)
            for s in _needed_by_merge(plan):
                if isinstance(s, ir.Allocate):
                    self.bind(s.owner, (f.constant(PTR, 0),))
                    self.bind(s.data, (self._take()[0],))
                else:
                    self.each([s])
            buffers = []
            for private_list in plan.private_lists:
                buffers.append(f.reserve(f"[{abi.BUFFER_BYTES} x i8]"))
                data, size = self._take()
                abi.DATA(buffers[-1]).set(data)
                abi.LENGTH(buffers[-1]).set(size / max(private_list.item_size, 1))
            self._hand_over(buffers)

    def _take(self) -> tuple[SsaValue, SsaValue]:
        cursor = manifest.CURSOR(self._order)
        data, size = cursor.get() + WORD, cursor.get().load(I64)
        cursor.set(data + _padded(size))
        return data, size


class _Advance(_ExportedStep):
    def write(self) -> None:
        with self._in_chunk(), self._as_if_on(2):
            self._run_opening()


class _Locate(_ExportedStep):
    def write(self) -> None:
        with self._in_chunk():
            for k, end in enumerate((self._plan.low, self._plan.high)):
                (manifest.CURSOR(self._order).get() + k * WORD).store(self.value(end))


def _padded(size: SsaValue) -> SsaValue:
    return (size + (WORD - 1)) & -WORD


_WRITERS: dict[Step, type[_ExportedStep]] = {
    "run": _RunChunks,
    "locate": _Locate,
    "advance": _Advance,
    "merge": _Merge,
}
