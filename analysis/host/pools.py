"""Object pools: how the host finds the very object for which a kernel holds a number.

A positive number names an object that the region was given, and a negative one is the serial number
of one that it made.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from autopar.analysis.host import list_access

Pools: TypeAlias = Sequence[Sequence[Any]]

# A positive number has that of a pool above these bits, and a place in the pool below.
POOL_SHIFT = 40
PLACE_MASK = (1 << POOL_SHIFT) - 1


class Serials:
    """The objects that have been handed out, by serial number."""

    def __init__(self) -> None:
        self._table: dict[object, Any] = {}
        self._unlisted: tuple[np.ndarray[Any, Any], list[Any]] | None = None

    def table(self) -> dict[object, Any]:
        if self._unlisted:
            numbers, objects = self._unlisted
            self._table.update(zip(numbers.tolist(), objects, strict=True))
            self._unlisted = None
        return self._table

    def are_all_new(self, numbers: np.ndarray[Any, Any], objects: list[Any]) -> bool:
        """Usually so for the first list, which then needs no table unless more follows."""
        if self._table or self._unlisted or not np.diff(np.sort(numbers)).all():
            return False
        self._unlisted = numbers, objects
        return True


def restored(
    objects: list[Any], numbers: np.ndarray[Any, Any], pools: Pools, made: Serials
) -> list[Any]:
    """The list, with the very objects in the place of the copies that have a number."""
    positions = np.flatnonzero(numbers)
    homes = np.maximum(numbers[positions] >> POOL_SHIFT, 0)
    for home in np.flatnonzero(np.bincount(homes)).tolist():
        places = positions[homes == home]
        if home:
            originals = map(pools[home].__getitem__, (numbers[places] & PLACE_MASK).tolist())
        else:
            is_all = len(places) == len(objects)
            copies = objects.copy() if is_all else list(map(objects.__getitem__, places.tolist()))
            if made.are_all_new(numbers[places], copies):
                continue
            originals = map(made.table().setdefault, numbers[places].tolist(), copies)
        list_access.scatter([objects], np.zeros(len(places), np.int64), places, list(originals))
    return objects


def gathered(
    copies_at: Callable[[Any], list[Any]],
    numbers: np.ndarray[Any, Any],
    pools: Pools,
    made: Serials,
) -> list[Any]:
    """Like `restored`, but it builds no copy of an object that the region was given."""
    homes = numbers >> POOL_SHIFT
    if len(homes) and homes[0] > 0 and (homes == homes[0]).all():
        return list(map(pools[homes[0]].__getitem__, (numbers & PLACE_MASK).tolist()))
    places = np.flatnonzero(homes <= 0)
    if len(places) == len(numbers):
        return restored(copies_at(slice(None)), numbers, pools, made)
    objects = [None] * len(numbers)
    list_access.scatter([objects], np.zeros(len(places), np.int64), places, copies_at(places))
    return restored(objects, numbers, pools, made)
