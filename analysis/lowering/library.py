"""The registry of library functions, methods and attributes that have a lowering."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.values import Unsupported, Value

# Takes the builder, then the call's arguments under the names that the library gives them.
Handler = Callable[..., Value]
_Handler = TypeVar("_Handler", bound=Handler)

FUNCTIONS: dict[Any, Handler] = {}
METHODS: dict[tuple[type, str], Handler] = {}
ATTRIBUTES: dict[tuple[type, str], Handler] = {}


def _registering(table: dict[Any, Handler], keys: Sequence[Any]) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        table.update(dict.fromkeys(keys, handler))
        return handler

    return register


def function(*functions: Any) -> Callable[[_Handler], _Handler]:
    return _registering(FUNCTIONS, functions)


def method(kind: type, *names: str) -> Callable[[_Handler], _Handler]:
    return _registering(METHODS, [(kind, name) for name in names])


def attribute(kind: type, *names: str) -> Callable[[_Handler], _Handler]:
    return _registering(ATTRIBUTES, [(kind, name) for name in names])


def member(table: Mapping[tuple[type, str], Handler], value: Value, name: str) -> Handler | None:
    return next((table[kind, name] for kind in type(value).__mro__ if (kind, name) in table), None)


_signature = cache(inspect.signature)


def apply(
    handler: Handler,
    name: str,
    b: Builder,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    try:
        _signature(handler).bind(b, *arguments, **keywords)
    except TypeError as mismatch:
        raise Unsupported(f"this form of `{name}` is not compiled: {mismatch}") from None
    return handler(b, *arguments, **keywords)
