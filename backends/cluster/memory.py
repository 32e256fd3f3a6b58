"""Memory replication: strided boxes of a process's memory, and their copies in another."""

from __future__ import annotations

import bisect
import ctypes
import math
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm.builder import WORD

Array: TypeAlias = "np.ndarray[Any, Any]"
Span: TypeAlias = tuple[int, int]  # the first address, and the one after the last

_ALIGNMENT = 64
_WASTE_TOLERATED = 1.25


class Box(NamedTuple):
    """Evenly spaced units. No unit holds parts of two elements, which two tasks might write."""

    address: int
    unit: int  # in bytes
    axes: tuple[tuple[int, int], ...]  # each a stride and a count, the longest stride first

    @classmethod
    def of(cls, address: int, size: int, axes: Iterable[tuple[int, int]]) -> Box:
        """For elements of a size. Strides may be negative or zero, and elements may overlap."""
        unit, moving = math.gcd(size, WORD), []
        for stride, count in axes:
            address += min(stride, 0) * (count - 1)
            moving.append((abs(stride), count))
        joined: list[tuple[int, int]] = []
        for stride, count in sorted([(unit, size // unit), *moving]):
            if not stride or count == 1:
                continue
            inner, before = joined[-1] if joined else (0, 0)
            if joined and stride % inner == 0 and stride <= inner * before:
                joined[-1] = inner, before + (count - 1) * (stride // inner)
            else:
                joined.append((stride, count))
        return cls(address, unit, tuple(reversed(joined)))

    @classmethod
    def between(cls, start: int, end: int, unit: int = 1) -> Box:
        return cls.of(start, unit, [(unit, (end - start) // unit)])

    @property
    def end(self) -> int:
        return self.address + self.unit + sum(stride * (count - 1) for stride, count in self.axes)

    @property
    def nbytes(self) -> int:
        return self.unit * math.prod(count for _, count in self.axes)

    def holds(self, other: Box) -> bool:
        is_solid = not self.axes or (len(self.axes) == 1 and self.axes[0][0] == self.unit)
        return other == self or (
            is_solid and self.address <= other.address <= other.end <= self.end
        )

    def view(self, shift: int = 0) -> Array:
        """The memory itself, which must exist."""
        strides, shape = zip(*self.axes, strict=True) if self.axes else ((self.unit,), (1,))
        interface = {
            "version": 3,
            "data": (self.address + shift, False),
            "typestr": f"<u{self.unit}",
            "shape": shape,
            "strides": strides,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


def coalesced(boxes: Iterable[Box]) -> list[Box]:
    """Joins boxes that overlap or interleave, as a stencil's do, where that adds little."""
    runs: list[list[Box]] = []
    reach = 0
    for box in sorted(set(boxes)):
        if not runs or box.address >= reach:
            runs.append([])
        runs[-1].append(box)
        reach = max(reach, box.end)
    found = []
    for run in runs:
        start, end = run[0].address, max(box.end for box in run)
        if len(run) == 1 or end - start > _WASTE_TOLERATED * sum(box.nbytes for box in run):
            found += run
            continue
        spacings = (n for b in run for n in (b.unit, b.address - start, *(s for s, _ in b.axes)))
        found.append(Box.between(start, end, math.gcd(*spacings)))
    return found


def word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def buffers_of(task: int) -> Iterator[Span]:
    """The memory that a running kernel has allocated: the record of each buffer, and its data."""
    buffer = word_at(task + abi.ARENA.offset)
    while buffer:
        yield buffer, buffer + abi.BUFFER_BYTES
        if data := word_at(buffer + abi.DATA.offset):
            yield data, data + word_at(buffer + abi.CAPACITY.offset)
        buffer = word_at(buffer + abi.NEXT_BUFFER.offset)


class Zones:
    """Stretches of memory that may be read from end to end. Those that meet are one."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._spans: list[Span] = []
        for start, end in sorted(spans):
            if self._spans and start <= self._spans[-1][1]:
                self._spans[-1] = self._spans[-1][0], max(self._spans[-1][1], end)
            else:
                self._spans.append((start, end))

    def around(self, address: int) -> Span | None:
        """A pointer to an empty view may lie at the very end."""
        k = bisect.bisect_right(self._spans, address, key=lambda span: span[0]) - 1
        return self._spans[k] if k >= 0 and address <= self._spans[k][1] else None


class Replica:
    """Room for a zone of another process. Pages that nothing is put into cost no memory.

    It has room for the whole zone, as a kernel may read ahead of what it needs, and every address
    keeps its alignment.
    """

    def __init__(self, zone: Span) -> None:
        self.zone = start, end = zone
        self._memory = np.zeros(end - start + _ALIGNMENT, np.uint8)
        base = self._memory.ctypes.data
        self.shift = base + (start - base) % _ALIGNMENT - start


class Replicas:
    """Replicas of all the zones that a task uses."""

    def __init__(self, replicas: Sequence[Replica]) -> None:
        self._replicas = {replica.zone: replica for replica in replicas}
        self._zones = Zones(self._replicas)

    def translate(self, address: int) -> int:
        """Any other pointer is only ever compared, and stays as it is."""
        zone = self._zones.around(address)
        return address + self._replicas[zone].shift if zone else address

    def view(self, box: Box) -> Array:
        return box.view(self.translate(box.address) - box.address)
