"""Which functions the user has called independent."""

from __future__ import annotations

from functools import partial
from types import FunctionType, MethodType

from autopar.analysis.source.functions import original_of

_KEY = "__autopar_independent__"

marked_names: set[str] = set()
"""What the marked functions are called, for a guess at which methods may be among them."""


def mark(function: FunctionType, *, processes: bool) -> None:
    # `functools.wraps` copies this to a wrapper, whose own effects nobody has vouched for.
    function.__dict__[_KEY] = original_of(function).__code__, processes
    marked_names.add(function.__name__)


def is_marked(callee: object) -> bool:
    """Whether it is a marked function, or one bound to an object or to some arguments."""
    return _processes_of(callee) is not None


def allows_processes(callee: object) -> bool:
    return bool(_processes_of(callee))


def _processes_of(callee: object) -> bool | None:
    while type(callee) is MethodType or type(callee) is partial:
        callee = callee.__func__ if isinstance(callee, MethodType) else callee.func
    if type(callee) is not FunctionType or _KEY not in callee.__dict__:
        return None
    code, processes = callee.__dict__[_KEY]
    return bool(processes) if code is original_of(callee).__code__ else None
