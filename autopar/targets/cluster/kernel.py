"""Offloading of parallel loops: a kernel that sends them to the cluster where that pays."""

from __future__ import annotations

import ctypes
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from autopar.analysis.common import reasons
from autopar.analysis.common.lock import cached_property
from autopar.analysis.common.reasons import NO_REASON, Reason
from autopar.backends.cluster import manifest
from autopar.backends.cluster.entry_points import Steps, launch_handler
from autopar.backends.cluster.extents import OutOfReach
from autopar.backends.cluster.manifest import RemoteLoop, Step
from autopar.backends.cluster.memory import Array, Box, Span, buffers_of
from autopar.backends.cluster.partition import stretches_of
from autopar.backends.cluster.payload import PayloadBuilder
from autopar.backends.cpu.kernel import Kernel
from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm.builder import WORD
from autopar.backends.schedule.options import LoopNote, Schedule

if TYPE_CHECKING:
    from autopar.targets.cluster.on_worker import PortableKernel
    from autopar.targets.cluster.scheduler import SharedData

_SECONDS_AN_INSTRUCTION = 0.25e-9
_SECONDS_A_BYTE = 1e-9
_LEAST_SECONDS = 0.01
_BYTES_WORTH_A_TRY = 32e6  # less than a slice that fills its undo log
# Under parallel="always", one call sends a loop only this many times, unless sending pays.
_FORCED_LAUNCHES = 3
_TOO_SMALL = "it has too little work to be worth sending, or a check at run time kept it whole"
_TOO_BULKY = "sending its data would take longer than its work"


class ClusterKernel(Kernel):
    def __init__(
        self, code: bytes, loops: Sequence[LoopNote], schedule: Schedule, details: dict[str, Any]
    ) -> None:
        super().__init__(code, loops, schedule)
        self.schedule, self._object_code, self._text = schedule, code, details["text"]
        self.launches = [RemoteLoop.from_json(fields) for fields in details["launches"]]
        # By the loops' marks: those that workers have run, and why the others stayed here.
        self.distributed: set[int | None] = set()
        self.reasons: dict[int | None, str] = {
            launch.threaded_bit: _TOO_SMALL for launch in self.launches
        }
        self.reasons |= dict(details["refusals"])
        # For each launch, the seconds that a unit of its estimated work last took on the workers.
        self.paces: dict[int, float] = {}
        if self.launches:
            self.run = partial(self._run_scheduled, self.run)

    @cached_property
    def _names(self) -> list[str]:
        steps: tuple[Step, ...] = ("run", "locate", "merge", "advance")
        return [
            manifest.step_name(step, launch.number)
            for launch in self.launches
            for step in steps
            if step != "advance" or launch.has_rng_plan
        ]

    @cached_property
    def steps(self) -> Steps:
        return Steps(self._object_code, self._names)

    @cached_property
    def code(self) -> PortableKernel:
        from autopar.targets.cluster.on_worker import PortableKernel

        return PortableKernel.of(self._text, self._names)

    def _run_scheduled(self, run: Callable[..., Any], control: Array | None, *inputs: Any) -> Any:
        call = _KernelCall(self, control, inputs)
        token = launch_handler.set(call.on_launch)
        try:
            return run(control, *inputs)
        finally:
            launch_handler.reset(token)
            call.end()

    def was_threaded(self, loop: LoopNote) -> bool:
        return loop.threaded_bit in self.distributed or super().was_threaded(loop)

    def placement(self, loop: LoopNote) -> tuple[str, Reason]:
        position = next(k for k, other in enumerate(self.loops) if other is loop)
        depth = loop.depth + 1
        for other in reversed(self.loops[: position + 1]):
            if other.depth < depth:  # the loop itself, then each one around it
                if other.threaded_bit is not None and other.threaded_bit in self.distributed:
                    return "cluster", NO_REASON
                depth = other.depth
        if loop.threaded_bit is None:
            return "cpu", NO_REASON
        reason = self.reasons.get(
            loop.threaded_bit, "its threads share their work through one memory"
        )
        return "cpu", reasons.Code.NOT_ON_CLUSTER(f"it stayed on this machine: {reason}")


