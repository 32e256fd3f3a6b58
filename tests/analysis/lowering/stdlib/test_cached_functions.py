"""Helpers under `functools.cache` and `lru_cache`, whose caches must end as in CPython."""

import functools
import gc
import math
from fractions import Fraction

import numpy as np
import pytest

from autopar import autopar
from tests.support.agreement import kernel_calls

SCALE = 2


@functools.cache
def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


@functools.lru_cache(maxsize=None)  # noqa: UP033
def paths(rows, columns):
    return 1 if rows * columns == 0 else paths(rows - 1, columns) + paths(rows, columns - 1)


@functools.cache
def root(x):
    return math.sqrt(x) * SCALE


@functools.cache
def weight(word):
    return len(word) * SCALE


@functools.cache
def harmonic(n):
    return float(sum(Fraction(1, k) for k in range(1, n + 1)))


@functools.lru_cache(maxsize=6)
def recent(n):
    return n * SCALE


@functools.cache
def row(n):
    return [n, n]


CACHES = collatz, paths, root, weight, harmonic, recent, row


def recursions(n):
    total = 0
    for k in range(1, n):
        total += collatz(k) + paths(k % 9, k % 5)
    return total


def keys_of_each_kind(n, xs=np.arange(7), words=("a", "bc", "a")):  # noqa: B008
    total = 0.0
    for k in range(n):
        total += root(xs[k % 7]) + weight(words[k % 3])
    return total


def fails_midway(n):
    total = 0.0
    for k in range(n):
        total += root(float(300 - k))
    return total


def catches(n):
    total = 0.0
    for k in range(n):
        try:
            total += root(k % 20 - 3.0)
        except ValueError:
            total += 1
    return total


def never_compiled(n):
    total = 0.0
    for k in range(n):
        total += harmonic(k % 4 + 1)
    return total


def evicting(n):
    total = 0
    for k in range(n):
        total += recent(k * k % 5 + k // 150 * 3)
    return total


def changes_a_result(n):
    total = 0
    for k in range(n):
        row(k % 3)[0] += 1
        total += row(k % 2)[0]
    return total


def contents(cache):
    """The keys with their types, in order, and the results."""
    held = gc.get_referents(cache)
    if cache.cache_info().maxsize:
        return [each for each in held if type(each) is int]
    return repr([each for each in held if type(each) is dict and "__wrapped__" not in each])


def observed(fn, monkeypatch):
    seen = []
    for cache in CACHES:
        cache.cache_clear()
    for n, scale in [(400, 2), (500, 3)]:  # the second call meets entries that are out of date
        monkeypatch.setitem(globals(), "SCALE", scale)
        try:
            seen.append(repr(fn(n)))
        except ValueError as error:
            seen.append(repr(error))
        seen += [(cache.cache_info(), contents(cache)) for cache in CACHES]
    return seen


@pytest.mark.parametrize(
    "fn",
    [recursions, keys_of_each_kind, fails_midway, catches, never_compiled, evicting],
)
def test_the_cache_ends_as_in_cpython(fn, monkeypatch):
    decorated = autopar(parallel="always")(fn)
    assert observed(decorated, monkeypatch) == observed(fn, monkeypatch)
    assert kernel_calls(decorated) + kernel_calls(decorated, at_heads=True)


def test_a_result_that_is_changed_later(monkeypatch):
    decorated = autopar(parallel="always")(changes_a_result)
    assert observed(decorated, monkeypatch) == observed(changes_a_result, monkeypatch)
