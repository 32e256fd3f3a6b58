"""Virtual aliasing: arrays at different addresses that map the same bytes of a file or segment."""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from autopar.analysis.common.device_arrays import address_of, byte_range

_PRIVATE = (bytes, bytearray)


class _Mapping(NamedTuple):
    start: int
    end: int
    file: tuple[str, ...]  # its device and inode, or nothing where the system does not tell
    origin: int  # the address at which the file would begin
    is_shared: bool


# By the id of whatever keeps some memory in place: the size of that, and its mappings of files.
_known: dict[int, tuple[weakref.ref[Any], tuple[int, int], list[_Mapping]]] = {}


def _holder(array: Any) -> Any:
    """The `mmap` that the array lies in, or else the last array before memory of unknown origin.

    None for ordinary memory, which has one address only.
    """
    last, thing = None, array
    while True:
        if isinstance(thing, np.ndarray):
            if thing.flags.owndata:
                return None
            last, thing = thing, thing.base
        elif type(thing) is memoryview:
            thing = thing.obj
        elif isinstance(thing, mmap.mmap):
            return thing
        elif isinstance(thing, _PRIVATE) or type(thing).__module__ == "array":
            return None
        elif isinstance(inner := getattr(thing, "base", None), np.ndarray):  # as in `as_strided`
            thing = inner
        else:
            return last


def _read_mappings(low: int, high: int, is_mapped: bool) -> list[_Mapping]:
    try:
        with open("/proc/self/maps", encoding="latin-1") as table:
            lines = table.readlines()
    except OSError:
        return [_Mapping(low, high, (), low, True)] if is_mapped else []
    found = []
    for line in lines:
        start, end = (int(limit, 16) for limit in line[: line.index(" ")].split("-"))
        if start < high and low < end:
            _, access, offset, device, inode, *_ = line.split()
            if (is_shared := "s" in access) or inode != "0":
                origin = start - int(offset, 16)
                found.append(_Mapping(start, end, (device, inode), origin, is_shared))
    return found


def _mappings(holder: Any) -> list[_Mapping]:
    is_mapped, key = isinstance(holder, mmap.mmap), id(holder)
    # An `mmap` moves if it is resized.
    extent = byte_range(np.frombuffer(holder, np.uint8) if is_mapped else holder)
    entry = _known.get(key)
    if entry is None or entry[1] != extent:
        forget = _known.pop
        watcher = weakref.ref(holder, lambda _: forget(key, None))
        entry = _known[key] = watcher, extent, _read_mappings(*extent, is_mapped)
    return entry[2]


def _parts(array: Any, holder: Any) -> list[tuple[_Mapping, int, int]]:
    """Each mapping that the array lies in, and from where to where in the file."""
    low, high = byte_range(array)
    spans = ((m, max(low, m.start), min(high, m.end)) for m in _mappings(holder))
    return [(m, start - m.origin, end - m.origin) for m, start, end in spans if start < end]


def is_mapped(array: Any) -> bool:
    """Whether another process may see its memory."""
    return _holder(array) is not None


def are_mirrors(first: Any, second: Any) -> bool:
    """Whether two arrays may share bytes that their addresses do not show them to share."""
    holder = _holder(first)
    other_holder = None if holder is None else _holder(second)
    if other_holder is None or holder is other_holder:
        return False
    return any(
        one.file == other.file
        and one.origin != other.origin
        and (one.is_shared or other.is_shared)
        and (not one.file or max(start, other_start) < min(end, other_end))
        for one, start, end in _parts(first, holder)
        for other, other_start, other_end in _parts(second, other_holder)
    )


def has_mirror(array: Any, *others: Any) -> bool:
    return _holder(array) is not None and any(are_mirrors(array, other) for other in others)


def any_mirrors(some: Iterable[Any], others: Iterable[Any]) -> bool:
    """For many arrays, so it asks only whether two mappings of theirs are of one file."""

    def places(arrays: Iterable[Any]) -> set[tuple[tuple[str, ...], int]]:
        holders = {id(holder): holder for holder in map(_holder, arrays) if holder is not None}
        return {(m.file, m.origin) for holder in holders.values() for m in _mappings(holder)}

    first = places(some)
    second = places(others) if first else set()
    return any(one[0] == other[0] and one != other for one in first for other in second)


def seen_through(array: Any, home: Any) -> np.ndarray[Any, Any]:
    """An array's elements at their addresses in another array's mapping, or else a ValueError."""
    holder, memory = _holder(array), _holder(home)
    if holder is None or not isinstance(memory, mmap.mmap):
        raise ValueError("one of them is not mapped")
    ((here, start, end),), (there,) = _parts(array, holder), _mappings(memory)
    if not (here.file and here.file == there.file and here.is_shared and there.is_shared):
        raise ValueError("they are not views of one file")
    whole = np.frombuffer(memory, np.uint8)
    low, high = byte_range(whole)
    if not low <= there.origin + start < there.origin + end <= high:
        raise ValueError("the mapping does not cover it")
    if array.flags.writeable and not whole.flags.writeable:
        raise ValueError("the mapping is read-only")
    offset = address_of(array) - here.origin + there.origin - low
    view: np.ndarray[Any, Any] = np.ndarray(array.shape, array.dtype, whole, offset, array.strides)
    view.flags.writeable = array.flags.writeable
    return view
