"""NumPy's floating-point errors: their kinds, and what `np.errstate` asks for at this moment."""

from __future__ import annotations

import importlib
import platform
from collections.abc import Callable
from enum import IntEnum
from functools import cache

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass


class FpError(IntEnum):
    """In the order in which one call reports them, and named as `np.errstate` names them."""

    divide = 0
    over = 1
    under = 2
    invalid = 3

    def message(self, operation: str) -> str:
        words = ("divide by zero", "overflow", "underflow", "invalid value")[self]
        return f"{words} encountered in {operation}"


NOTICED = frozenset({FpError.divide, FpError.over, FpError.invalid})
"""Those that compiled code can detect."""

CAN_READ_FLAGS = platform.machine() in ("x86_64", "amd64", "arm64", "aarch64")
"""Whether kernels know where this processor notes them."""


@dataclass(frozen=True)
class ErrorState:
    reported: frozenset[FpError]  # those that are not ignored
    acted_on: frozenset[FpError]  # those of them that get more than a warning


# NumPy keeps its settings in one immutable object, which is far quicker to fetch than to decode.
# Without that private name, every call sees a new object and decodes afresh.
_variable = getattr(importlib.import_module("numpy._core.umath"), "_extobj_contextvar", None)
_settings: Callable[[], object] = _variable.get if _variable else object
_last: tuple[object, ErrorState] = (None, ErrorState(frozenset(), frozenset()))


@cache
def interned_state(reported: frozenset[FpError], acted_on: frozenset[FpError]) -> ErrorState:
    return ErrorState(reported, acted_on)


def error_state() -> ErrorState:
    """Equal states are one object."""
    global _last
    settings, state = _last
    if settings is _settings():
        return state
    actions = {FpError[kind]: action for kind, action in np.geterr().items() if action != "ignore"}
    acted_on = frozenset(kind for kind, action in actions.items() if action != "warn")
    _last = _settings(), interned_state(frozenset(actions), acted_on)
    return _last[1]
