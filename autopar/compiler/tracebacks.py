"""Traceback reconstruction: raises a kernel's error from frames at the user's own lines."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FrameType, FunctionType, TracebackType
from typing import TYPE_CHECKING, Any

from autopar.analysis.source.functions import is_own_file
from autopar.base.errors import CompilerFault

if TYPE_CHECKING:
    from autopar.analysis.ir import Span


def perform_at(span: Span, action: Callable[[], Any]) -> None:
    """Calls the action as if from the span, itself reached through the calls that were inlined."""
    place: Span | None = span
    while place:
        action, place = partial(_caller_at(place), action), place.caller
    action()


def hide_own_frames(entry_line: int | None = None) -> None:
    """Takes autopar's frames out of the traceback of the error that is being handled.

    The function's real frame is yet to be added, at the line where the region begins. If that is
    the line that failed, it needs no stand-in.
    """
    error = sys.exception()
    assert error
    entries = [entry for entry in _entries(error.__traceback__) if not _is_own(entry.tb_frame)]
    if not entries or isinstance(error, CompilerFault):
        return
    # A stand-in keeps the frames behind it, whose views would lock the user's buffers.
    for entry in _entries(error.__traceback__):
        if _is_own(entry.tb_frame):
            with suppress(RuntimeError):  # it is still running
                entry.tb_frame.clear()
    following = None
    for entry in reversed(entries[entries[0].tb_lineno == entry_line :]):
        entry.tb_next, following = following, entry
    BaseException.with_traceback(error, following)


def _entries(trace: TracebackType | None) -> Iterator[TracebackType]:
    while trace:
        yield trace
        trace = trace.tb_next


def _is_own(frame: FrameType) -> bool:
    return is_own_file(frame.f_code.co_filename)


def _caller_at(span: Span) -> FunctionType:
    tree = ast.parse("lambda action: action()", mode="eval")
    for node in ast.walk(tree):
        ast.copy_location(node, span.node)
    original = span.source.code
    function: FunctionType = eval(compile(tree, original.co_filename, "eval"), {})
    function.__code__ = function.__code__.replace(
        co_name=original.co_name, co_qualname=original.co_qualname
    )
    return function
