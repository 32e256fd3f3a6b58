"""Sampling profiler: finds where a program spends its time, from its threads' stacks."""

from __future__ import annotations

import _thread
import dis
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias

from autopar.jit.transactions import contention

_Point: TypeAlias = tuple[int, int]  # the id of a code object, and an offset into it
_Stack: TypeAlias = tuple[_Point, ...]

_INTERVAL = 0.004
# The sampler needs the GIL. If it waited Python's usual 5 ms, most samples would fall on the next
# call that happens to release it.
_USUAL_SWITCH_INTERVAL, _SWITCH_INTERVAL = 0.005, 0.0002
_DEEPEST = 200
_MOST_STACKS = 50_000
_MOST_TASKS = 16


class Frame(NamedTuple):
    """The instruction at which one call stood."""

    code: CodeType
    namespace: dict[str, Any]
    file: str
    start: tuple[int, int]  # the line and column of the instruction's expression
    end: tuple[int, int]
    operation: str

    @property
    def line(self) -> int:
        return self.start[0]


class Sample(NamedTuple):
    """All the time for which one stack was seen."""

    stack: tuple[Frame, ...]  # innermost first
    is_main: bool  # of the thread that runs the program
    seconds: float
    busy: float  # those of them for which it ran, or was ready to


@dataclass
class Profile:
    seconds: float = 0.0  # of wall time
    samples: list[Sample] = field(default_factory=list)


@contextmanager
def sampling() -> Iterator[Profile]:
    """Samples every thread's stack. The profile that it yields is filled when the `with` ends."""
    sampler, profile = _Sampler(), Profile()
    began, queued, ran = time.perf_counter(), _seconds_queued(), time.thread_time()
    try:
        with sampler.running:
            # On a thread that the program can neither count nor join, and that kernels ignore.
            contention.start_own_thread(sampler.watch)
            yield profile
    finally:
        profile.seconds = time.perf_counter() - began
        # On a busy machine, the wait for a core belongs to the work that was held up.
        stretch = 1 + (_seconds_queued() - queued) / max(time.thread_time() - ran, _INTERVAL)
        sampler.switch_quickly(False)
        profile.samples = sampler.samples(stretch)


class _Sampler:
    def __init__(self) -> None:
        self.running = _thread.allocate_lock()
        self._main, self._cpu_time = _thread.get_ident(), _cpu_clock()
        self._last = time.perf_counter(), self._cpu_time()
        self._times: dict[tuple[_Stack, bool], list[float]] = {}  # on the wall, and on a core
        self._codes: dict[int, tuple[CodeType, dict[str, Any]]] = {}
        self._frames: dict[_Point, Frame] = {}

    def watch(self) -> None:
        while not self.running.acquire(timeout=_INTERVAL):
            self._take(_thread.get_ident())

    def switch_quickly(self, is_wanted: bool) -> None:
        """Leaves alone an interval that the program has chosen."""
        if round(sys.getswitchinterval(), 5) in (_USUAL_SWITCH_INTERVAL, _SWITCH_INTERVAL):
            is_wanted &= self.running.locked()
            sys.setswitchinterval(_SWITCH_INTERVAL if is_wanted else _USUAL_SWITCH_INTERVAL)

    def samples(self, stretch: float) -> list[Sample]:
        return [
            Sample(
                tuple(map(self._frame, stack)), is_main, wall, cpu * stretch if is_main else wall
            )
            for (stack, is_main), (wall, cpu) in self._times.copy().items()
        ]

    def _take(self, own: int) -> None:
        # A frame that outlived this call would keep the program's values alive.
        frames, before = sys._current_frames(), self._last
        self._last = time.perf_counter(), self._cpu_time()
        del frames[own]
        for thread, frame in frames.items():
            stacks = [self._stack(frames) for frames in _waiting_tasks(frame) or [_callers(frame)]]
            for stack in stacks:
                key = stack, thread == self._main
                if key not in self._times and len(self._times) >= _MOST_STACKS:
                    key = stack[:1], key[1]
                times = self._times.setdefault(key, [0.0, 0.0])
                for k in range(2):
                    times[k] += (self._last[k] - before[k]) / len(stacks)
        self.switch_quickly(not contention.has_user_threads())

    def _stack(self, frames: list[FrameType]) -> _Stack:
        for frame in frames:
            if id(frame.f_code) not in self._codes:
                self._codes[id(frame.f_code)] = frame.f_code, frame.f_globals
        return tuple((id(frame.f_code), frame.f_lasti) for frame in frames)

    def _frame(self, point: _Point) -> Frame:
        if point not in self._frames:
            (code, namespace), offset = self._codes[point[0]], max(point[1], 0)
            while offset and dis.opname[code.co_code[offset]] == "CACHE":
                offset -= 2
            # An instruction that autopar has added has no extent, and goes with those before it.
            positions = list(islice(code.co_positions(), offset // 2 + 1))
            real = (each for each in reversed(positions) if each[0] and each[3])
            line, last, column, end = next(real, positions[-1])
            line = line or code.co_firstlineno
            span, name = ((line, column or 0), (last or line, end or 0)), code.co_filename
            operation = dis.opname[code.co_code[offset]]
            self._frames[point] = Frame(code, namespace, name, *span, operation)
        return self._frames[point]


def _cpu_clock() -> Callable[[], float]:
    """The processor time of this thread, to be read from another; or else that of the process."""
    with suppress(AttributeError, OSError):
        clock = time.pthread_getcpuclockid(_thread.get_ident())
        return lambda: time.clock_gettime(clock)
    return time.process_time


def _seconds_queued() -> float:
    """How long this thread has been ready to run with no core free. Only Linux tells."""
    with suppress(OSError, ValueError, IndexError), open("/proc/thread-self/schedstat") as file:
        return int(file.read().split()[1]) / 1e9
    return 0.0


def _callers(frame: FrameType | None) -> list[FrameType]:
    """Of a deep recursion, both ends."""
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    del frames[_DEEPEST // 2 : -_DEEPEST // 2]
    return frames


def _waiting_tasks(frame: FrameType) -> list[list[FrameType]]:
    """If the frame is an idle event loop's, the stacks of the awaits at which its tasks wait."""
    asyncio, caller = sys.modules.get("asyncio"), frame.f_back
    if (
        asyncio
        and caller
        and (frame.f_code.co_name, caller.f_code.co_name) == ("select", "_run_once")
    ):
        with suppress(RuntimeError, KeyError):
            tasks = islice(asyncio.all_tasks(caller.f_locals["self"]), _MOST_TASKS)
            return [[frame, *_awaits(task.get_coro())] for task in tasks]
    return []


def _awaits(coroutine: Any) -> list[FrameType]:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(frame)
        coroutine = coroutine.cr_await
    return frames[::-1]
