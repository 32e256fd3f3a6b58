"""Footprint evaluation: the boxes of memory for one call and one range of iterations."""

from __future__ import annotations

import ctypes

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.intervals import Interval, of_operation
from autopar.analysis.ir.operations import TABLE
from autopar.backends.cluster.manifest import FootprintAccess, RemoteLoop
from autopar.backends.cluster.memory import Box, Span, Zones, word_at
from autopar.backends.cpu.runtime import abi

_ANYTHING = -(1 << 63), 1 << 64


class OutOfReach(Exception):
    """A chunk would access memory that is neither an input nor the kernel's own."""


@dataclass(frozen=True)
class Extent:
    box: Box
    is_exact: bool  # the box has not been widened to a stretch of bytes
    is_covered: bool = False  # the iterations are sure to write all of it


class Extents:
    def __init__(self, launch: RemoteLoop, shared: int, zones: Zones, low: int, high: int) -> None:
        self._terms, self._shared, self._zones = launch.terms, shared, zones
        self._low, self._high = low, high
        self._known: dict[int, Interval] = {}

    def of(self, access: FootprintAccess) -> Extent | None:
        """None if it accesses nothing."""
        if any(map(self._is_empty, access.loops)):
            return None
        root = address = self._interval(access.root)[0]
        axes, is_regular = [], True
        for index, stride, length in access.axes:
            (first, last), (least, most) = self._interval(index), self._interval(stride)
            if length is None and first == last:  # either factor of a product may be the stride
                (first, last), (least, most) = (least, most), (first, last)
            elif length is not None:
                first, last = max(first, 0), min(last, self._interval(length)[1] - 1)
            if last < first:
                return None
            is_regular &= least == most
            address += first * least
            axes.append((least, last - first + 1))
        zone = self.zone_of(access)
        if zone is None:
            if root > 0 and access.is_sure_of_root:
                raise OutOfReach
            return None
        box = Box.of(address, access.size, axes)
        start, end = (max(box.address, zone[0]), min(box.end, zone[1])) if is_regular else zone
        if end <= start:
            return None
        if not is_regular or (start, end) != (box.address, box.end) or box.nbytes > end - start:
            return Extent(Box.between(start, end), False)
        return Extent(box, True, self._is_covered(access))

    def zone_of(self, access: FootprintAccess) -> Span | None:
        return self._zones.around(self._interval(access.root)[0])

    def _is_empty(self, loop: int) -> bool:
        _, start, stop, _ = self._terms[loop]
        return self._interval(start)[0] >= self._interval(stop)[1]

    def _is_fixed(self, term: int) -> bool:
        least, most = self._interval(term)
        return least == most

    def _runs_in_full(self, loop: int) -> bool:
        _, start, stop, _ = self._terms[loop]
        is_the_chunk = (self._terms[start], self._terms[stop]) == (["low"], ["high"])
        return is_the_chunk or (self._is_fixed(start) and self._is_fixed(stop))

    def _is_covered(self, access: FootprintAccess) -> bool:
        """Whether each index runs through every value between its ends, whatever the others are."""
        if access.steps is None or not all(map(self._runs_in_full, access.loops)):
            return False
        unused = set(access.loops)
        for steps, (index, _, _) in zip(access.steps, access.axes, strict=True):
            moving = []
            for counter, factor in steps:
                first, last = self._interval(counter)
                if not self._is_fixed(factor) or (first < last and counter not in unused):
                    return False
                unused.discard(counter)
                moving.append((abs(self._interval(factor)[0]), last - first))
            reach = 0
            for step, count in sorted(moving):
                if count and step > reach + 1:
                    return False
                reach += step * count
            first, last = self._interval(index)
            if last - first != reach:
                return False
        return True

    def _interval(self, term: int) -> Interval:
        if term not in self._known:
            self._known[term] = self._evaluate(term)
        return self._known[term]

    def _evaluate(self, term: int) -> Interval:
        match self._terms[term]:
            case ["between", least, most]:
                return least, most
            case ["given", offset, dtype]:
                data = ctypes.string_at(self._shared + offset, np.dtype(dtype).itemsize)
                number = int(np.frombuffer(data, dtype)[0])
                return number, number
            case ["low"]:
                return self._low, self._high - 1
            case ["high"]:
                return self._low + 1, self._high
            case ["loop", start, stop, _]:
                first = self._interval(start)[0]
                return first, max(first, self._interval(stop)[1] - 1)
            case ["bounded", plain, lower, upper]:
                least, most = self._interval(plain)
                least = max(least, self._interval(lower)[0])
                return least, max(least, min(most, self._interval(upper)[1]))
            case ["either", options]:
                found = [self._interval(option) for option in options]
                return min(least for least, _ in found), max(most for _, most in found)
            case ["sum", number, parts]:
                ends = [sorted(f * end for end in self._interval(atom)) for atom, f in parts]
                return number + sum(e[0] for e in ends), number + sum(e[1] for e in ends)
            case ["op", name, least, most, operands]:
                result = _applied(name, [self._interval(operand) for operand in operands])
                return result if least <= result[0] <= result[1] <= most else (least, most)
            case ["peek", owner, offset]:
                buffer = self._interval(owner)[0]
                zone = self._zones.around(buffer)
                is_there = zone and buffer + abi.BUFFER_BYTES <= zone[1]
                number = word_at(buffer + offset) if is_there else 0
                return number, number
            case ["load", fields, dtype]:
                extent = self.of(FootprintAccess(**fields))
                if extent is None or not extent.is_exact:
                    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
                values = extent.box.view().view(dtype)
                return int(values.min()), int(values.max())
        raise ValueError(f"unknown term {self._terms[term]}")


def _applied(name: str, operands: list[Interval]) -> Interval:
    (first, last), (least, _), fold = operands[0], operands[-1], TABLE[name].fold
    if fold and all(low == high for low, high in operands):
        number = int(fold(*(low for low, _ in operands)))
        return number, number
    if name in ("mod", "remainder") and 0 <= first <= last < least:
        return first, last
    return of_operation(name, operands) or _ANYTHING
