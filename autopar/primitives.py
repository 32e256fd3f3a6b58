"""Parallel primitives (reduce, scan, filter, sort) on flat arrays, alone or in decorated code.

They are plain Python that autopar compiles. Each works in blocks of a fixed length, so a result
never depends on the number of threads. A `combine` must be associative, and its results must fit
the dtype of the values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from autopar.api.decorator import autopar

__all__ = ["argsort", "filter", "flatten", "histogram", "reduce", "reduce_by_key", "scan", "sort"]

Array: TypeAlias = np.ndarray[Any, Any]
Combine: TypeAlias = Callable[[Any, Any], Any]


@autopar
def reduce(combine: Combine, values: Array, initial: Any) -> Any:
    """What `functools.reduce(combine, values, initial)` gives, but for the grouping."""
    total = initial
    for part in _block_totals(combine, values):
        total = combine(total, part)
    return total


@autopar
def scan(combine: Combine, values: Array) -> Array:
    """The running totals: element i combines the values up to and including value i."""
    totals = _block_totals(combine, values)
    for block in range(1, len(totals)):
        totals[block] = combine(totals[block - 1], totals[block])
    result = np.empty(len(values), values.dtype)
    for block in range(len(totals)):
        start, stop = _bounds(block, len(values))
        total = combine(totals[block - 1], values[start]) if block else values[start]
        result[start] = total
        for i in range(start + 1, stop):
            total = combine(total, values[i])
            result[i] = total
    return result


@autopar
def filter(keeps: Callable[[Any], Any], values: Array) -> Array:
    """The values for which `keeps` is true, in their order."""
    _require_flat(values)
    is_kept = np.empty(len(values), np.bool_)
    for i in range(len(values)):
        is_kept[i] = bool(keeps(values[i]))
    kept: Array = values[is_kept]
    return kept


@autopar
def flatten(values: Array, starts: Array, stops: Array) -> Array:
    """The slices `values[starts[k]:stops[k]]`, one after another. Each must lie within `values`.

    The result is cut into equal blocks, so one long slice is shared among threads too.
    """
    for array in (values, starts, stops):
        _require_flat(array)
    if len(starts) != len(stops):
        raise ValueError("there must be as many starts as stops")
    offsets, size = np.zeros(len(starts) + 1, np.int64), 0
    for k in range(len(starts)):
        if not 0 <= starts[k] <= stops[k] <= len(values):
            raise IndexError("a slice does not lie within the values")
        size += int(stops[k]) - int(starts[k])
        offsets[k + 1] = size
    result = np.empty(size, values.dtype)
    for block in range(_blocks(size)):
        start, stop = _bounds(block, size)
        low, high = 0, len(starts)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if offsets[middle] <= start else (low, middle)
        for i in range(start, stop):
            while offsets[low + 1] <= i:
                low += 1
            result[i] = values[int(starts[low]) + i - int(offsets[low])]
    return result


@autopar
def histogram(keys: Array, bins: int, weights: Array | None = None) -> Array:
    """For each key in `range(bins)`, how often it occurs or its weights' sum in their dtype."""
    _require_flat(keys)
    if weights is not None:
        _require_flat(weights)
    if weights is not None and len(weights) != len(keys):
        raise ValueError("there must be as many weights as keys")
    totals = np.zeros(bins, np.int64) if weights is None else np.zeros(bins, weights.dtype)
    for i in range(len(keys)):
        if keys[i] < 0:
            raise IndexError("a key is negative")
        totals[keys[i]] += 1 if weights is None else weights[i]
    return totals


@autopar
def reduce_by_key(combine: Combine, keys: Array, values: Array) -> tuple[Array, Array]:
    """The distinct keys in rising order, and for each its values combined in their own order."""
    _require_flat(keys)
    _require_flat(values)
    if len(keys) != len(values):
        raise ValueError("there must be as many values as keys")
    ranked, order = _sorted_with_places(keys)
    is_edge = np.ones(len(keys) + 1, np.bool_)
    for i in range(1, len(keys)):
        is_edge[i] = _is_before(ranked[i - 1], ranked[i])
    edges = np.flatnonzero(is_edge)
    totals = np.empty(len(edges) - 1, values.dtype)
    for group in range(len(totals)):
        total = values[order[edges[group]]]
        for i in range(edges[group] + 1, edges[group + 1]):
            total = combine(total, values[order[i]])
        totals[group] = total
    return ranked[edges[:-1]], totals


@autopar
def argsort(keys: Array) -> Array:
    """What `np.argsort(keys, kind="stable")` gives, for real numbers."""
    return _sorted_with_places(keys)[1]


@autopar
def sort(values: Array) -> Array:
    """What `np.sort(values, kind="stable")` gives, for real numbers."""
    return _sorted_with_places(values)[0]


@autopar
def _require_flat(array: Array) -> None:
    if not isinstance(array, np.ndarray) or array.ndim != 1:
        raise TypeError("the primitives take NumPy arrays of one dimension")


# The length of a block is written out in these two, since a kernel reads a global as a variable.
@autopar
def _blocks(length: int) -> int:
    return (length + 2047) // 2048


@autopar
def _bounds(block: int, length: int) -> tuple[int, int]:
    return block * 2048, min(block * 2048 + 2048, length)


@autopar
def _block_totals(combine: Combine, values: Array) -> Array:
    _require_flat(values)
    totals = np.empty(_blocks(len(values)), values.dtype)
    for block in range(len(totals)):
        start, stop = _bounds(block, len(values))
        total = values[start]
        for i in range(start + 1, stop):
            total = combine(total, values[i])
        totals[block] = total
    return totals


@autopar
def _is_before(x: Any, y: Any) -> Any:
    return (x < y) | ((y != y) & (x == x))


@autopar
def _sorted_with_places(keys: Array) -> tuple[Array, Array]:
    """Sorts each block, then merges runs of them in pairs, a block of the result at a time."""
    _require_flat(keys)
    n = len(keys)
    ranked, order = np.empty(n, keys.dtype), np.empty(n, np.int64)
    for block in range(_blocks(n)):
        start, stop = _bounds(block, n)
        places = np.argsort(keys[start:stop], kind="stable")
        for i in range(start, stop):
            order[i] = start + places[i - start]
            ranked[i] = keys[order[i]]
    run = _bounds(0, n)[1]
    while run < n:
        merged, merged_order = np.empty(n, keys.dtype), np.empty(n, np.int64)
        for block in range(_blocks(n)):
            start, stop = _bounds(block, n)
            first = start - start % (2 * run)
            middle, end = min(first + run, n), min(first + 2 * run, n)
            left = _first_unmerged(ranked, first, middle, end, start)
            right = middle + start - left
            for i in range(start, stop):
                is_right = left == middle or (
                    right < end and _is_before(ranked[right], ranked[left])
                )
                taken = right if is_right else left
                merged[i], merged_order[i] = ranked[taken], order[taken]
                left, right = (left, right + 1) if is_right else (left + 1, right)
        ranked, order, run = merged, merged_order, 2 * run
    return ranked, order


@autopar
def _first_unmerged(ranked: Array, first: int, middle: int, end: int, place: int) -> int:
    """How far the merge of two runs has got in the first, when it is about to fill `place`."""
    low, high = max(first, place - (end - middle)), min(middle, place)
    while low < high:
        left = (low + high) // 2
        if _is_before(ranked[middle + place - left - 1], ranked[left]):
            high = left
        else:
            low = left + 1
    return low
