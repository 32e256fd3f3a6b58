"""Undo logs of bounded size: a snapshot of a kernel's write set, or a journal of its stores."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from autopar.backends.cpu.runtime import undo_log

MOST_BYTES = 64 << 20
_JOURNAL_ENTRIES = 2 << 20
# Up to this size, copying all of an array is quicker than working out which part is at risk.
SMALL_BYTES = 32 << 10
_WORTH_THREADS_BYTES = 1 << 20

Array: TypeAlias = "np.ndarray[Any, Any]"
Slices: TypeAlias = tuple[slice, ...]

# One buffer is kept between calls, as fresh pages would cost more than filling them.
_spare: list[Array] = []


def _take_buffer(size: int) -> Array:
    try:
        buffer = _spare.pop()
    except IndexError:
        return np.empty(size, np.uint8)
    return buffer if buffer.size >= size else np.empty(size, np.uint8)


class UndoLog(Protocol):
    def open(self) -> None: ...

    def roll_back(self) -> None: ...

    def close(self) -> None: ...


class WriteSets:
    """A kernel's write sets, as functions of its inputs."""

    def __init__(self, ranges: Mapping[int, Callable[..., Any]], inexact: frozenset[int]) -> None:
        self._ranges, self.inexact = ranges, inexact

    def boxes(self, position: int, inputs: Sequence[Any]) -> list[Slices]:
        """The non-empty boxes that the kernel may write in one input, cut to its shape."""
        found = []
        for box in self._ranges[position](*inputs):
            slices = [
                slice(max(ends[0], 0), min(ends[1] + 1, length)) if ends else slice(0, length)
                for ends, length in zip(box, inputs[position].shape, strict=True)
            ]
            if all(part.start < part.stop for part in slices):
                found.append(tuple(slices))
        return found


class Snapshot:
    """Copies of the parts of some inputs that a kernel may write. Only those are restored."""

    def __init__(
        self, sets: WriteSets, inputs: Sequence[Any], positions: Sequence[int], threads: int
    ) -> None:
        self._sets, self._inputs, self._threads = sets, inputs, threads
        self._parts: list[tuple[int, Slices | None]] = []
        self._copies: list[Array] = []
        self._buffer: Array | None = None
        self.nbytes = 0
        for position in positions:
            array = inputs[position]
            if array.nbytes <= SMALL_BYTES:
                self._parts.append((position, None))
                continue
            for part in _cover(sets.boxes(position, inputs), array):
                self._parts.append((position, part))
                self.nbytes += _volume(part) * array.itemsize

    def open(self) -> None:
        if self.nbytes >= _WORTH_THREADS_BYTES:
            self._buffer = _take_buffer(self.nbytes + len(self._parts) * undo_log.LINE_BYTES)
        used = 0
        for position, part in self._parts:
            array = self._inputs[position] if part is None else self._inputs[position][part]
            if self._buffer is None or part is None or type(array) is not np.ndarray:
                self._copies.append(array.copy("K"))
                continue
            used += -(self._buffer.ctypes.data + used) % undo_log.LINE_BYTES
            order: Any = "F" if array.flags.f_contiguous else "C"
            copy: Array = np.ndarray(array.shape, array.dtype, self._buffer, used, order=order)
            used += array.nbytes
            if array.flags.forc and array.nbytes >= _WORTH_THREADS_BYTES:
                undo_log.copy(copy, array, array.nbytes, self._threads)
            else:
                copy[...] = array
            self._copies.append(copy)

    def roll_back(self) -> None:
        for (position, part), copy in zip(self._parts, self._copies, strict=False):
            array = self._inputs[position]
            saved = part or tuple(slice(0, length) for length in array.shape)
            for box in self._sets.boxes(position, self._inputs):
                pairs = list(zip(box, saved, strict=True))
                if all(s.start <= b.start and b.stop <= s.stop for b, s in pairs):
                    array[box] = copy[
                        tuple(slice(b.start - s.start, b.stop - s.start) for b, s in pairs)
                    ]

    def close(self) -> None:
        self._copies = []
        if self._buffer is not None:
            _spare[:], self._buffer = [self._buffer], None


def _volume(box: Slices) -> int:
    return math.prod([part.stop - part.start for part in box])


def _cover(boxes: Sequence[Slices], array: Array) -> Sequence[Slices]:
    """Parts of the array that hold the boxes: whole rows or their hull, if that wastes little."""
    if not boxes:
        return boxes
    hull = tuple(
        slice(min([part.start for part in axis]), max([part.stop for part in axis]))
        for axis in zip(*boxes, strict=True)
    )
    slowest = 0 if array.flags.c_contiguous else array.ndim - 1
    rows = tuple(hull[k] if k == slowest else slice(0, n) for k, n in enumerate(array.shape))
    needed = min(sum(map(_volume, boxes)), _volume(hull))
    if _volume(rows) <= 1.25 * needed:
        return [rows]
    return [hull] if _volume(hull) <= 1.25 * needed else boxes


class Journal:
    """A log of old values that a kernel fills as it stores. The kernel stops when it is full."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = arrays
        words = undo_log.ENTRIES + _JOURNAL_ENTRIES * undo_log.ENTRY_WORDS
        self._buffer = _take_buffer(8 * words)
        self.words = self._buffer[: 8 * words].view(np.int64)

    @property
    def is_full(self) -> bool:
        return bool(self.words[undo_log.COUNT] > _JOURNAL_ENTRIES)

    def open(self) -> None:
        self.words[: undo_log.ENTRIES] = 0
        self.words[undo_log.CAPACITY] = _JOURNAL_ENTRIES

    def roll_back(self) -> None:
        for array in self._arrays:
            undo_log.roll_back(self.words, *byte_bounds(array))

    def close(self) -> None:
        _spare[:] = [self._buffer]
