"""The `@independent` annotation, by which the user asserts that calls may overlap."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar, overload

from autopar.analysis.source.functions import is_rewritten, with_code
from autopar.analysis.source.marks import forwarding_function, mark
from autopar.jit.decorated import compilation_units

_Marked = TypeVar("_Marked", bound="Callable[..., Any] | classmethod[Any, ..., Any]")
_NOT_GIVEN = object()


@overload
def independent(function: _Marked, /, *, processes: bool = False) -> _Marked: ...
@overload
def independent(*, processes: bool = False) -> Callable[[_Marked], _Marked]: ...
def independent(function: Any = _NOT_GIVEN, /, *, processes: bool = False) -> Any:
    """Gives your word that calls of a function may overlap, and run in any order.

    Code under `@autopar` may then start them ahead of their turn: as asyncio tasks if they are
    awaited, and otherwise on threads. Results arrive in the source's order. Calls that come after a
    failure may already have run, but none is made twice. Anywhere else the mark does nothing.

    Calls that hold the GIL gain only in worker processes. They go there if they are proved pure, or
    if `processes=True` allows processes that do not share this one's state.
    """
    if type(processes) is not bool:
        raise TypeError(f"independent's processes must be True or False, not {processes!r}")
    if function is _NOT_GIVEN:
        return functools.partial(independent, processes=processes)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(independent(function.__func__, processes=processes))
    if isinstance(function, MethodType):
        return MethodType(independent(function.__func__, processes=processes), function.__self__)
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"independent decorates a function, not {function!r}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        name = getattr(function, "__qualname__", repr(function))
        raise TypeError(
            f"{name} is a generator, whose items come in turn: it cannot be independent"
        )
    marked = (
        _copy_of(function) if isinstance(function, FunctionType) else forwarding_function(function)
    )
    mark(marked, processes=processes)
    return marked


def _copy_of(function: FunctionType) -> FunctionType:
    """A copy, so that `independent(f)` says nothing about other uses of `f`."""
    if function in compilation_units or is_rewritten(function.__code__):
        return function  # autopar changes its code as it goes, and would miss a copy
    marked = with_code(function, function.__code__)
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(marked, name, getattr(function, name))
    marked.__dict__.update(function.__dict__)
    return marked
