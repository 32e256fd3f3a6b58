"""Tuples, frozen records, strings and NaNs come back as the very objects, and never as copies."""

import heapq
import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from autopar import autopar, explain
from autopar.analysis.lowering.core.identities import Identities
from tests.support.agreement import assert_native

Pair = namedtuple("Pair", "x y")
NOWHERE = (-1, -1)


@dataclass(frozen=True)
class Point:
    x: int
    y: int


class Gauge:
    def __init__(self, level):
        self.level = level


def identities(thing, seen):
    """Its structure, with a number for each object that could be told from an equal one."""
    number = None
    if isinstance(thing, tuple | Point | str) or (isinstance(thing, float) and thing != thing):
        number = seen.setdefault(id(thing), (len(seen), thing))[0]
    if isinstance(thing, dict):
        return [identities(part, seen) for pair in thing.items() for part in pair]
    if isinstance(thing, Gauge):
        return identities(thing.level, seen)
    if isinstance(thing, list | tuple | set):
        return number, [identities(part, seen) for part in thing]
    return number, repr(thing)


def outcome(function, make):
    given, seen = make(), {}
    before = identities([math.nan, NOWHERE, given], seen)
    return before, identities([function(*given), given], seen)


def best_of(points):
    best = points[0]
    for point in points:
        if point[0] > best[0]:
            best = point
    return best


def extremes(points):
    return [max(points), min(points, key=lambda point: point[1])]


def or_nowhere(points):
    return [point if point[0] % 2 else NOWHERE for point in points]


def sorts(points):
    for _ in range(2):
        points.sort()


def drains(heap):
    return [heapq.heappop(heap) for _ in range(len(heap) // 2)]


def indexes(points):
    return {point: k for k, point in enumerate(points)}


def picks(first, second, n):
    chosen = first
    for i in range(n):
        if i % 5 == 3:
            chosen = second
    return chosen


def moves_on(start, n):
    point = start
    for i in range(n):
        if i < 0:
            point = Point(i, i)
    return point


def walks(n):
    path, place = [], (0, n)
    for i in range(n):
        if i % 3 == 0:
            place = (i % 2, 0)
        path.append(place)
    return path, place


def best_made(n):
    pairs = [(i * i % 7, i % 2) for i in range(n)]
    return pairs, max(pairs)


def best_record(n):
    points, best = [], Point(0, 0)
    for i in range(n):
        point = Point(i * i % 7, 0)
        points.append(point)
        if point.x > best.x:
            best = point
    return points, best


def repeats(n):
    return [(n, 0)] * n + [(i % 2, 0) for i in range(n)]


def splits(low, high, leaves):
    if high - low < 2:
        leaf = (low % 2, 0)
        leaves.append(leaf)
        return leaf
    splits(low, (low + high) // 2, leaves)
    return splits((low + high) // 2, high, leaves)


def longest(words):
    best = words[0]
    for word in words:
        if word[0] > best[0]:
            best = word
    return best


def counts_words(words):
    counts = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1
    return counts


def cleans(values):
    return [x * 2 if x > 1.5 else math.nan for x in values]


def keeps(values):
    return [x if x != x else x * math.inf for x in values]


def reverses(values):
    for k in range(len(values) // 2):
        values[k], values[-1 - k] = values[-1 - k], values[k]


def blanks(gauges):
    for gauge in gauges:
        if gauge.level < 2:
            gauge.level = math.nan


def fills(values, filler):
    return [x if x > 1.5 else filler for x in values]


def missing(n):
    blank = float("nan")
    return [blank if i % 2 else float("nan") for i in range(n)]


def points(kind=lambda *pair: pair):
    return [kind(k * 7 % 11, k % 2) for k in range(150)]


def words():
    return [f"{k * 7 % 11} word" for k in range(150)]


def readings():
    return [0.0, float("nan"), 2.0, math.nan, 1.0, float("nan"), 3.0] * 20


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (best_of, lambda: [points()]),
        (best_of, lambda: [points(Pair)]),
        (extremes, lambda: [points()]),
        (or_nowhere, lambda: [points()]),
        (sorts, lambda: [points()]),
        (drains, lambda: [sorted(points())]),
        (indexes, lambda: [points()]),
        (picks, lambda: [*points()[:2], 9]),
        (picks, lambda: [*points(Pair)[:2], 9]),
        (picks, lambda: [*words()[:2], 9]),
        (picks, lambda: [1.0, float("nan"), 9]),
        (moves_on, lambda: [Point(1, 2), 9]),
        (walks, lambda: [20]),
        (best_made, lambda: [20]),
        (best_record, lambda: [20]),
        (repeats, lambda: [5]),
        (splits, lambda: [0, 9, []]),
        (longest, lambda: [words()]),
        (counts_words, lambda: [words()]),
        (cleans, lambda: [[1.0, 2.0] * 100]),
        (keeps, lambda: [readings()]),
        (reverses, lambda: [readings()]),
        (blanks, lambda: [list(map(Gauge, readings()))]),
        (fills, lambda: [[1.0, 2.0], np.float64("nan")]),
        (missing, lambda: [9]),
    ],
)
def test_objects_are_the_same_as_in_cpython(function, make):
    compiled = autopar(parallel="always")(function)
    for _ in range(2):
        assert outcome(compiled, make) == outcome(function, make)
    assert any(region["target"] == "cpu" for region in explain(compiled).to_dict()["regions"])


@pytest.mark.parametrize(
    ("function", "first", "later"),
    [
        (keeps, lambda: [[1.0] * 140], lambda: [readings()]),
        (fills, lambda: [[1.0, 2.0], 0.5], lambda: [[1.0, 2.0], float("nan")]),
    ],
)
def test_a_nan_may_first_come_in_a_later_call(function, first, later):
    compiled = autopar(parallel="always")(function)
    for make in (first, later):
        assert outcome(compiled, make) == outcome(function, make)


@pytest.mark.parametrize(
    ("function", "make"), [(or_nowhere, lambda: [points()]), (best_made, lambda: [500])]
)
def test_numbering_objects_leaves_loops_parallel(function, make):
    assert_native(function, make, expect="parallel")


def sorts_pairs(n):
    return sorted([(i * i % 7, i) for i in range(n) if i % 3])


def test_a_tuple_that_is_handed_out_once_needs_no_number(monkeypatch):
    monkeypatch.delattr(Identities, "_next_serial")
    assert_native(sorts_pairs, lambda: [500], expect="parallel")
