"""Signal safety: errors from the user's signal handlers get past autopar's `except` clauses."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps each answer in an enum, slowly
import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType
from typing import Any

_ACTION_BYTES = 256  # more than any platform's struct sigaction
_SIGNALS = tuple(_signal.valid_signals())


def reraise_if_from_handler() -> None:
    """Re-raises the exception being handled if a signal handler raised it.

    For an `except` clause around code, such as a guard, that calls none of the user's code itself.
    """
    error = sys.exception()
    entry: TracebackType | None = error.__traceback__ if error else None
    while error and entry and (entry := entry.tb_next):
        if _is_a_handler(entry.tb_frame):
            raise error


def _is_a_handler(frame: FrameType) -> bool:
    """True if the frame is a signal handler's, which is passed its own caller's frame."""
    for value in frame.f_locals.values():
        for argument in value if type(value) is tuple else (value,):
            if type(argument) is FrameType and argument is frame.f_back:
                return True
    return False


class _InFlight(BaseException):
    """Carries a handler's exception past every clause in the compiler and in `importlib`."""


@contextmanager
def passing_on_their_errors() -> Iterator[None]:
    """Signal handlers run as usual inside the block, and what they raise comes out at its end."""
    raised: list[Exception] = []

    def wrapped(handler: Callable[..., Any]) -> Callable[..., None]:
        def call(number: int, frame: FrameType | None) -> None:
            try:
                handler(number, frame)
            except Exception as error:
                raised.append(error)
                raise _InFlight from None

        return call

    swapped: dict[int, tuple[Any, Any]] = {}
    try:
        try:
            for number in _SIGNALS if _may_set_handlers() else ():
                handler = _signal.getsignal(number)
                if callable(handler) and handler is not signal.default_int_handler:
                    swapped[number] = handler, wrapped(handler)
                    _replace(number, swapped[number][1])
            yield
        finally:
            for number, (handler, stand_in) in swapped.items():
                if signal.getsignal(number) is stand_in:
                    _replace(number, handler)
    except _InFlight:
        if not raised:
            raise
    if raised:
        raise raised[0]


def _may_set_handlers() -> bool:
    return threading.current_thread() is threading.main_thread()


def _replace(number: int, handler: Any) -> None:
    """Changes only Python's record. `signal.signal` would also reset what a C library has set."""
    sigaction, action = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_ACTION_BYTES)
    sigaction(number, None, action)
    signal.signal(number, handler)
    sigaction(number, action, None)
