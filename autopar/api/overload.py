"""The `@overload` decorator, by which users and libraries teach the compiler a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar

from autopar.analysis.common.lock import compiler_lock
from autopar.analysis.source import overloads
from autopar.analysis.source.functions import plain_code
from autopar.jit import registry

_Body = TypeVar("_Body", bound=Callable[..., Any])
_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_GENERATOR


def overload(target: Callable[..., Any], /) -> Callable[[_Body], _Body]:
    """Gives your word that the decorated function does just what `target` does.

    Compiled code then uses it in place of `target`, which may be a function, a ufunc, a class, or
    a method that is written in Python. CPython goes on calling `target`, and so do the calls for
    which the body raises. `autopar explain --verify` checks your word.
    """
    if not callable(target):
        raise TypeError(f"overload takes the function to stand in for, not {target!r}")
    name = _name_of(target)
    if _is_method_of_builtin_type(target):
        raise TypeError(f"{name} is a method of a type written in C, which cannot be overloaded")
    if inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target):
        raise TypeError(f"{name} is async, and cannot be overloaded")

    def register(*given: Any, **keywords: Any) -> Any:
        if keywords or len(given) != 1 or type(given[0]) is not FunctionType:
            raise TypeError(
                f"overload({name}) decorates a plain function. Write @overload(target) above a "
                "def; a bare @overload is typing.overload"
            )
        (body,) = given
        if plain_code(body.__code__).co_flags & _SUSPENDS:
            raise TypeError(f"the overload of {name} cannot be async or a generator")
        if body is target:
            raise ValueError(f"{name} cannot be its own overload")
        with compiler_lock:
            overloads.register(overloads.Overload(target, name, body))
            for site in (site for unit in registry.all_units() for site in list(unit.sites)):
                site.forget()
        return body

    return register


def _is_method_of_builtin_type(target: object) -> bool:
    if isinstance(target, BuiltinFunctionType):
        return not (target.__self__ is None or inspect.ismodule(target.__self__))
    return isinstance(target, MethodDescriptorType | WrapperDescriptorType | MethodWrapperType)


def _name_of(target: object) -> str:
    if type(target) is MethodType:
        owner = target.__self__
        return f"{_name_of(owner)}.{getattr(target.__func__, '__name__', '')}"
    name = getattr(target, "__qualname__", None) or getattr(target, "__name__", None)
    return name if isinstance(name, str) else type(target).__qualname__
