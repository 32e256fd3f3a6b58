"""Building objects from their attributes, with no call of `__init__`."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from keyword import iskeyword
from types import FunctionType
from typing import Any

from autopar.analysis.common.static_attrs import class_attribute


def setter_for(kind: type) -> Callable[[Any, str, Any], None]:
    """A frozen dataclass refuses the quicker `setattr`."""
    is_watched = type(class_attribute(kind, "__setattr__", None)) is FunctionType
    return object.__setattr__ if is_watched else setattr


@lru_cache(maxsize=256)
def _maker(names: tuple[str, ...], is_plain: bool) -> Callable[..., Callable[..., Any]]:
    lines = [
        f"thing.{name} = a{k}"
        if is_plain and name.isidentifier() and not iskeyword(name)
        else f"assign(thing, {name!r}, a{k})"
        for k, name in enumerate(names)
    ]
    parameters = ", ".join(f"a{k}" for k in range(len(names)))
    body = "; ".join(["thing = new(kind)", *lines, "return thing"])
    namespace: dict[str, Any] = {}
    exec(
        f"def make(kind, new, assign):\n def build({parameters}): {body}\n return build", namespace
    )
    make: Callable[..., Callable[..., Any]] = namespace["make"]
    return make


def reviver(kind: type, names: tuple[str, ...]) -> Callable[..., Any]:
    """A function that takes the values of these attributes, and gives a new instance."""
    assign = setter_for(kind)
    return _maker(names, assign is setattr)(kind, object.__new__, assign)
