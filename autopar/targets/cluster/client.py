"""The Dask client: which one to use, and a thread-safe connection to it."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import math
import os
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from autopar.base.errors import ClusterError
from autopar.base.options import default_threads
from autopar.targets.cluster.local import LocalCluster
from autopar.targets.cluster.rng_isolation import give_dask_its_own_generator

try:
    import dask.config
    import dask.utils
    import distributed
except ImportError as error:
    raise ClusterError(
        f'target="cluster" needs Dask, which cannot be imported ({error}): '
        "in a checkout of autopar, install it with: pip install '.[cluster]'"
    ) from error

give_dask_its_own_generator()

Outcome: TypeAlias = "concurrent.futures.Future[Any]"
Remote: TypeAlias = "distributed.Future[Any]"

SECONDS_BETWEEN_LOOKS = 0.02
SECONDS_WITHOUT_WORKERS = 10.0
_SECONDS_BETWEEN_COUNTS = 0.5
_SECONDS_FOR_THE_LOOP = 1.0


class ClusterUnusable(Exception):
    """This call cannot wait for a cluster, and must do its work locally. The message says why."""


class TaskLost(Exception):
    """Dask has given up on a task, as workers kept dying under it."""


class Stalled(TimeoutError):
    """The client's event loop is held up, perhaps by code that waits for this very thread."""


class _OwnClient:
    """The client for a program that has none. It never becomes Dask's default."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._client: Any = None
        self._cluster: LocalCluster | None = None
        self._address: str | None = None  # as configured

    def get(self) -> Any:
        address = dask.config.get("scheduler-address", None)
        with self._lock:
            if self._client is None or self._client.status != "running" or address != self._address:
                self.close()
                self._address = address
                if not address:
                    self._cluster = LocalCluster(default_threads())
                    address = self._cluster.address
                try:
                    self._client = distributed.Client(address, set_as_default=False)
                except (OSError, ValueError) as error:
                    raise ClusterError(
                        f"the Dask scheduler at {address} cannot be reached: {error}"
                    ) from error
            return self._client

    def close(self) -> None:
        client, cluster, self._client, self._cluster = self._client, self._cluster, None, None
        if client:
            client.close()
        if cluster:
            cluster.stop()

    def forget(self) -> None:
        """Drops the client in a forked child, where its thread is gone."""
        if self._cluster:
            self._cluster.let_go()
        self._lock, self._client, self._cluster = threading.Lock(), None, None


_own = _OwnClient()
atexit.register(_own.close)
os.register_at_fork(after_in_child=_own.forget)
_first_pid = os.getpid()


def _is_in_a_task() -> bool:
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


def _is_running_here(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


async def _shielded(awaitable: Awaitable[Any]) -> Any:
    """As `asyncio.shield`, but an error that comes after a cancellation is not logged."""
    task = asyncio.ensure_future(awaitable)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([task])
    return task.result()


class Connection:
    """A blocking, thread-safe interface to a Dask client, which only schedules on its loop."""

    def __init__(self) -> None:
        if _is_in_a_task():
            raise ClusterUnusable("it was called from a task that is on a cluster already")
        if os.getpid() != _first_pid:
            raise ClusterUnusable("this process was forked from one that uses the cluster")
        try:
            self._client: Any = distributed.default_client()
        except ValueError:
            self._client = _own.get()
        self._loop = self._client.loop.asyncio_loop
        if _is_running_here(self._loop):
            raise ClusterUnusable(
                "the call holds up the event loop that the asynchronous Client needs; make it "
                "from an async function under @autopar"
            )
        self.workers: dict[str, int] = {}  # the threads of each, by its address
        self._counted_at, self._had_workers_at = -math.inf, time.monotonic()
        self.keep_count()

    def check(self) -> None:
        if self._client.status != "running" or not self._loop.is_running():
            raise self._unreachable(f"its client is {self._client.status}")

    def _unreachable(self, cause: object) -> ClusterError:
        address = getattr(self._client.scheduler, "address", None)
        place = f" at {address}" if address else ""
        return ClusterError(f"the Dask scheduler{place} cannot be reached: {cause}")

    def submit(
        self, name: str, function: Callable[..., Any], *arguments: Any, **how: Any
    ) -> Remote:
        """Submits a task. The scheduler keeps its arguments, to rerun it if a worker is lost."""
        self.check()
        key = f"autopar-{name}-{uuid.uuid4().hex}"
        remote: Remote = self._client.submit(function, *arguments, key=key, **how)
        return remote

    def outcome_of(self, remote: Remote) -> Outcome:
        """Fetches a task's result. Cancelling the outcome affects no other fetch."""

        async def result() -> Any:
            try:
                await remote.exception()  # waits for the task, and may safely be cancelled
                # Dask batches a client's fetches. A batch that is cancelled before it is sent
                # stays the current one, and cancels every later fetch.
                return await _shielded(remote)
            except distributed.KilledWorker as error:
                raise TaskLost(str(error)) from None
            except distributed.client.FutureCancelledError as error:
                if error.reason == "scheduler-connection-lost":
                    raise self._unreachable("the connection was lost") from None
                raise ClusterError(f"a task was cancelled on the cluster: {error.reason}") from None

        return asyncio.run_coroutine_threadsafe(result(), self._loop)

    @property
    def threads(self) -> int:
        return sum(self.workers.values())

    @property
    def has_lost_all_workers(self) -> bool:
        """Whether there has been no worker for so long that the host had better do the work."""
        return (
            not self.workers and self._counted_at - self._had_workers_at >= SECONDS_WITHOUT_WORKERS
        )

    def keep_count(self) -> None:
        """Refreshes `workers` if due. No worker counts while the client's event loop is blocked."""
        self.check()
        if time.monotonic() - self._counted_at < _SECONDS_BETWEEN_COUNTS:
            return
        self._counted_at = time.monotonic()
        seconds = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        try:
            self.workers = self._ask(lambda: self._client.scheduler.ncores(), seconds)
        except Stalled:
            self.workers = {}
        except OSError as error:
            raise self._unreachable(error) from error
        if self.workers:
            self._had_workers_at = self._counted_at

    def cancel(self, remotes: Sequence[Remote]) -> Outcome:
        """Cancels tasks. Those that have not begun never will."""
        return self._schedule(lambda: self._client.cancel(list(remotes), asynchronous=True))

    def on_every_worker(
        self, function: Callable[..., Any], *arguments: Any, seconds: float
    ) -> None:
        self._ask(lambda: self._client.run(function, *arguments, on_error="ignore"), seconds)

    def on_scheduler(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._ask(lambda: self._client.run_on_scheduler(function, *arguments), math.inf)

    def _schedule(self, begin: Callable[[], Awaitable[Any]]) -> Outcome:
        async def answer() -> Any:
            return await begin()

        self.check()
        return asyncio.run_coroutine_threadsafe(answer(), self._loop)

    def _ask(self, begin: Callable[[], Awaitable[Any]], seconds: float) -> Any:
        answer, beat = self._schedule(begin), threading.Event()
        asked_at = beat_at = time.monotonic()
        beat.set()
        while not concurrent.futures.wait([answer], SECONDS_BETWEEN_LOOKS).done:
            self.check()
            now = time.monotonic()
            if beat.is_set():
                beat.clear()
                beat_at = now
                self._loop.call_soon_threadsafe(beat.set)
            elif now - beat_at > _SECONDS_FOR_THE_LOOP:
                raise Stalled
            if now - asked_at > seconds:
                raise TimeoutError(f"it gave no answer in {seconds:g} s")
        return answer.result()
