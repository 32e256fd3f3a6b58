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

_FEW = 500  # too few to bring about a collection by themselves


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


def rows_at(data: list[Any], starts: Column, lengths: Column) -> list[list[Any]]:
    spans = map(slice, starts.tolist(), (starts + lengths).tolist())
    return _listed(map(getitem, repeat(data), spans), len(starts))


def rows_end_to_end(data: list[Any], lengths: Column) -> list[list[Any]]:
    return rows_at(data, lengths.cumsum() - lengths, lengths)


def picked(objects: Sequence[Any], positions: Column) -> list[Any]:
    return list(map(objects.__getitem__, positions.tolist()))


def tuples_of(*columns: list[Any]) -> list[tuple[Any, ...]]:
    return _listed(zip(*columns, strict=True), len(columns[0]))