class _KernelCall:
    """The state of one call of a kernel. Each execution of a parallel loop in it is a launch."""

    def __init__(self, kernel: ClusterKernel, control: Array | None, inputs: Sequence[Any]):
        self._kernel, self._control, self._inputs = kernel, control, inputs
        self._shared_data: SharedData | None = None
        self._offers: Counter[int] = Counter()
        self._started = time.perf_counter()
        self._seconds_allowed = 0.0  # what the launches that it kept here would have cost to send

    def end(self) -> None:
        if self._shared_data:
            self._shared_data.clear()
        # What was measured to be short may have grown with its data.
        if 0 < 2 * self._seconds_allowed < time.perf_counter() - self._started:
            self._kernel.paces.clear()

    def on_launch(self, address: int) -> None:
        """Called by the kernel before a parallel loop, with the address of its launch record."""
        record = (
            Box.between(address, address + manifest.REQUEST_WORDS * WORD, WORD)
            .view()
            .view(np.int64)
        )
        launch = self._kernel.launches[record[manifest.NUMBER.offset // WORD]]
        try:
            reason = self._offer(launch, record)
        except OutOfReach:
            reason = "it uses memory whose bounds are not known"
        if reason:
            self._kernel.reasons[launch.threaded_bit] = reason

    def _offer(self, launch: RemoteLoop, record: Array) -> str:
        """Runs a launch on the cluster; or returns the reason why it must run on this machine."""
        kernel = self._kernel
        self._offers[launch.number] += 1
        force_parallel = (
            kernel.schedule.force_parallel and self._offers[launch.number] <= _FORCED_LAUNCHES
        )
        task, shared, chunks = (
            int(record[member.offset // WORD])
            for member in (manifest.TASK, manifest.SHARED, manifest.CHUNKS)
        )
        work = max(float(record.view(np.float64)[manifest.WORK.offset // WORD]), 1)
        # An estimate may be far too low, so a loop is sent once before it is judged by its time.
        is_measured = launch.number in kernel.paces
        is_guess = launch.is_open_ended and not is_measured
        seconds = (
            None if is_guess else work * kernel.paces.get(launch.number, _SECONDS_AN_INSTRUCTION)
        )
        if not force_parallel and is_measured and seconds is not None and seconds < _LEAST_SECONDS:
            self._seconds_allowed += _LEAST_SECONDS
            return _TOO_SMALL

        def iterations(chunk_range: range) -> Span:
            ends = np.zeros((2, 2), np.int64)
            for row, chunk in zip(ends, (chunk_range[:1], chunk_range[-1:]), strict=True):
                kernel.steps.serve("locate", launch.number, shared, chunk, cursor=row)
            return int(ends[0, 0]), int(ends[1, 1])

        arrays = (thing for thing in self._inputs if isinstance(thing, np.ndarray))
        spans = [*map(np.lib.array_utils.byte_bounds, arrays), *buffers_of(task)]
        payload = PayloadBuilder(launch, shared, spans, iterations(range(chunks)))
        size = payload.total_bytes
        is_judged = not force_parallel and (is_measured or size > _BYTES_WORTH_A_TRY)
        if is_judged and seconds is not None and seconds < size * _SECONDS_A_BYTE:
            self._seconds_allowed += _LEAST_SECONDS + size * _SECONDS_A_BYTE
            return _TOO_BULKY

        # Imported here, as Dask takes a second to load and short work never needs it.
        from autopar.targets.cluster.client import ClusterUnusable, Connection
        from autopar.targets.cluster.scheduler import LARGEST_MESSAGE, LaunchScheduler, SharedData

        try:
            connection = self._shared_data.connection if self._shared_data else Connection()
        except ClusterUnusable as unusable:
            return str(unusable)
        chunk_bytes = payload.sliced_bytes(iterations(range(chunks // 2, chunks // 2 + 1)))
        most = LARGEST_MESSAGE // 2 // chunk_bytes if chunk_bytes else chunks
        ranges = stretches_of(chunks, connection.threads, seconds, most)
        needs = payload.needs([iterations(chunk_range) for chunk_range in ranges])

        self._shared_data = self._shared_data or SharedData(connection, kernel.code)
        scheduler = LaunchScheduler(
            self._shared_data,
            kernel.steps,
            launch,
            shared,
            payload.zones,
            self._control,
            kernel.schedule.threads,
        )
        served, stopped_at = scheduler.run(ranges, needs)
        record[manifest.STATUS.offset // WORD] = served.status
        record[manifest.STOPPED_AT.offset // WORD] = stopped_at
        if served.status == abi.FAILED:
            ctypes.memmove(task + abi.FAILURE_SITE.offset, served.failure, abi.FAILURE_BYTES)
        kernel.paces[launch.number] = scheduler.seconds / work
        if scheduler.done_remotely:
            kernel.distributed.add(launch.threaded_bit)
        return "" if scheduler.done_remotely else "no worker finished any of its tasks"
