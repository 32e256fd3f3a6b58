"""Native unboxing and boxing of the items of long lists, once a back end supplies the code."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from operator import setitem
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# Takes a list, a type, a count and an array to fill. Gives how many leading items suited.
Reader: TypeAlias = Callable[[list[Any], type, int, Any], int]
Positions: TypeAlias = np.ndarray[Any, Any]

_FEWEST = 100
_WORD_SIZED = {float: np.float64, np.float64: np.float64, int: np.int64, np.int64: np.int64}


class Readers(NamedTuple):
    count_of_type: Reader
    read_words: Reader  # of objects that hold their value right after their header
    read_ints: Reader
    scatter: Callable[[list[Any], Any, Any, list[Any], int], int]  # see `scatter`


_readers: Readers | None = None


def use(readers: Readers) -> None:
    global _readers
    _readers = readers


def types_in(objects: Sequence[Any]) -> frozenset[type]:
    if _readers and type(objects) is list and (count := len(objects)) >= _FEWEST:
        kind = type(objects[0])
        if _readers.count_of_type(objects, kind, count, None) == count:
            return frozenset({kind})
    return frozenset(map(type, objects))


def numbers_in(objects: Sequence[Any], dtype: np.dtype[Any]) -> np.ndarray[Any, Any] | None:
    """Nothing unless they are many, and all of one type that the dtype holds as it is."""
    if not (_readers and type(objects) is list and (count := len(objects)) >= _FEWEST):
        return None
    kind = type(objects[0])
    if _WORD_SIZED.get(kind) is not dtype.type:
        return None
    numbers = np.empty(count, dtype)
    read = _readers.read_ints if kind is int else _readers.read_words
    return numbers if read(objects, kind, count, numbers) == count else None


def scatter(lists: Sequence[Any], rows: Positions, places: Positions, objects: list[Any]) -> None:
    """Does `lists[rows[k]][places[k]] = objects[k]` for each of the places."""
    action, *operands = scattering(lists, rows, places, objects)
    action(*operands)


def scattering(
    lists: Sequence[Any], rows: Positions, places: Positions, objects: list[Any]
) -> tuple[Any, ...]:
    """A function that is written in C, and the operands with which it does a `scatter`."""
    if _readers and type(lists) is list and len(places) >= _FEWEST:
        rows, places = (np.ascontiguousarray(array, np.int64) for array in (rows, places))
        return _readers.scatter, lists, rows, places, objects, min(len(rows), len(places))
    return deque, map(setitem, map(lists.__getitem__, rows.tolist()), places.tolist(), objects), 0
