"""Argument capture: keeps a copy of the largest arguments given to each decorated function."""

from __future__ import annotations

import dis
import inspect
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from autopar.analysis.source.functions import original_of
from autopar.jit.decorated import compilation_units
from autopar.tuning.dry_run import copies_of, live_things_in

_GROWTH = 2  # that makes a later call worth copying in the place of an earlier one
_MOST_CALLS_LOOKED_AT = 1000
_RESUME = dis.opmap["RESUME"]


@dataclass
class CapturedCall:
    function: FunctionType
    arguments: list[Any]
    keywords: dict[str, Any]
    extent: float
    obstacle: str = ""  # why there are no arguments


@contextmanager
def capturing() -> Iterator[dict[object, CapturedCall]]:
    """Captures calls with a trace function, as a decorated function has no wrapper to hook."""
    recorder = _CallRecorder()
    sys.settrace(recorder.see)
    threading.settrace(recorder.see)
    try:
        yield recorder.calls
    finally:
        sys.settrace(None)
        threading.settrace(None)  # type: ignore[arg-type, unused-ignore]


def obstacle_in(values: Mapping[str, object]) -> str:
    """Names what a second run would use up or write to, or a discarded copy might close."""
    for name, value in values.items():
        for thing in live_things_in(value):
            held = "" if thing is value else f"the {type(thing).__name__} in "
            return f"{held}`{name}` ({type(value).__name__}) cannot be copied"
    return ""


class _CallRecorder:
    def __init__(self) -> None:
        self.calls: dict[object, CapturedCall] = {}
        self._looks_left: dict[tuple[str, int], int] = {}
        self._known = 0

    def see(self, frame: FrameType, event: str, argument: object) -> None:
        if len(compilation_units) != self._known:
            self._known = len(compilation_units)
            places = (_place(function.__code__) for function in list(compilation_units))
            self._looks_left = dict.fromkeys(places, _MOST_CALLS_LOOKED_AT) | self._looks_left
        place = _place(frame.f_code)
        if self._looks_left.get(place) and _is_starting(frame):
            self._looks_left[place] -= 1
            with suppress(RecursionError, MemoryError):
                self._keep(frame)

    def _keep(self, frame: FrameType) -> None:
        code, variables = frame.f_code, dict(frame.f_locals)
        function = next((f for f in list(compilation_units) if _runs_in(f, frame, variables)), None)
        if function is None:
            return
        names, rest, extra = inspect.getargs(code)
        arguments = [variables[name] for name in names[: code.co_argcount]]
        arguments += variables[rest] if rest else ()
        keywords = {name: variables[name] for name in names[code.co_argcount :]}
        keywords |= variables[extra] if extra else {}
        extent, key = (
            sum(map(_extent, [*arguments, *keywords.values()])),
            compilation_units[function],
        )
        if key not in self.calls or extent > _GROWTH * self.calls[key].extent:
            if obstacle := obstacle_in({n: variables[n] for n in (*names, rest, extra) if n}):
                self.calls.setdefault(key, CapturedCall(function, [], {}, -1.0, obstacle))
            else:
                self.calls[key] = CapturedCall(function, *copies_of(arguments, keywords), extent)


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_filename, code.co_firstlineno


def _extent(value: Any, depth: int = 2) -> float:
    """A size by which to compare one call's arguments with another's."""
    kind = type(value)
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        return float(value.size)
    if kind in (list, tuple) and value and depth:
        return len(value) + _extent(value[0], depth - 1)
    if kind in (list, tuple, dict, set, str, bytes):
        return len(value)
    return float(min(abs(value), 1 << 60)) if kind is int and depth == 2 else 0.0


def _is_starting(frame: FrameType) -> bool:
    """Whether a frame is at its function's start, and is not being resumed."""
    operation, where = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return operation == _RESUME and not where & 3


def _runs_in(function: FunctionType, frame: FrameType, variables: dict[str, Any]) -> bool:
    if function.__code__ is not frame.f_code or function.__globals__ is not frame.f_globals:
        return False
    cells = zip(frame.f_code.co_freevars, original_of(function).__closure__ or (), strict=True)
    return all(
        name not in variables or cell.cell_contents is variables[name] for name, cell in cells
    )
