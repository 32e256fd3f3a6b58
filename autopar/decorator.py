"""`@autopar`."""

from __future__ import annotations

import dataclasses
import functools
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from autopar.analysis.source import FunctionSource, original_of
from autopar.options import Options, OptionValues, check_options
from autopar.owner import Family, families

if TYPE_CHECKING:
    from autopar.sites import RegionSite

_Decorated = TypeVar("_Decorated", bound="Callable[..., Any] | classmethod[Any, ..., Any]")

_NOT_GIVEN: Any = object()

# Each entry holds the objects whose ids are in its key.
_shared_families: dict[tuple[int, int, Options, bool], Family] = {}

# Callables other than functions, by id. Each is held here only if it cannot be watched weakly.
_left_alone: dict[int, tuple[Options, object]] = {}


@dataclass(frozen=True)
class Program:
    """What there is to know about a decorated function."""

    function: Callable[..., Any]  # the plain one
    options: Options
    source: FunctionSource | None
    sites: list[RegionSite]  # grows as helpers are followed
    enabled: bool  # False under AUTOPAR_DISABLE


@overload
def autopar(function: _Decorated, /, **options: Unpack[OptionValues]) -> _Decorated: ...
@overload
def autopar(**options: Unpack[OptionValues]) -> Callable[[_Decorated], _Decorated]: ...
def autopar(function: Any = _NOT_GIVEN, /, **options: Unpack[OptionValues]) -> Any:
    """Runs a function's loops and array code natively, on several cores, with CPython's answer.

    What cannot be compiled runs in CPython, and `explain` says why.

    Options:
        target: "auto" or "cpu".
        parallel: "auto" decides by cost, "always" compiles and threads at any size, and "never"
            uses one thread.
        threads: the most threads to use. By default, the cores that this process may use.
        exact: give the same bits and warnings as CPython, float sums included.
        strict: raise `NotCompiledError` for a loop left in CPython.
        concurrency: the most awaits in flight.
    """
    check_options(options)
    if function is _NOT_GIVEN:
        return lambda function: _decorate(function, options)
    return _decorate(function, options)


def program_of(decorated: object) -> Program:
    """The program behind a function or method that `autopar` returned."""
    function = decorated
    while isinstance(function, MethodType | staticmethod | classmethod):
        function = function.__func__
    if isinstance(function, FunctionType) and (family := families.get(function)):
        plain = original_of(function)
        return Program(plain, family.options, family.root.source, family.sites, family.enabled)
    if not callable(function):
        raise TypeError(f"expected a function decorated with @autopar, not {decorated!r}")
    if id(function) in _left_alone:
        return Program(function, _left_alone[id(function)][0], None, [], _is_enabled())
    name = getattr(function, "__qualname__", repr(function))
    wrapped = getattr(function, "__wrapped__", None)
    if isinstance(wrapped, FunctionType) and wrapped in families:
        raise TypeError(
            f"{name} only wraps a function decorated with @autopar: use its __wrapped__"
        )
    raise TypeError(f"{name} is not decorated with @autopar")


def decorated_programs() -> list[Program]:
    """Every function decorated so far, those since collected too. Closures of one def are one."""
    return [
        Program(family.home, family.options, family.root.source, family.sites, family.enabled)
        for family in list(_shared_families.values())
    ]


def _decorate(function: object, given: OptionValues) -> object:
    if isinstance(function, FunctionType):
        return _decorate_function(function, given)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(autopar(function.__func__, **given))
    if isinstance(function, MethodType):
        return MethodType(autopar(function.__func__, **given), function.__self__)
    if not callable(function):
        hint = "; options are given by keyword" if isinstance(function, str | int) else ""
        raise TypeError(f"autopar decorates a function, not {function!r}{hint}")
    _leave_alone(function, Options(**given))
    return function


def _leave_alone(function: object, options: Options) -> None:
    key, forget = id(function), _left_alone.pop
    try:
        _left_alone[key] = options, weakref.ref(function, lambda _: forget(key, None))
    except TypeError:
        _left_alone[key] = options, function


def _decorate_function(function: FunctionType, given: OptionValues) -> FunctionType:
    earlier = families.get(function)
    options = dataclasses.replace(earlier.options, **given) if earlier else Options(**given)
    if earlier and earlier.options == options:
        return function
    plain, enabled = original_of(function), _is_enabled()
    key = (id(plain.__code__), id(plain.__globals__), options, enabled)
    family = _shared_families.get(key)
    if family is None:
        family = _shared_families.setdefault(key, Family(plain, options, enabled=enabled))
    decorated = family.root.decorate(plain)
    functools.update_wrapper(decorated, function)
    decorated.__dict__["__wrapped__"] = plain
    families[decorated] = family
    return decorated


def _is_enabled() -> bool:
    return os.environ.get("AUTOPAR_DISABLE", "").strip().lower() in ("", "0", "false", "no")
