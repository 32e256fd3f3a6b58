"""Contention detection: whether other threads or signal handlers may run beside a kernel."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps each handler in an enum, slowly
import _thread
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType

from autopar.analysis.source.functions import is_installed, is_own_file

_SIGNALS = tuple(sorted(int(number) for number in signal.valid_signals() if number <= 64))
_last: tuple[list[object], int, bool] = ([], 0, False)
_own_threads: set[int] = set()
_lost_threads = 0  # of autopar's, which ended at a fork, though `_thread` goes on counting them


def _forget_own_threads() -> None:
    global _lost_threads
    _lost_threads = min(_lost_threads + len(_own_threads), _thread._count())
    _own_threads.clear()


os.register_at_fork(after_in_child=_forget_own_threads)


def _has_other_threads() -> bool:
    return _thread._count() > len(_own_threads) + _lost_threads


def _handlers() -> tuple[list[object], int, bool]:
    global _last
    handlers = list(map(_signal.getsignal, _SIGNALS))
    if handlers != _last[0]:
        found = {n: h for n, h in zip(_SIGNALS, handlers, strict=True) if callable(h)}
        is_users = any(handler is not signal.default_int_handler for handler in found.values())
        _last = handlers, sum(1 << (number - 1) for number in found), is_users
    return _last


def start_own_thread(target: Callable[[], object]) -> None:
    """Starts a thread that runs none of the user's code, and that `threading` does not list."""

    def run() -> None:
        _own_threads.add(_thread.get_ident())
        try:
            target()
        finally:
            _own_threads.discard(_thread.get_ident())

    # It inherits the mask. Or it would take the signals that the program blocks and waits for.
    mask = _signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        _thread.start_new_thread(run, ())
    finally:
        _signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def are_user_threads_waiting() -> bool:
    """Whether every other thread is autopar's, or is in the standard library, as when it waits."""
    others = (frame for thread, frame in _other_frames().items() if thread not in _own_threads)
    packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame in others)
    return not has_user_threads() or sys.stdlib_module_names.issuperset(packages)


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def survey() -> tuple[int, bool]:
    """The signals whose handlers this thread runs, as bits; and whether any other code may run."""
    if not is_main_thread():
        return 0, True
    _, bits, has_users_handler = _handlers()
    return bits, has_users_handler or _has_other_threads()


def has_user_threads() -> bool:
    """Whether another thread runs the user's code, or may be about to.

    Notebooks, progress bars and test runners keep threads of their own, which touch no user's
    array.
    """
    if not _has_other_threads():
        return False
    return not all(map(_only_serves_a_library, _other_frames().values()))


def _other_frames() -> dict[int, FrameType]:
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # a cycle, which would keep every caller's objects alive
    return frames


def _only_serves_a_library(frame: FrameType | None) -> bool:
    """True for a third-party thread with no user frame. A stdlib timer may yet call the user."""
    is_third_party = False
    while frame:
        filename, name = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if not (is_installed(filename) or is_own_file(filename)):
            return False
        is_third_party |= name.partition(".")[0] not in sys.stdlib_module_names
        frame = frame.f_back
    return is_third_party
