"""Picks the pool that runs calls of `@independent` functions."""

from __future__ import annotations

import os
import threading
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeAlias

from autopar.options import Options, default_threads

Where: TypeAlias = Literal["threads", "processes", "cluster"]

_IDLE_SECONDS = 120
_MOST_THREADS = 1024


@dataclass(frozen=True)
class Pool:
    """Unless it is of threads, what is submitted is a function of this package and some bytes."""

    executor: Executor
    where: Where
    workers: int  # how many calls to keep running


_lock = threading.Lock()
_executors: dict[tuple[Where, int], Executor] = {}


def pool_for(options: Options, *, holds_gil: bool) -> Pool:
    """The pool for a function's options, and for calls that were seen to hold the GIL or not.

    Pools are shared and stay open. A caller never shuts one down.
    """
    if options.target == "cluster":
        from autopar.cluster.executor import ClusterExecutor
        from autopar.cluster.link import Link, Unusable

        with suppress(Unusable):
            link = Link()
            # Twice the threads, so that a worker has its next call at hand.
            return Pool(ClusterExecutor(link), "cluster", 2 * max(link.threads, 1))
    workers = options.threads or default_threads()
    where: Where = "processes" if holds_gil else "threads"
    key = where, workers if holds_gil else 0
    with _lock:
        if key not in _executors:
            _executors[key] = _processes(workers) if holds_gil else _threads()
        return Pool(_executors[key], where, workers)


def has_processes(options: Options) -> bool:
    """Whether worker processes have been paid for already."""
    return ("processes", options.threads or default_threads()) in _executors


def discard(pool: Pool) -> None:
    """Forgets a pool that has broken, so that the next one asked for is new."""
    with _lock:
        for key in [key for key, kept in _executors.items() if kept is pool.executor]:
            del _executors[key]


def _threads() -> Executor:
    # Threads are made on demand, and each caller keeps to its own limit.
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="autopar")


def _processes(workers: int) -> Executor:
    from loky import ProcessPoolExecutor

    executor: Executor = ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS)
    return executor


def _forget_all() -> None:
    global _lock
    _lock = threading.Lock()
    _executors.clear()


os.register_at_fork(after_in_child=_forget_all)
