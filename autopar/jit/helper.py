"""The helper process: a fork that compiles one region while the program goes on.

A fork has the live objects that lowering needs, so the program's own thread neither imports the
compiler nor runs it. There is one helper at a time. It is no child of the program, has a low
priority, and ends as soon as the program's end of their pipe is closed.
"""

from __future__ import annotations

import atexit
import gc
import mmap
import os
import resource
import select
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from time import monotonic, perf_counter_ns, sleep  # the program may patch the module
from typing import NoReturn

from autopar.analysis.source.functions import no_syntax_warnings
from autopar.base import overhead
from autopar.base.signal_handlers import reraise_if_from_handler
from autopar.jit import fork_safety
from autopar.jit.transactions import contention

# With this niceness a helper gets a twentieth of a core that the program needs.
_NICENESS = 13
_MOST_CPU_SECONDS = 120
_MOST_FAILURES = 3
# In nanoseconds. After a fork, the first write to each page is a fault.
_FORK, _FAULTS_FOR_A_MEGABYTE = 4e6, 0.2e6
_COPYING_A_MEGABYTE, _MEGABYTES_OF_LIBRARIES = 0.4e6, 200
_GRACE = 15e6  # for which a short statement waits, in case one around it wants the helper
LONG_ENOUGH_TO_GO_FIRST = 10e6
_FIRST_NAP_SECONDS, _LONGEST_NAP_SECONDS = 0.03, 0.3
_WOKEN_AT_ONCE = 3
# These start threads or pin memory in ways that do not survive a fork.
_FORK_UNSAFE = ("mpi4py.MPI", "grpc", "cupy")


class Pipe:
    """The program's end. A program that closes all its files may give the number to another."""

    def __init__(self, number: int, is_cancelled: mmap.mmap) -> None:
        self.number, self._status = number, os.fstat(number)
        # Shared with the helper, which would not see the pipe close while a thread is reading it.
        self.is_cancelled = is_cancelled

    def read(self) -> bytes:
        try:
            return os.read(self.number, 1 << 20) if self._is_open() else b""
        except OSError:
            return b""

    def close(self) -> None:
        with suppress(OSError):
            if self._is_open():
                os.close(self.number)

    def _is_open(self) -> bool:
        return os.path.samestat(os.fstat(self.number), self._status)


class _State:
    """All that the threads here refer to. They outlive the program, and must keep none of it."""

    def __init__(self) -> None:
        self.calling_back, self.has_ended = threading.Lock(), False
        self.done: Callable[[bytes], None] | None = None
        self.pipe: Pipe | None = None  # from the helper that is running
        self.free_since = self.failures = 0
        self.claims: dict[object, tuple[float, int]] = {}  # a priority, and when it was first made
        self.sleepers: list[tuple[float, Callable[[], None]]] = []
        self.woken: list[Callable[[], None]] = []
        self.has_alarm = self.has_started = False


_state = _State()
is_inside = False


def is_available() -> bool:
    """Whether a fork would go unnoticed by the program, and is allowed."""
    if _state.failures >= _MOST_FAILURES or is_inside or not hasattr(os, "fork"):
        return False
    if callable(signal.getsignal(signal.SIGCHLD)) or not sys.modules.keys().isdisjoint(
        _FORK_UNSAFE
    ):
        return False
    # OpenBLAS stops its threads at a fork, and a call that another thread has begun would hang.
    is_idle = "numpy" not in sys.modules or contention.are_user_threads_waiting()
    return is_idle and fork_safety.are_hooks_harmless()


