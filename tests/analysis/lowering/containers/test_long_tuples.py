"""Tuples whose length is known only at run time, as values and as keys."""

import heapq
import math
from collections import Counter

import numpy as np
import pytest

from autopar import autopar
from tests.support.agreement import assert_native, assert_same


def digits(number):
    found = []
    while number:
        found.append(number % 3)
        number //= 3
    return found


def as_keys(n):
    seen, counts = set(), Counter()
    for i in range(n):
        key = tuple(sorted(digits(i)))
        seen.add(key)
        counts[key[1:]] += 1
    total = 0
    for key in seen:
        total = (3 * total + len(key) + sum(key)) % 1009
    return seen, counts, total, (1, 2) in seen, counts[()]


def compared(n):
    best, flags = (), []
    for i in range(n):
        mine = tuple(digit for digit in digits(i) if digit)
        flags.append((mine < best, mine >= (1, 2), mine == (2,), mine != (), 2 in mine))
        best = max(best, mine[::-1] + (i % 2,))  # noqa: RUF005
    return best, flags


def ordered(n):
    heap = []
    for i in range(n):
        heapq.heappush(heap, (i % 2, tuple(digits(i))))
    return sorted(pair[1] for pair in heap), heap[0]


def into_inputs(table, seen, given):
    for i in range(40):
        key = tuple(digits(i))
        table[key] = table.get(key, 0) + 1
        seen.add(key[:2])
        table[given[i % 3]] = i


def maybe_none(n):
    last, kept = None, (1,)
    for i in range(n):
        last = tuple(digits(i)) if i % 3 else None
        kept = last if i % 2 else kept
    return last is None, kept


@pytest.mark.parametrize("function", [as_keys, compared, ordered, maybe_none])
def test_they_compile(function):
    assert_native(function, lambda: (100,))


def test_they_lie_beside_inner_lists():
    def records(n):
        return [(tuple(digits(i)), [i], tuple(digits(i + 1))) for i in range(n)]

    assert_native(records, lambda: (30,))


def test_they_join_the_keys_of_inputs():
    def arguments():
        return {(1,): 5, (0, 1): 2}, {(0, 1), (7, 7)}, [(1,), (2, 2), tuple(range(40))]

    assert_native(into_inputs, arguments)


def test_they_keep_their_identity():
    def copies(given, n):
        out = []
        for i in range(n):
            mine = tuple(digits(i + 1))
            out += [mine, mine[:], tuple(mine), mine + mine[:0], mine[:0] + mine, tuple(list(mine))]
            out.append(given[i % 2][:9])
        return out

    def pattern(function):
        given = [(1, 2), tuple(range(12))]
        objects = [*given, *function(given, 5)]
        return [[first is second for first in objects] for second in objects]

    assert pattern(autopar(parallel="always", strict=True)(copies)) == pattern(copies)


def test_nan_and_numpy_subscripts_are_not_mistaken():
    def with_nan(values):
        seen = set()
        for i in range(len(values)):
            seen.add(tuple(values[k] for k in range(i % 3)))
        return len(seen)

    def subscripted(grid):
        total = 0.0
        for i in range(3, 9):
            total += grid[tuple(digits(i))]
        return total

    assert_same(with_nan, lambda: ([math.nan, 1.0] * 9,), expect="same")
    assert_same(subscripted, lambda: (np.arange(9.0).reshape(3, 3),), expect="same")
