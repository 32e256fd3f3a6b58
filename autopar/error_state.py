"""What `np.errstate` asks of compiled code at this moment."""

from __future__ import annotations

import enum
import importlib
from collections.abc import Callable

import numpy as np


class ErrorState(enum.Enum):
    QUIET = enum.auto()  # at most a warning, which compiled code may leave out
    WATCHFUL = enum.auto()  # NumPy must get to see any overflow, division by zero or new NaN
    UNDERFLOW = enum.auto()  # and any underflow, which compiled code does not notice


# NumPy keeps its settings in one immutable object, which is far quicker to fetch than to decode.
# Without that private name, every call sees a new object and decodes afresh.
_variable = getattr(importlib.import_module("numpy._core.umath"), "_extobj_contextvar", None)
_settings: Callable[[], object] = _variable.get if _variable else object
_last: tuple[object, ErrorState] = (None, ErrorState.QUIET)


def error_state() -> ErrorState:
    global _last
    settings, state = _last
    if settings is _settings():
        return state
    acting = {kind for kind, action in np.geterr().items() if action not in ("ignore", "warn")}
    state = ErrorState.WATCHFUL if acting else ErrorState.QUIET
    _last = _settings(), ErrorState.UNDERFLOW if "under" in acting else state
    return _last[1]