def claim(claimant: object, priority: float, *, ahead: float, is_promising: bool) -> bool:
    """Whether it is the claimant's turn. The longest statement, so the outermost, goes first."""
    state, now = _state, perf_counter_ns()
    since = state.claims.get(claimant, (0, now))[1]
    state.claims[claimant] = priority, since
    if not _could_start(state, ahead=ahead, is_promising=is_promising):
        return False
    waited = now - max(since, state.free_since)
    is_first = all(priority >= other for other, _ in list(state.claims.values()))
    if not is_first and waited > 3 * _GRACE:  # those before it have not come back
        state.claims = {c: claim for c, claim in list(state.claims.items()) if claim[0] <= priority}
    is_due = waited > _GRACE or priority > LONG_ENOUGH_TO_GO_FIRST or since < state.free_since
    return waited > 3 * _GRACE or (is_first and is_due)


def withdraw(claimant: object) -> None:
    _state.claims.pop(claimant, None)


def is_busy() -> bool:
    return _state.pipe is not None


def cancel() -> None:
    """Ends the running helper soon. Its `done` is not called."""
    _state.done = None
    if _state.pipe:
        _state.pipe.is_cancelled[0] = True


def start(task: Callable[[], bytes], done: Callable[[bytes], None]) -> None:
    """Runs the task in a helper. `done` is called on another thread, with b"" if it failed."""
    state = _state
    with overhead.charged("forking"):
        try:
            state.pipe, state.done = forked(task, _NICENESS), done
            contention.start_own_thread(partial(_receive, state))
        except Exception:  # an audit hook may forbid forks with any error
            state.failures = _MOST_FAILURES
            _close(state)
            done(b"")
            reraise_if_from_handler()
            return
    state.has_started = True
    overhead.charge("forking", _cost_of_faults())


def wake_later(wake: Callable[[], None], priority: float) -> bool:
    """Calls `wake` on another thread when the helper is free, after those of a higher priority."""
    _state.sleepers.append((priority, wake))
    if not (is_set := _set_alarm(_state)):
        _state.sleepers.remove((priority, wake))
    return is_set


def after_a_nap(check: Callable[[], None]) -> None:
    """Calls `check` on another thread, when those that were just woken have had time to run."""
    _state.woken.append(check)
    if not _set_alarm(_state):
        _state.woken.remove(check)


def resident_megabytes() -> float:
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return resident / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def _could_start(state: _State, *, ahead: float = 0, is_promising: bool = False) -> bool:
    is_free = state.pipe is None and not state.has_ended
    is_promising |= not state.has_started  # the first is for the outermost hot statement
    return is_free and overhead.affords(
        _FORK + _cost_of_faults(), ahead=ahead, is_for_a_kernel=is_promising
    )


def _cost_of_faults() -> float:
    resident = _megabytes_in(int(monotonic() / _LONGEST_NAP_SECONDS))
    data = max(resident - _MEGABYTES_OF_LIBRARIES, 0)  # of which far more pages are written
    return _FAULTS_FOR_A_MEGABYTE * resident + _COPYING_A_MEGABYTE * data


@lru_cache(maxsize=1)
def _megabytes_in(period: int) -> float:
    """On a busy machine Linux ends a time slice at that call, and the wait would be charged."""
    return resident_megabytes()


def _set_alarm(state: _State) -> bool:
    if state.has_ended:
        return False
    if not state.has_alarm:
        state.has_alarm = True
        try:
            contention.start_own_thread(partial(_wake_in_turn, state))
        except RuntimeError:
            state.has_alarm = False
    return state.has_alarm


def _wake_in_turn(state: _State) -> None:
    """Only a few at a time, as most would go back to sleep, and waking costs the program time."""
    nap = _FIRST_NAP_SECONDS
    while True:
        sleep(_FIRST_NAP_SECONDS)
        with state.calling_back:
            for _ in range(len(state.woken)):
                state.woken.pop(0)()
        sleep(nap - _FIRST_NAP_SECONDS)
        nap = min(1.5 * nap, _LONGEST_NAP_SECONDS)
        with state.calling_back:
            _wake(state, _WOKEN_AT_ONCE * _could_start(state))
        state.has_alarm = False
        if not (state.sleepers or state.woken):
            return
        state.has_alarm = True


