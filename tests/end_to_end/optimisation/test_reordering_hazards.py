"""Loops that look as if they could be reordered or given private copies, with a catch in each."""

import numpy as np
import pytest

from autopar import autopar
from tests.support.agreement import assert_same


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def sample_feeds_the_next_step(a, steps):
    level = 0.5
    for _ in range(steps):
        for i in range(1, len(a) - 1):
            a[i] = (a[i - 1] + a[i + 1]) * 0.3 + level
        level = float(a[5])


def sample_is_taken_now_and_then(a, steps):
    level = 0.5
    for t in range(steps):
        a[1:-1] = (a[:-2] + a[2:]) * 0.3 + level
        if t > 2:
            level = float(a[5])


def grid_is_made_anew_now_and_then(a, steps):
    b = a.copy()
    for t in range(steps):
        if t % 7 == 5:
            b = np.zeros(len(a))
        b[1:-1] += a[2:] + a[:-2]
        a[1:-1] = b[:-2] * 0.1
    return b


@pytest.mark.parametrize(
    "fn", [sample_feeds_the_next_step, sample_is_taken_now_and_then, grid_is_made_anew_now_and_then]
)
def test_what_lies_between_sweeps_happens_once_and_in_order(fn):
    assert_same(fn, lambda: (noise(300), 19), rtol=0, threads=3, expect="compiled")


def sums_in_tiles(m, x, y, steps):
    for t in range(steps):
        for i in range(m.shape[0]):
            total = 0.0
            for j in range(m.shape[1]):
                total += m[i, j] * x[j]
            y[i] = y[i] * 0.5 + total * t
    return y


def sums_in_trapezoids(m, x, y, steps):
    z = y.copy()
    for t in range(steps):
        for i in range(1, m.shape[0] - 1):
            total = 0.0
            for j in range(m.shape[1]):
                total += m[i, j] * x[j]
            z[i] = y[i - 1] * 0.5 + total * t + y[i + 1]
        for i in range(1, m.shape[0] - 1):
            y[i] = z[i] * 0.1
    return y


def sums_into_elements(m, x, y, steps):
    for t in range(steps):
        for i in range(m.shape[0]):
            y[i] *= 0.5
            for j in range(m.shape[1]):
                y[i] += m[i, j] * x[j] * t
    return y


@pytest.mark.parametrize("fn", [sums_in_tiles, sums_in_trapezoids, sums_into_elements])
def test_a_sum_inside_a_sweep_has_the_same_bits_on_any_number_of_threads(fn):
    versions = (autopar(parallel="always", threads=threads)(fn) for threads in (1, 2, 3, 7))
    assert (
        len({fast(noise(203, 101), noise(101), noise(203), 9).tobytes() for fast in versions}) == 1
    )


def scattered_products(totals, keys, factors):
    for i in range(len(keys)):
        totals[keys[i]] *= factors[i]


def test_a_scattered_product_that_starts_at_zero_stays_there():
    keys, factors = np.full(5000, 3), np.arange(1.0, 5001)
    assert_same(
        scattered_products, lambda: (np.zeros(4), keys, factors), rtol=0, threads=3, expect="same"
    )


def test_a_scattered_product_leaves_other_complex_elements_alone():
    totals, keys = np.array([-0.0, 0, np.inf, 1], complex), np.full(500, 3)
    arguments = lambda: (totals.copy(), keys, np.ones(500, complex))  # noqa: E731
    assert_same(scattered_products, arguments, rtol=0, threads=3, expect="same")


def products_in_a_serial_loop(m):
    out = np.zeros(m.shape[1])
    for j in range(1, m.shape[1]):
        product = 1.0
        for i in range(len(m)):
            product *= m[i, j]
        out[j] = out[j - 1] * out[j - 1] + product
    return out


def test_a_nested_product_that_starts_at_zero_stays_there():
    columns = np.arange(5000.0)[:, None] * np.ones(3)
    assert_same(products_in_a_serial_loop, lambda: (columns,), rtol=0, threads=3, expect="same")


def reshaped_in_each_iteration(a, n):
    cells, total = np.zeros(12), 0.0
    for i in range(1, n):
        table = cells.reshape(12 // i, i)
        table[1, 0] += a[i]
        total += table[1, 0]
    return total


def test_the_same_indices_into_another_shape_are_another_element():
    assert_same(reshaped_in_each_iteration, lambda: (noise(12), 4), rtol=0, expect="compiled")


def kept_for_after_a_hit(m, a):
    total = 0.0
    for turn in range(2):
        kept = np.empty(len(a))
        for j in range(len(a)):
            kept[7 * j % len(a)] = a[j] + turn
        for i in range(len(m)):
            row = np.empty(len(a))
            for j in range(len(a)):
                row[7 * j % len(a)] = m[i, j]
            if row[i % len(a)] > 4:
                break
        else:
            return -1.0
        total += kept[turn]
        a[turn] = total
    return total


def test_a_search_does_not_reuse_memory_that_is_needed_only_after_a_hit():
    rows = noise(400, 30)
    rows[300] = 5
    assert_same(kept_for_after_a_hit, lambda: (rows, noise(30)), rtol=0, threads=3)
