"""Building many small containers in one step, with no garbage collection on the way."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import chain, compress, repeat, starmap
from operator import getitem
from typing import Any, TypeAlias

import numpy as np

Column: TypeAlias = np.ndarray[Any, Any]

_FEW = 500  # too few to bring about a collection, or to pay for a short cut


def _listed(items: Iterable[Any], count: int) -> list[Any]:
    """The iterable must be written in C.

    No bytecode then runs while the collector is off, so no thread or signal handler finds it so.
    """
    if count < _FEW:
        return list(items)
    made, was_on, once = list[Any](), list[bool](), [()]
    steps: Iterable[object] = chain(
        map(was_on.append, starmap(gc.isenabled, once)),
        starmap(gc.disable, once),
        map(made.extend, [items]),
        starmap(gc.enable, compress(once, was_on)),
    )
    try:
        deque(steps, 0)
    except MemoryError:
        if any(was_on):
            gc.enable()
        raise
    return made


def rows_at(data: list[Any] | Column, starts: Column, lengths: Column) -> list[list[Any]]:
    """An array's numbers become Python's."""
    count = len(starts)
    if not isinstance(data, list):
        if count >= _FEW and (lengths == (width := lengths[0])).all():
            is_packed = (np.diff(starts) == width).all()
            places = slice(starts[0], starts[-1] + width)
            grid = data[places if is_packed else starts[:, None] + np.arange(width)]
            rows = map(np.ndarray.tolist, [grid.reshape(count, width)])
            return _listed(chain.from_iterable(rows), count)
        data = data.tolist()
    spans = map(slice, starts.tolist(), (starts + lengths).tolist())
    return _listed(map(getitem, repeat(data), spans), count)


def rows_end_to_end(data: list[Any] | Column, lengths: Column) -> list[list[Any]]:
    return rows_at(data, lengths.cumsum() - lengths, lengths)


def picked(objects: Sequence[Any], positions: Column) -> list[Any]:
    if len(objects) == len(positions) >= _FEW and (positions == np.arange(len(objects))).all():
        return list(objects)
    return list(map(objects.__getitem__, positions.tolist()))


def tuples_of(*columns: list[Any]) -> list[tuple[Any, ...]]:
    return _listed(zip(*columns, strict=True), len(columns[0]))


class Pieces:
    """Hands out copies of the consecutive pieces of an array."""

    def __init__(self, whole: Column) -> None:
        self._whole, self._end = whole, 0

    def take(self, length: int) -> Column:
        self._end += length
        return self._whole[self._end - length : self._end].copy()