def _receive(state: _State) -> None:
    reply = reply_in(b"".join(iter(state.pipe.read, b"")) if state.pipe else b"")
    state.failures += bool(state.done) and not reply
    with state.calling_back:
        try:
            if state.done:
                state.done(reply)
        finally:
            _close(state)
            _wake(state, _WOKEN_AT_ONCE)


def reply_in(message: bytes) -> bytes:
    """What a helper's task returned, or b"" if not all of that came through its pipe."""
    return message[8:] if int.from_bytes(message[:8]) == len(message) - 8 else b""


def _close(state: _State) -> None:
    state.done = None
    pipe, state.pipe, state.free_since = state.pipe, None, perf_counter_ns()
    if pipe:
        pipe.close()


def _wake(state: _State, count: int) -> None:
    for sleeper in sorted(state.sleepers, key=lambda sleeper: -sleeper[0])[:count]:
        with suppress(ValueError):
            state.sleepers.remove(sleeper)
            sleeper[1]()


def forked(task: Callable[[], bytes], niceness: int) -> Pipe:
    """Forks twice, so that the program's own `os.wait` never finds the helper."""
    is_cancelled = mmap.mmap(-1, 1)
    reading, writing = os.pipe()
    # The helper must run none of the program's handlers, and collect none of its garbage.
    mask, was_collecting = (
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()),
        gc.isenabled(),
    )
    gc.disable()
    try:
        held = fork_safety.thread_local_values()
        with no_syntax_warnings():  # Python 3.12 deprecates a fork beside threads
            child = os.fork()
        if not child:
            _serve(task, writing, is_cancelled, niceness)
        del held
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
    except BaseException:
        os.close(reading)
        raise
    finally:
        os.close(writing)
        if was_collecting:
            gc.enable()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return Pipe(reading, is_cancelled)


def _serve(
    task: Callable[[], bytes], pipe: int, is_cancelled: mmap.mmap, niceness: int
) -> NoReturn:
    global is_inside
    try:
        sys.settrace(None)
        sys.setprofile(None)
        null = os.open(os.devnull, os.O_RDWR)
        if pipe < 3:
            pipe = os.dup2(pipe, null + 3)
        for standard in range(3):
            os.dup2(null, standard)
        os.closerange(3, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        if not os.fork():
            is_inside = True
            gc.freeze()
            _step_aside(niceness)
            contention.start_own_thread(lambda: _end_with_the_program(pipe, is_cancelled))
            reply = task()
            with open(pipe, "wb") as file:
                file.write(len(reply).to_bytes(8) + reply)
    finally:
        os._exit(0)


def _step_aside(niceness: int) -> None:
    """If processors or memory run short, the helper is the one to suffer."""
    with suppress(OSError, ValueError):
        os.nice(niceness)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (_MOST_CPU_SECONDS, _MOST_CPU_SECONDS))
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _end_with_the_program(pipe: int, is_cancelled: mmap.mmap) -> None:
    watch = select.poll()
    watch.register(pipe, select.POLLHUP)  # an error, as when no reader is left, is always reported
    while not (is_cancelled[0] or watch.poll(_FIRST_NAP_SECONDS * 1000)):
        pass
    os._exit(0)


@atexit.register
def _let_go_of_the_program() -> None:
    """Or its globals would outlive it, and a file left open in one never be flushed."""
    state = _state
    # A callback may be waiting for a daemon thread's long compile.
    is_between_calls = state.calling_back.acquire(timeout=_LONGEST_NAP_SECONDS)
    state.has_ended, state.done, state.claims, state.sleepers, state.woken = True, None, {}, [], []
    if is_between_calls:
        state.calling_back.release()


def _forget_the_parents_helper() -> None:
    global _state
    inherited, _state = _state, _State()
    _close(inherited)
    _wake(inherited, len(inherited.sleepers))


os.register_at_fork(after_in_child=_forget_the_parents_helper)
