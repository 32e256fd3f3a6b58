"""The registry of the functions that are marked `@independent`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from types import FunctionType, MethodType
from typing import Any

from autopar.analysis.source.functions import original_of

_KEY = "__autopar_independent__"

marked_names: set[str] = set()
"""What the marked functions are called, for a guess at which methods may be among them."""


def mark(function: FunctionType, *, processes: bool) -> None:
    # `functools.wraps` copies this to a wrapper, whose own effects nobody has vouched for.
    function.__dict__[_KEY] = original_of(function).__code__, processes
    marked_names.add(function.__name__)


def is_marked(callee: object) -> bool:
    """Whether a callable is a marked function, or one bound to an object or to some arguments."""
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


def forwarding_function(target: Callable[..., Any]) -> FunctionType:
    """A function that calls `target`, to carry the mark of a callable that cannot."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return target(*arguments, **keywords)

    async def wait(*arguments: Any, **keywords: Any) -> Any:
        return await target(*arguments, **keywords)

    forwarder: Any = wait if inspect.iscoroutinefunction(target) else call
    update_wrapper(forwarder, target, updated=())
    for name in ("cache_info", "cache_clear"):
        if hasattr(target, name):
            setattr(forwarder, name, getattr(target, name))
    assert isinstance(forwarder, FunctionType)
    return forwarder


def is_forwarding_function(function: FunctionType) -> bool:
    # By name, as one that was pickled by value has a copy of these globals.
    return bool(function.__globals__.get("__name__") == __name__)
