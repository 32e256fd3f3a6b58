"""Helpers under `numba.njit` give what Numba's code gives, inlined or not."""

import math

import numba
import numpy as np
import pytest

from autopar import autopar
from tests.support.agreement import assert_same

LIMIT = 4.0


@numba.njit
def size(x, y):
    return x * x + y**2


@numba.njit
def escape_time(row, k):
    x = y = 0
    for step in range(30):
        x, y = x * x - y * y + row[k], 2 * x * y + row[-1]
        if size(x, y) > LIMIT:
            return step, math.sqrt(abs(x))
    return -1, 0


@numba.njit("float64(float64)")
def halved(x):
    return max(x // 2, 0)


def escapes(grid):
    return [(*escape_time(row, k), halved(k)) for row in grid for k in range(len(row))]


def test_scalar_helpers_are_inlined():
    assert_same(escapes, lambda: (np.random.default_rng(6).normal(size=(20, 5)) / 2,))


@numba.njit
def cube(n):
    return n * n * n


@numba.njit
def inverse_root(x):
    return 1 / math.sqrt(x)


@numba.njit(fastmath=True)
def is_nan(x):
    return x != x


def each(helper, values):
    return [helper(value) for value in values]


@pytest.mark.parametrize(
    ("helper", "values"),
    [
        (cube, np.array([2, 3_000_000])),
        (cube, np.array([2, 100], np.int8)),
        (cube, np.array([0.1, 0.7], np.float32)),
        (inverse_root, np.array([4.0, -1.0])),
        (inverse_root, np.array([4.0, 0.0])),
        (is_nan, np.array([4.0, np.nan])),
    ],
)
def test_where_numba_differs_from_python(helper, values):
    assert_same(each, lambda: (helper, values), expect="same", rtol=0)


@numba.njit
def limited(x):
    return min(x, LIMIT)


def test_a_global_keeps_the_value_that_numba_saw(monkeypatch):
    fast, values = autopar(parallel="always")(each), np.array([3.0, 9.0])
    assert fast(limited, values) == [3, 4]
    monkeypatch.setitem(globals(), "LIMIT", 1.0)
    assert fast(limited, values) == [3, 4]
