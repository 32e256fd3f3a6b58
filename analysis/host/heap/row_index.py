"""The row of each object of one class, by its address: a hash table, native once it is loaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import repeat
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from autopar.analysis.host.marshal import Objects, Table

NO_ROW = -1
FULL = 1  # what `discover` gives when the slots are half full
_FEWEST_SLOTS = 64


class Routines(NamedTuple):
    """See `backends.cpu.runtime.graph_readers`. Each takes the slots and their number first."""

    discover: Callable[[Table, int, list[Any], type, list[Any], list[str]], int]
    look_up: Callable[[Table, int, list[Any], Table], int]
    rehash: Callable[[Table, int, Table, int], int]
    count_bound: Callable[[list[Any], str, type, FunctionType], int]


_routines: Routines | None = None


def use(routines: Routines) -> None:
    global _routines
    _routines = routines


class RowIndex:
    def __init__(self, kind: type, objects: list[Any]) -> None:
        self._kind, self._objects = kind, objects
        self._rows: dict[int, int] = {}

    def add(self, values: Objects, links: list[str]) -> None:
        """Gives the next rows to the new instances among the values, in their order.

        It may put those that the attributes in `links` lead to after each.
        """
        kind, rows, objects = self._kind, self._rows, self._objects
        for value in values:
            if type(value) is kind and (address := id(value)) not in rows:
                rows[address] = len(objects)
                objects.append(value)

    def rows_of(self, values: Objects) -> Table:
        rows = map(self._rows.get, map(id, values), repeat(NO_ROW))
        return np.fromiter(rows, np.int64, len(values))


class _NativeRowIndex(RowIndex):
    """It follows links depth first, so a chain takes one call and a subtree lies together."""

    def __init__(self, kind: type, objects: list[Any], routines: Routines) -> None:
        super().__init__(kind, objects)
        self._routines, self._slots = routines, np.zeros((_FEWEST_SLOTS, 2), np.int64)

    def add(self, values: Objects, links: list[str]) -> None:
        pending, (discover, _, rehash, _) = list(reversed(values)), self._routines
        operands = pending, self._kind, self._objects, links
        while discover(old := self._slots, len(old), *operands) == FULL:
            self._slots = np.zeros((2 * len(old), 2), np.int64)
            rehash(self._slots, len(self._slots), old, len(old))

    def rows_of(self, values: Objects) -> Table:
        own, rows = list(values), np.empty(len(values), np.int64)
        self._routines.look_up(self._slots, len(self._slots), own, rows)
        return rows


def row_index(kind: type, objects: list[Any]) -> RowIndex:
    """One that appends to `objects`."""
    return _NativeRowIndex(kind, objects, _routines) if _routines else RowIndex(kind, objects)


def have_method(objects: Sequence[Any], name: str, function: FunctionType) -> bool:
    """Whether the attribute of each is the function, bound to that very object."""
    if _routines and type(objects) is list:
        return _routines.count_bound(objects, name, MethodType, function) == len(objects)
    pairs = zip(objects, map(getattr, objects, repeat(name)), strict=True)
    return all(
        type(found) is MethodType and found.__func__ is function and found.__self__ is thing
        for thing, found in pairs
    )


def require_method(objects: Objects, name: str, function: FunctionType) -> None:
    if not have_method(objects, name, function):
        raise TypeError(f"one has its own `{name}`")
