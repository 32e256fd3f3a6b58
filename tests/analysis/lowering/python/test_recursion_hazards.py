"""Recursion that fails, goes deep, or whose calls only seem to be independent."""

import bisect
import functools
import itertools
import resource
import sys
import threading

import numpy as np
import pytest

from autopar import autopar
from tests.analysis.lowering.python.test_recursion import numbers, tree
from tests.support.agreement import assert_same


def reciprocals(values, lo, hi):
    if hi - lo == 1:
        if values[lo] < 0:
            raise ValueError(f"negative at {lo}")
        return 1 / float(values[lo])
    return reciprocals(values, lo, (lo + hi) // 2) + reciprocals(values, (lo + hi) // 2, hi)


@pytest.mark.parametrize("spoilt", [{300: 0, 900: -1}, {300: -1, 301: -2, 900: 0}, {}])
def test_the_first_error_is_the_one_raised(spoilt):
    values = np.array([spoilt.get(k, 1.0) for k in range(1000)])
    assert_same(reciprocals, lambda: (values, 0, 1003), expect="same", threads=3)


def fails_before_it_hangs(n):
    if n == 0:
        return 1 // n
    while n == 1:
        pass
    return fails_before_it_hangs(n - 2) + fails_before_it_hangs(n - 1)


def test_an_error_stops_a_later_call_that_never_ends():
    assert_same(fails_before_it_hangs, lambda: (6,), expect="same", threads=3)


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def test_an_int_may_outgrow_64_bits():
    assert_same(factorial, lambda: (30,), expect="same")


def increment(values, lo, hi):
    if hi - lo == 1:
        values[lo] += 1
        assert lo != 100
    else:
        increment(values, lo, (lo + hi) // 2)
        increment(values, (lo + hi) // 2, hi)


def increment_with_a_handler(values):
    try:
        increment(values, 0, len(values))
    except AssertionError:
        return values.copy()


def test_a_handler_sees_what_cpython_leaves():
    assert_same(increment_with_a_handler, lambda: (numbers(400),), expect="same", threads=3)


def smear(values, lo, hi):
    if hi - lo == 1:
        values[lo] += values[lo - 1]
    else:
        smear(values, lo, (lo + hi) // 2)
        smear(values, (lo + hi) // 2, hi)


def smear_views(values):
    if len(values) <= 2:
        values[-1] += values[0]
    else:
        smear_views(values[: len(values) // 2 + 1])
        smear_views(values[len(values) // 2 :])


def copy_across(source, target, lo, hi):
    if hi - lo == 1:
        target[lo] = source[lo] + 1
    else:
        copy_across(source, target, lo, (lo + hi) // 2)
        copy_across(source, target, (lo + hi) // 2, hi)


def peeks_ahead(values, seed):
    values[0] += seed
    if len(values) > 1:
        left, right = values[: len(values) // 2].copy(), values[len(values) // 2 :].copy()
        peeks_ahead(left, 1.0)
        peeks_ahead(right, left[0])
        values[0] += left[0] - right[0]


def seep(values, place):
    if place % 7:
        values[place] += values[place - 1]
        seep(values, place - 1)


def seeping(values, lo, hi):
    if hi - lo == 1:
        values[lo] += 1
        seep(values, lo)
    else:
        seeping(values, lo, (lo + hi) // 2)
        seeping(values, (lo + hi) // 2, hi)


def shifted_views():
    values = numbers(600)
    return values[:-1], values[1:], 0, 599


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (smear, lambda: (numbers(), 0, 1500)),
        (smear_views, lambda: (numbers(),)),
        (peeks_ahead, lambda: (numbers(), 0.0)),
        (seeping, lambda: (numbers(), 0, 1500)),
        (copy_across, shifted_views),
    ],
)
def test_calls_whose_ranges_meet_keep_their_order(function, make):
    assert_same(function, make, expect="compiled", threads=3, rtol=0)


def depth_of(n):
    return 0 if n == 0 else 1 + depth_of(n - 1)


def descend(n):
    return depth_of(n)


def deepest(function):
    def works(n):
        try:
            return function(n) == n
        except RecursionError:
            return False

    return bisect.bisect(range(2 * sys.getrecursionlimit()), False, key=lambda n: not works(n))


def test_recursion_error_comes_at_the_same_depth(monkeypatch):
    want = deepest(descend), deepest(depth_of)
    got = deepest(autopar(descend, parallel="always"))
    monkeypatch.setitem(globals(), "depth_of", autopar(depth_of, parallel="always"))
    assert (got, deepest(depth_of)) == want


def test_the_native_stack_never_overflows():
    results, limit, size = [], sys.getrecursionlimit(), threading.stack_size(512 << 10)
    decorated = autopar(lambda n: depth_of(n), parallel="always")
    decorated(3)
    sys.setrecursionlimit(10**6)
    try:
        thread = threading.Thread(target=lambda: results.append(decorated(300_000)))
        thread.start()
        thread.join()
    finally:
        sys.setrecursionlimit(limit)
        threading.stack_size(size)
    assert results == [300_000]


@functools.cache
def cached_fib(n):
    return n if n < 2 else cached_fib(n - 1) + cached_fib(n - 2)


def test_a_cached_helper_keeps_its_cache():
    def counts(function):
        cached_fib.cache_clear()
        return function(80), cached_fib.cache_info()

    def total(n):
        return sum(cached_fib(k) for k in range(n))

    assert counts(autopar(total, parallel="always")) == counts(total)


def doubled(values, levels):
    return values + 1 if levels == 0 else doubled(doubled(values, levels - 1), levels - 1)


def keep_doubling(values, rounds):
    for _ in range(rounds):
        values = doubled(values, 4)
    return values


def test_arrays_that_calls_return_are_freed():
    decorated, values = autopar(keep_doubling, parallel="always"), np.zeros(20_000)
    decorated(values, 2)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert decorated(values, 4000)[0] == 4000 * 16  # 10 GB of arrays in all
    unit = 1 if sys.platform == "darwin" else 1024
    assert (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * unit < 100 << 20


def leaves(left, right, node):
    if node >= 0:
        yield from leaves(left, right, left[node])
        yield node
        yield from leaves(left, right, right[node])


def in_order(weights, left, right, root):
    return [weights[node] for node in leaves(left, right, root)]


def marked_pairs(marks, level):
    marks[level] += 1
    if level == 0:
        return 0
    total = 0
    for first, second in itertools.product(marks, repeat=2):
        total += first * second + marked_pairs(marks, level - 1)
    return total


def hanoi(n, source, spare, target):
    if n:
        hanoi(n - 1, source, target, spare)
        print(source, target)
        hanoi(n - 1, spare, source, target)


@pytest.mark.parametrize(
    ("function", "make", "expect"),
    [
        (in_order, lambda: tree(50), "same"),
        (marked_pairs, lambda: (np.arange(3), 2), "same"),
        (hanoi, lambda: (6, 0, 1, 2), "compiled"),
    ],
)
def test_recursion_with_generators_and_printing(function, make, expect):
    assert_same(function, make, expect=expect, threads=3)


def gap_after(cells, start):
    for k in range(start + 1, len(cells)):
        if cells[k]:
            return k - start
    return len(cells) - start - 1 + gap_after(cells, -1)


def test_a_parallel_search_inside_a_recursion():
    cells = np.arange(5000) == 1234
    assert_same(gap_after, lambda: (cells, 2000), expect="parallel", threads=3)
