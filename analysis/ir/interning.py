"""A table for hash-consing, which keeps nothing alive and needs no lock."""

from __future__ import annotations

import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")


class _Entry(weakref.ref[Any]):
    __slots__ = ("key",)
    key: Hashable


class InternTable:
    """As `WeakValueDictionary`, whose `setdefault` can give two threads different values."""

    def __init__(self) -> None:
        entries: dict[Hashable, _Entry] = {}
        remove = _remove_dead_weakref  # bound here, as entries also die while modules are cleared
        self._entries = entries
        self._forget: Callable[[_Entry], None] = lambda entry: remove(entries, entry.key)

    def get(self, key: Hashable) -> Any:
        entry = self._entries.get(key)
        return entry and entry()

    def add(self, key: Hashable, value: _T) -> _T:
        """Gives the value, unless another thread has just added one of its own."""
        entry = _Entry(value, self._forget)
        entry.key = key
        while True:
            found: _T | None = self._entries.setdefault(key, entry)()
            if found is not None:
                return found
            self._forget(entry)
