"""Alias-preserving copies of arrays: the same strides, alignment and overlaps."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

_Array: TypeAlias = "np.ndarray[Any, Any]"
_PAGE = 4096


class ArrayCopies:
    """Copies of the arrays among some things, with their strides, alignment and overlaps.

    `things` is the given sequence with the copies put in. Given `only`, just the arrays that share
    memory with the things at those positions are copied.
    """

    def __init__(self, things: Sequence[Any], only: Collection[int] | None = None) -> None:
        self._originals = things  # kept alive for `restore`
        self._moves: list[tuple[int, int, int]] = []
        self._memory: list[_Array] = []
        wanted = {id(thing) for k, thing in enumerate(things) if only is None or k in only}
        copies: dict[int, _Array] = {}
        for group in _overlapping(things):
            if not wanted.isdisjoint(map(id, group)):
                copies.update(zip(map(id, group), self._copied(group), strict=True))
        self.things = [copies.get(id(thing), thing) for thing in things]
        self.restore()

    def _copied(self, group: Sequence[_Array]) -> Iterator[_Array]:
        first, end = byte_bounds(group[0])[0], max(byte_bounds(array)[1] for array in group)
        memory = np.empty(end - first + _PAGE, np.uint8)
        lead = (first - memory.ctypes.data) % _PAGE
        self._memory.append(memory)
        self._moves.append((memory.ctypes.data + lead, first, end - first))
        for array in group:
            offset = array.ctypes.data - first + lead
            copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
            copy.flags.writeable = array.flags.writeable
            yield copy

    def restore(self) -> None:
        """Gives the copies the present contents of their originals."""
        for move in self._moves:
            ctypes.memmove(*move)

    def detach(self) -> list[Any]:
        """Gives `things`, and lets go of the originals. `restore` does nothing afterwards."""
        self._originals, self._moves = (), []
        return self.things


def bytes_spanned(things: Sequence[Any]) -> int:
    """The memory that copies of the arrays among these things would take."""
    groups = _overlapping(things)
    return sum(max(byte_bounds(a)[1] for a in g) - byte_bounds(g[0])[0] for g in groups)


def _overlapping(things: Sequence[Any]) -> list[list[_Array]]:
    """The numeric arrays among some things, in groups whose address ranges overlap."""
    arrays = {
        id(thing): thing
        for thing in things
        if isinstance(thing, np.ndarray) and thing.size and not thing.dtype.hasobject
    }
    groups: list[list[_Array]] = []
    reached = 0
    for array in sorted(arrays.values(), key=byte_bounds):
        first, end = byte_bounds(array)
        if first >= reached:
            groups.append([])
        groups[-1].append(array)
        reached = max(reached, end)
    return groups
