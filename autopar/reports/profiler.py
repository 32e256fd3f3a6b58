"""Sampling profiler: finds where a program spends its time in CPython, from its stacks."""

from __future__ import annotations

import _thread
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from types import FrameType
from typing import Any, TypeAlias

Stack: TypeAlias = tuple[tuple[str, int], ...]  # files and lines, innermost first
Samples: TypeAlias = dict[Stack, float]  # seconds

_INTERVAL = 0.004
_DEEPEST = 48
_MOST_STACKS = 50_000
_MOST_TASKS = 16


@contextmanager
def sampling() -> Iterator[Samples]:
    """Samples every thread's stack. The dict that it yields is filled in when the `with` ends."""
    live: Samples = defaultdict(float)
    result: Samples = {}
    running = _thread.allocate_lock()
    with running:
        # Unlike a `threading.Thread`, it is not among those that the program can count or join.
        _thread.start_new_thread(_watch, (live, running))
        try:
            yield result
        finally:
            result.update(live.copy())


def _watch(samples: Samples, running: _thread.LockType) -> None:
    own, last = _thread.get_ident(), time.perf_counter()
    while not running.acquire(timeout=_INTERVAL):
        now = time.perf_counter()
        for thread, frame in sys._current_frames().items():
            stacks = [] if thread == own else _waiting_tasks(frame) or [_stack(frame)]
            for stack in stacks:
                if stack in samples or len(samples) < _MOST_STACKS:
                    samples[stack] += (now - last) / len(stacks)
        # A frame that is held would keep the program's values alive.
        del frame
        last = now


def _stack(frame: FrameType | None) -> Stack:
    places: list[tuple[str, int]] = []
    while frame and len(places) < _DEEPEST:
        places.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return tuple(places)


def _waiting_tasks(frame: FrameType) -> list[Stack]:
    """If the frame is an idle event loop's, the stacks of the awaits at which its tasks wait."""
    asyncio, caller = sys.modules.get("asyncio"), frame.f_back
    if (
        asyncio
        and caller
        and (frame.f_code.co_name, caller.f_code.co_name) == ("select", "_run_once")
    ):
        with suppress(RuntimeError, KeyError):
            tasks = islice(asyncio.all_tasks(caller.f_locals["self"]), _MOST_TASKS)
            return [_awaits(task.get_coro()) for task in tasks]
    return []


def _awaits(coroutine: Any) -> Stack:
    places = []
    while frame := getattr(coroutine, "cr_frame", None):
        places.append((frame.f_code.co_filename, frame.f_lineno))
        coroutine = coroutine.cr_await
    return tuple(reversed(places))
