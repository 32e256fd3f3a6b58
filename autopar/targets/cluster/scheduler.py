"""Task scheduling: runs the chunks of a parallel loop as tasks, and commits them in order."""

from __future__ import annotations

import concurrent.futures
import contextlib
import uuid
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from autopar.backends.cluster.entry_points import Served, Steps
from autopar.backends.cluster.manifest import RemoteLoop, Step
from autopar.backends.cluster.memory import Array, Box
from autopar.backends.cluster.payload import Needs
from autopar.backends.cluster.task import MemoryCopy, Task, TaskResult
from autopar.backends.cpu.runtime import abi
from autopar.base.errors import ClusterError
from autopar.targets.cluster import on_worker
from autopar.targets.cluster.client import (
    SECONDS_BETWEEN_LOOKS,
    Connection,
    Outcome,
    Remote,
    TaskLost,
)

LARGEST_MESSAGE = 8_000_000  # bytes; Dask warns of a task that carries over 10 MB
_SECONDS_TO_STOP = 10.0
_TASKS_A_THREAD = 2  # one to run, and one to start on at once
_ROUNDS_AHEAD = 4  # bounds the results that wait for an earlier one


class SharedData:
    """What one call of a kernel has put on the cluster, for all of its tasks to use."""

    def __init__(self, connection: Connection, code: on_worker.PortableKernel) -> None:
        self.connection, self.code = connection, connection.submit("code", on_worker.hold, code)
        self._kept: dict[int, dict[Box, tuple[MemoryCopy, Remote]]] = {}

    def share(self, launch: int, boxes: Sequence[Box]) -> list[tuple[MemoryCopy, Remote]]:
        """Puts memory on the cluster, except what an earlier launch sent and has not changed."""
        fresh = {}
        for box in boxes:
            earlier = (kept[box] for kept in self._kept.values() if box in kept)
            found = next((pair for pair in earlier if pair[0].is_current()), None)
            fresh[box] = found or (copy := MemoryCopy.of(box), self.put(copy))
        self._kept[launch] = fresh
        return list(fresh.values())

    def put(self, copy: MemoryCopy) -> Remote:
        data = copy.data
        if data is None or data.nbytes <= LARGEST_MESSAGE:
            return self.connection.submit("input", on_worker.hold, copy)
        parts = np.array_split(data.ravel(), -(-data.nbytes // LARGEST_MESSAGE))
        pieces = [self.connection.submit("chunk", on_worker.hold, part) for part in parts]
        return self.connection.submit("input", on_worker.join, copy.box, data.shape, *pieces)

    def clear(self) -> None:
        for remote in (self.code, *(r for kept in self._kept.values() for _, r in kept.values())):
            remote.release()


@dataclass
class _Submission:
    task: Task
    worker: str | None
    remote: Remote
    outcome: Outcome
    further: list[MemoryCopy]  # those that travel apart from the task


@dataclass
class LaunchScheduler:
    """Schedules one launch: one execution of a parallel loop."""

    shared_data: SharedData
    steps: Steps
    launch: RemoteLoop
    shared: int
    zones: list[tuple[int, int]]
    control: Array | None
    threads: int
    seconds: float = 0.0  # that the kernel has run for, in all tasks
    done_remotely: int = 0  # tasks
    _name: str = field(default_factory=lambda: uuid.uuid4().hex)
    _pending: deque[_Submission] = field(default_factory=deque)
    _unanswered: int = 0  # tasks that may be running

    def run(self, ranges: Sequence[range], needs: Sequence[Needs]) -> tuple[Served, int]:
        """Returns the status of the first task to stop, or the last, and the chunk it reached."""
        waiting = deque(zip(ranges, needs, strict=True))
        common = self.shared_data.share(self.launch.number, needs[0].shared)
        try:
            while True:
                if self._pending and (result := self._result_of(self._pending[0])):
                    submission = self._pending.popleft()
                    submission.remote.release()
                    served = self._take(submission.task.chunks, result)
                    if served.status != abi.OK or not (waiting or self._pending):
                        return served, submission.task.chunks.start + served.finished
                elif abi.is_cancelled(self.control):
                    return Served(abi.CANCELLED, 0, b"", np.zeros(0)), 0
                elif waiting and self._has_room():
                    chunks, need = waiting.popleft()
                    self._pending.append(self._send(chunks, need, common))
                    if waiting and self.launch.has_rng_plan:
                        served = self._serve_here("advance", chunks, threads=self.threads)
                        if served.status != abi.OK:
                            return served, 0
                else:
                    self._wait()
        finally:
            self._withdraw()

    def _busy(self) -> list[_Submission]:
        return [submission for submission in self._pending if not submission.outcome.done()]

    def _has_room(self) -> bool:
        room = _TASKS_A_THREAD * max(self.shared_data.connection.threads, 1)
        return len(self._busy()) < room and len(self._pending) < _ROUNDS_AHEAD * room

    def _send(
        self, chunks: range, need: Needs, common: list[tuple[MemoryCopy, Remote]]
    ) -> _Submission:
        inline, apart, size = [], list(common), 0
        for copy in map(MemoryCopy.of, sorted(need.inputs, key=lambda box: box.nbytes)):
            size += copy.__sizeof__()
            if size <= LARGEST_MESSAGE:
                inline.append(copy)
            else:
                apart.append((copy, self.shared_data.put(copy)))
        task = Task(
            self.launch.number,
            chunks,
            self.shared,
            self.zones,
            need.links,
            inline,
            need.overwritten,
            need.updated,
        )
        # Left to itself, Dask would queue every task on the worker that holds the shared inputs.
        connection, load = (
            self.shared_data.connection,
            Counter(submission.worker for submission in self._busy()),
        )
        worker = min(
            connection.workers, key=lambda w: load[w] / connection.workers[w], default=None
        )
        placing = {"workers": [worker], "allow_other_workers": True} if worker else {}
        arguments = self._name, self.shared_data.code, task, *(remote for _, remote in apart)
        self._unanswered += 1
        remote = connection.submit(
            "task", on_worker.run, *arguments, priority=-chunks.start, **placing
        )
        return _Submission(
            task, worker, remote, connection.outcome_of(remote), [p for p, _ in apart]
        )

    def _wait(self) -> None:
        outcomes = [submission.outcome for submission in self._busy()]
        concurrent.futures.wait(outcomes, SECONDS_BETWEEN_LOOKS, concurrent.futures.FIRST_COMPLETED)
        self.shared_data.connection.keep_count()

    def _result_of(self, submission: _Submission) -> TaskResult | None:
        """The task's result, or None if it is pending. A task that the cluster loses runs here."""
        connection = self.shared_data.connection
        if submission.outcome.done():
            self._unanswered -= 1
            try:
                result: TaskResult = submission.outcome.result()
            except (TaskLost, MemoryError):
                pass
            except ClusterError:
                raise
            except Exception as error:
                raise ClusterError(
                    f"a task failed on the cluster, whose scheduler and workers need the same "
                    f"version of autopar as this program: {error!r}"
                ) from error
            else:
                if result.served.status != abi.NO_MEMORY:
                    self.done_remotely += 1
                    return result
        elif connection.has_lost_all_workers:
            submission.outcome.cancel()
            connection.cancel([submission.remote])
            connection.keep_count()
        else:
            return None
        return submission.task.run(self.steps, submission.further, self.control)

    def _take(self, chunks: range, result: TaskResult) -> Served:
        served = result.served
        self.seconds += result.seconds
        for change in result.changes:
            change.apply()
        if served.status not in (abi.OK, abi.HIT, abi.FAILED):
            return served
        merged = self._serve_here("merge", chunks[: served.finished], cursor=served.mail)
        return served if merged.status == abi.OK else merged

    def _serve_here(
        self, step: Step, chunks: range, *, cursor: Array | None = None, threads: int = 1
    ) -> Served:
        return self.steps.serve(
            step,
            self.launch.number,
            self.shared,
            chunks,
            control=self.control,
            cursor=cursor,
            threads=threads,
        )

    def _withdraw(self) -> None:
        """Waits until no task of this launch is running, unless the cluster is out of reach."""
        connection, submissions = self.shared_data.connection, list(self._pending)
        self._pending.clear()
        for submission in submissions:
            submission.outcome.cancel()
        with contextlib.suppress(ClusterError, OSError):
            if submissions:
                connection.cancel([submission.remote for submission in submissions])
            if self._unanswered:
                connection.on_every_worker(on_worker.stop, self._name, seconds=_SECONDS_TO_STOP)
