"""Executor selection: the thread pool, process pool or cluster for `@independent` calls."""

from __future__ import annotations

import atexit
import os
import threading
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from autopar.base.options import Options, default_threads
from autopar.overlap.process_state import hash_seed

Where: TypeAlias = Literal["threads", "processes", "cluster"]

_IDLE_SECONDS = 120
_MOST_THREADS = 1024


@dataclass(frozen=True)
class Pool:
    """An executor and its kind. Other processes are sent only our own functions, and bytes."""

    executor: Executor
    where: Where
    workers: int  # how many calls to keep running
    is_pure: bool = False  # its processes make only calls that are proved pure


_lock = threading.Lock()
_executors: dict[object, Executor] = {}
_local = threading.local()


def is_in_pool() -> bool:
    """True if this thread is making a call for a pool, so that nested calls must not fan out."""
    return getattr(_local, "is_in_pool", False)


def note_in_pool(is_inside: bool) -> None:
    _local.is_in_pool = is_inside


def pool_for(options: Options, *, holds_gil: bool, is_pure: bool = False) -> Pool:
    """The pool for a function's options, and for calls that were seen to hold the GIL or not.

    Pools are shared and stay open. A caller never shuts one down. Pure calls have processes of
    their own, whose state no other call has changed.
    """
    if options.traits.is_distributed:
        from autopar.targets.cluster.client import ClusterUnusable, Connection
        from autopar.targets.cluster.executor import ClusterExecutor

        with suppress(ClusterUnusable):
            connection = Connection()
            # Twice the threads, so that a worker has its next call at hand.
            return Pool(ClusterExecutor(connection), "cluster", 2 * max(connection.threads, 1))
    workers = options.threads or default_threads()
    where: Where = "processes" if holds_gil else "threads"
    key = _key_of_processes(workers, is_pure) if holds_gil else where
    with _lock:
        if key not in _executors:
            _executors[key] = _processes(workers) if holds_gil else _threads()
        return Pool(_executors[key], where, workers, is_pure)


def has_processes(options: Options, *, is_pure: bool) -> bool:
    """Whether worker processes have been paid for already."""
    return _key_of_processes(options.threads or default_threads(), is_pure) in _executors


def _key_of_processes(workers: int, is_pure: bool) -> object:
    """The key of a process pool. It has the standard streams' files, which workers inherit."""
    files: list[object] = []
    for descriptor in (1, 2):
        with suppress(OSError):  # it has been closed
            status = os.fstat(descriptor)
            files.append((descriptor, status.st_dev, status.st_ino))
    return workers, is_pure, *files


def discard(pool: Pool, *, kills: bool = False) -> None:
    """Closes a pool of processes, so that the next one asked for is new.

    Only a pool of pure calls may be killed, since their callers can take them over.
    """
    assert pool.is_pure or not kills
    executor: Any = pool.executor
    with _lock:
        for key in [key for key, kept in _executors.items() if kept is executor]:
            del _executors[key]
    if pool.where == "processes":
        executor.shutdown(wait=False, kill_workers=kills)


def _threads() -> Executor:
    # Threads are made on demand, and each caller keeps to its own limit.
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="autopar")


def _processes(workers: int) -> Executor:
    from loky import ProcessPoolExecutor

    seed = {"PYTHONHASHSEED": hash_seed() or "random"}
    executor: Executor = ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS, env=seed)
    return executor


def _forget_all() -> None:
    global _lock
    _lock = threading.Lock()
    _executors.clear()


@atexit.register
def _close_all() -> None:
    """loky prints an error for a pool that is collected after its own modules are gone."""
    for executor in list(_executors.values()):
        executor.shutdown(wait=False)


os.register_at_fork(after_in_child=_forget_all)
