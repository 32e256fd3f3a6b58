"""A list that a rectangular nest fills is reserved once, so that the outer loop can be parallel."""

import itertools

import numpy as np
import pytest

from tests.support.agreement import assert_same


def pairs(xs, ys):
    return [(a, b, a * b > 2) for a in xs for b in ys]


def products(xs, ys):
    found = [-1.0]
    for a, b, k in itertools.product(xs, ys, range(1, 3)):
        found.append(a / b + k)
    return found


def two_lists(xs, ys):
    rows, cells = [], []
    for _ in range(2):
        for a in xs:
            rows.append(a)
            for b in ys:
                cells.append(a - b)
        cells.append(float(len(rows)))
    return rows, cells


def table(xs, ys):
    return [[a * b for b in ys] for a in xs]


def triangle(xs, ys):
    return [xs[i] - xs[j] for i in range(len(xs)) for j in range(i)]


def cut_short(xs, ys):
    found = []
    for a in xs:
        for b in ys:
            if b > a:
                break
            found.append(b)
    return found


def inputs(rows, columns, first=1.0):
    return lambda: (np.arange(rows, dtype=float).tolist(), (first + np.arange(columns)).tolist())


@pytest.mark.parametrize("fn", [pairs, products, two_lists, table, triangle, cut_short])
def test_agrees_at_every_shape(fn):
    assert_same(fn, inputs(37, 5), expect="compiled")
    for shape in ((1, 9), (0, 3), (3, 0)):
        assert_same(fn, inputs(*shape), expect="same")


@pytest.mark.parametrize("fn", [pairs, table])
def test_the_outer_loop_is_the_parallel_one(fn):
    assert_same(fn, inputs(500, 1), threads=2, expect="parallel")


def test_an_error_in_the_nest_is_cpythons():
    assert_same(products, inputs(37, 5, first=-2.0), expect="same")


def test_a_count_that_overflows_reserves_nothing():
    def huge(n):
        return [1 // (3 - j) for _ in range(n) for j in range(n)]

    assert_same(huge, lambda: (1 << 32,), expect="same")
