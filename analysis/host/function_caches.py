"""Access to the caches of `functools.lru_cache`, whose entries and counts a kernel keeps true.

The wrapper has no interface for either. Its layout is found by experiment on caches of our own.
"""

from __future__ import annotations

import ctypes
import functools
import gc
from typing import Any, NamedTuple

import numpy as np

from autopar.analysis.host import commits

WRAPPER: type = type(functools.cache(abs))
HITS, MISSES, FIRST_STAMP = range(3)  # places among a `Visit`'s counts


class _Layout(NamedTuple):
    """Offsets in the wrapper; and where its entries are among the objects that it refers to."""

    hits: int
    misses: int
    function: int
    table: int
    typed: int
    first_entry: int
    entry_size: int
    others: int


def _offset_of(wrapper: object, number: int, kind: Any = ctypes.c_ssize_t) -> int:
    offsets = range(object.__basicsize__, WRAPPER.__basicsize__, ctypes.sizeof(kind))
    (offset,) = (k for k in offsets if kind.from_address(id(wrapper) + k).value == number)
    return offset


def _object_at(wrapper: object, offset: int) -> Any:
    return ctypes.py_object.from_address(id(wrapper) + offset).value


@functools.cache
def _layout() -> _Layout | None:
    def echo(*arguments: object) -> object:
        return ("result", *arguments)

    unbounded, bounded = functools.cache(echo), functools.lru_cache(7)(echo)
    others = len(gc.get_referents(bounded))
    for arguments in [(100,), ("a",), (0.5,), (True,), (2, 3)] * 4:
        unbounded(*arguments)
    results = [bounded(100), bounded(200)]
    held = gc.get_referents(bounded)
    try:
        (table,) = (d for d in gc.get_referents(unbounded) if type(d) is dict and 100 in d)
        first, size = held.index(100), held.index(200) - held.index(100)
        offsets = [_offset_of(unbounded, number) for number in (15, 5, id(echo), id(table))]
        typed = _offset_of(functools.lru_cache(7, typed=True)(echo), 1, ctypes.c_int)
        layout = _Layout._make([*offsets, typed, first, size, others])
    except ValueError:
        return None
    has_known_keys = list(table) == [100, "a", (0.5,), (True,), (2, 3)]
    is_in_pairs = held[first + 1 : first + 2 * size : size] == results
    return layout if has_known_keys and is_in_pairs and len(held) == others + 2 * size else None


def is_readable(wrapper: Any) -> bool:
    """The keys of a typed cache hold classes."""
    layout = _layout() if type(wrapper) is WRAPPER else None
    return layout is not None and not ctypes.c_int.from_address(id(wrapper) + layout.typed).value


def is_bounded(wrapper: Any) -> bool:
    return type(wrapper).cache_info(wrapper).maxsize is not None


def is_empty(wrapper: Any) -> bool:
    return not type(wrapper).cache_info(wrapper).currsize


class Visit:
    """One kernel's use of a cache.

    An unbounded cache is a dict, which is `table`. For a bounded one, `table` is a copy that gives
    each result with the place among the `counts` where the kernel stamps its latest use.
    """

    def __init__(self, wrapper: Any) -> None:
        layout = _layout()
        assert layout
        self._wrapper, self._layout, self._keys = wrapper, layout, list[Any]()
        self.function = _object_at(wrapper, layout.function)
        self.table = self._own = _object_at(wrapper, layout.table)
        if is_bounded(wrapper):
            held = gc.get_referents(wrapper)
            entries = held[layout.first_entry :][: len(held) - layout.others]
            self._keys, results = entries[:: layout.entry_size], entries[1 :: layout.entry_size]
            stamped = zip(results, range(FIRST_STAMP, FIRST_STAMP + len(results)), strict=True)
            self.table = dict(zip(self._keys, stamped, strict=True))
        self.counts = np.zeros(FIRST_STAMP + len(self._keys), np.int64)

    def commit(self) -> None:
        commits.write_last(self._settle)

    def _settle(self) -> None:
        hits, misses = self.counts[:FIRST_STAMP].tolist()
        stamps = self.counts[FIRST_STAMP:]
        # A hit moves its entry to the end of the order of eviction, and counts itself.
        for place in stamps.argsort()[np.count_nonzero(stamps == 0) :].tolist():
            if (key := self._keys[place]) in self._own:
                self._wrapper(*key) if type(key) is tuple else self._wrapper(key)
                hits -= 1
        for offset, count in ((self._layout.hits, hits), (self._layout.misses, misses)):
            ctypes.c_ssize_t.from_address(id(self._wrapper) + offset).value += count
