"""Guards on classes by their version tags, as CPython's own specialiser guards them."""

from __future__ import annotations

import ctypes
import operator
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from types import FunctionType, MemberDescriptorType

from autopar.analysis.common.static_attrs import class_attribute

_IMMUTABLE = 1 << 8
_TAG_OFFSET = 48 * ctypes.sizeof(ctypes.c_void_p)  # of `tp_version_tag`
# The interpreter and `copy` add these when first asked for them.
_INERT = frozenset({"__doc__", "__annotations__", "__annotations_cache__", "__slotnames__"})
_NO_TAG = -1


def can_change(kind: type) -> bool:
    return not kind.__flags__ & _IMMUTABLE


def is_patched(kind: type) -> bool:
    """Whether a class of the standard library has a method that was written elsewhere."""
    namespace = vars(sys.modules[kind.__module__])
    members = (getattr(member, "__func__", member) for member in vars(kind).values())
    return any(
        member.__globals__ is not namespace
        if type(member) is FunctionType
        else callable(member) and not hasattr(member, "__objclass__")
        for member in members
    )


def behaviour(kind: type) -> tuple[object, ...]:
    """A class's bases, and the names and members that lowering may take for granted.

    Plain data is left out: a class may count its instances, and kernels read it at each call.
    """
    members = {name: value for base in kind.__mro__[::-1] for name, value in vars(base).items()}
    found: list[object] = [type(kind), *kind.__mro__]
    # SciPy's sparse classes get their methods in an order that differs from process to process.
    for name, value in sorted(members.items(), key=lambda item: str(item[0])):
        is_special = isinstance(name, str) and (name.startswith("__") or name == "_fields")
        is_code = any("__get__" in vars(base) for base in type(value).__mro__)
        if (is_special or is_code or type(value) is kind) and name not in _INERT:
            found += (name, value)
    return tuple(found)


def _renewed(kind: type, tag: ctypes.c_uint) -> int:
    """A change to a class or its bases clears the tag, and the next lookup gives it a new one."""
    with suppress(AttributeError):
        type.__getattribute__(kind, "__no_such_attribute__")
    return tag.value or _NO_TAG


@cache
def _tags_can_be_read() -> bool:
    base = type("Base", (), {})
    probe = type("Probe", (base,), {})
    tag = ctypes.c_uint.from_address(id(probe) + _TAG_OFFSET)
    first = _renewed(probe, tag)
    base.changed = True  # type: ignore[attr-defined]
    return not tag.value and first != _NO_TAG and _renewed(probe, tag) > first


class ClassGuard:
    """Holds while `tag.value == seen`, and otherwise if `holds()`."""

    __slots__ = ("_behaviour", "kind", "seen", "tag")

    def __init__(self, kind: type) -> None:
        self.kind = kind  # which keeps the tag's memory alive
        self.tag = ctypes.c_uint()
        if _tags_can_be_read():
            self.tag = ctypes.c_uint.from_address(id(kind) + _TAG_OFFSET)
        self.seen = _renewed(kind, self.tag)
        self._behaviour = behaviour(kind)

    def holds(self) -> bool:
        # The tag is read first, so that a change by another thread meanwhile is not vouched for.
        version, now = _renewed(self.kind, self.tag), behaviour(self.kind)
        is_same = list(map(id, now)) == list(map(id, self._behaviour))
        self.seen = version if is_same else _NO_TAG
        return is_same


def has_member(kind: type, name: str) -> bool:
    return any(name in vars(base) for base in kind.__mro__)


def has_own(thing: object, name: str) -> bool:
    """Whether the instance itself, and not just its class, has the attribute."""
    if isinstance(class_attribute(type(thing), name, None), MemberDescriptorType):
        return hasattr(thing, name)
    return name in vars(thing)


def require_inherited(things: Sequence[object], name: str) -> None:
    """Guards that no instance hides a static method or a class method."""
    if things and {*map(operator.attrgetter(name), things)} != {getattr(type(things[0]), name)}:
        raise TypeError(f"one has its own `{name}`")
