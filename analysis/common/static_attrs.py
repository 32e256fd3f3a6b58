"""Static attribute lookup, which runs no user code and does not slow the object down."""

from __future__ import annotations

import inspect
from types import FunctionType, MethodType
from typing import Any

_ABSENT = object()


def class_attribute(kind: type, name: str, default: object) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), default)


def static_attribute(thing: object, name: str, default: object) -> Any:
    """What `inspect.getattr_static` gives.

    That asks for the object's `__dict__`, which CPython makes only on demand. From then on, every
    use of the object's attributes and methods takes a slower path.
    """
    if issubclass(type(thing), type):
        return inspect.getattr_static(thing, name, default)
    in_class = class_attribute(type(thing), name, _ABSENT)
    if type(in_class) is not FunctionType and hasattr(type(in_class), "__get__"):
        is_data = hasattr(type(in_class), "__set__")
        return in_class if is_data else inspect.getattr_static(thing, name, default)
    try:
        found = object.__getattribute__(thing, name)
    except AttributeError:
        return default
    is_method = type(found) is MethodType and found.__func__ is in_class and found.__self__ is thing
    return in_class if is_method else found
