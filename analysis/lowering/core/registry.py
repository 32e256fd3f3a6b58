"""The registry of library functions, methods and attributes that have a lowering."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, lru_cache, partial
from types import FunctionType
from typing import Any, TypeVar

from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import OpaqueCall
from autopar.analysis.lowering.core.values import Constant, Method, Value

# Takes the builder, then the call's arguments under the names that the library gives them.
Handler = Callable[..., Value]
_Handler = TypeVar("_Handler", bound=Handler)

FUNCTIONS: dict[Any, Handler] = {}
METHODS: dict[tuple[type, str], Handler] = {}
ATTRIBUTES: dict[tuple[type, str], Handler] = {}
# Each gives the handler for a callable that no table lists, or None.
FINDERS: list[Callable[[object], Handler | None]] = []
# Each takes the builder, an operator and its two operands. It gives None if they are not its own.
OPERATORS: list[Callable[..., Value | None]] = []
# For the objects of a library that exist to be subscripted. The handler takes the key.
SUBSCRIPTS: dict[object, Handler] = {}
BY_NAME: dict[Any, Handler] = {}
_TAKING_SEQUENCES: set[Handler] = set()


def _registering(table: dict[Any, Handler], keys: Sequence[Any]) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        table.update(dict.fromkeys(keys, handler))
        return handler

    return register


def function(*functions: Any) -> Callable[[_Handler], _Handler]:
    return _registering(FUNCTIONS, functions)


def named(module: str, qualified_name: str) -> Callable[[_Handler], _Handler]:
    """For a library that autopar does not import. The handler takes the function itself first."""
    return _registering(BY_NAME, [(module, qualified_name)])


def name_of(thing: object) -> tuple[object, str] | None:
    """Where a function or class was defined. A wrapper cannot pass for the function in it."""
    if type(thing) is FunctionType:
        return thing.__globals__.get("__name__"), thing.__code__.co_qualname
    return (thing.__module__, thing.__qualname__) if isinstance(thing, type) else None


def handler_of(thing: object) -> Handler | None:
    if handler := BY_NAME.get(name_of(thing)):
        return _given(handler, thing)
    listed = FUNCTIONS.get(thing) if isinstance(thing, Hashable) else None
    if listed and _is_genuine(thing):
        return listed
    return next(filter(None, (find(thing) for find in FINDERS)), None)


def subscript_of(thing: object) -> Handler | None:
    return next((handler for owner, handler in SUBSCRIPTS.items() if owner is thing), None)


def _is_genuine(thing: object) -> bool:
    """The tables are filled from live modules, whose attributes may have been patched by then."""
    written = name_of(thing)
    package = str(written[0] if written else type(thing).__module__).partition(".")[0]
    if package in ("builtins", "numpy", "autopar") or package.startswith("_cython"):
        return True
    return bool(written) and package in sys.stdlib_module_names and package != "unittest"


def operator_rule(rule: Callable[..., Value | None]) -> Callable[..., Value | None]:
    OPERATORS.append(rule)
    return rule


@cache
def _given(handler: Handler, thing: object) -> Handler:
    return partial(handler, thing)


def method(kind: type, *names: str) -> Callable[[_Handler], _Handler]:
    return _registering(METHODS, [(kind, name) for name in names])


def attribute(kind: type, *names: str) -> Callable[[_Handler], _Handler]:
    return _registering(ATTRIBUTES, [(kind, name) for name in names])


def takes_sequences(handler: _Handler) -> _Handler:
    """Marks a function to which a list display means the same as a tuple of its items."""
    _TAKING_SEQUENCES.add(handler)
    return handler


def reads_lists_as_tuples(callee: Value) -> bool:
    if isinstance(callee, Method):
        return member(METHODS, callee.receiver, callee.name) in _TAKING_SEQUENCES
    thing = callee.object if isinstance(callee, Constant) else None
    return isinstance(thing, Hashable) and FUNCTIONS.get(thing) in _TAKING_SEQUENCES


def member(table: Mapping[tuple[type, str], Handler], value: Value, name: str) -> Handler | None:
    return next((table[kind, name] for kind in type(value).__mro__ if (kind, name) in table), None)


_signature = lru_cache(maxsize=1024)(inspect.signature)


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
        raise OpaqueCall(f"this form of `{name}` is not compiled: {mismatch}") from None
    return handler(b, *arguments, **keywords)
