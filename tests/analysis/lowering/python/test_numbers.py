"""Scalar arithmetic: Python's and NumPy's types, their limits, and results that people rely on."""

import math

import numpy as np
import pytest

from tests.support.agreement import assert_same


def digits_and_levels(n):
    return [
        (math.log10(10.0**k), math.log2(1 << k), math.log(10**k, 10), math.log(2**k, 2))
        for k in range(n)
    ]


def whole_powers(n):
    return [(2.0**k, 10.0**k, 3.0**k, 0.5**k, (-2.0) ** k, math.pow(7, k)) for k in range(n)]


def whole_roots(n):
    return [((k * k) ** 0.5, math.hypot(3 * k, 4 * k)) for k in range(n)]


def levels_in_any_base(n):
    return [math.floor(math.log(base**k, base)) for base in range(2, n) for k in range(12)]


def cube_roots_by_power(n):
    return [(int((k**3) ** (1 / 3)), 10.0**-k) for k in range(n)]


@pytest.mark.parametrize(
    ("fn", "n"),
    [
        (digits_and_levels, 18),
        (whole_powers, 18),
        (whole_roots, 3000),
    ],
)
def test_results_that_are_whole_numbers(fn, n):
    assert_same(fn, lambda: (n,), expect="compiled", rtol=0)


@pytest.mark.parametrize("fn", [levels_in_any_base, cube_roots_by_power])
def test_exact_keeps_results_that_hang_on_the_last_bit(fn):
    assert_same(fn, lambda: (30,), expect="compiled", exact=True)


def integer_operators(xs, ys):
    return [
        (x // y, x % y, x >> (y & 127), x & y, ~x, x < y, divmod(x, y)[1], abs(y))
        for x in xs
        for y in ys
    ]


def test_integers_at_their_limits():
    xs = [0, 1, -1, 7, -7, 2**62, -(2**62), 2**63 - 1, -(2**63) + 1]
    assert_same(integer_operators, lambda: (xs, [*xs[1:], 64, 65]), expect="compiled")


def float_operators(xs, ys):
    return [(x // y, x % y, x / y, min(x, y), max(x, y), -x, not x, x == y) for x in xs for y in ys]


def test_floats_at_their_limits():
    xs = [0.0, -0.0, 0.1, -2.5, 1.0, 1e308, 5e-324, math.inf, -math.inf, math.nan]
    assert_same(float_operators, lambda: (xs, xs[2:]), expect="compiled", rtol=0)


def roundings(xs):
    return [(round(x), int(x), math.floor(x), math.ceil(x)) for x in xs]


@pytest.mark.parametrize("last", [2.5, 1e30, math.inf, math.nan])
def test_rounding(last):
    assert_same(roundings, lambda: ([0.5, -0.5, 1.5, -2.7, 2.0**62, last],), expect="same")


def count_smaller_pairs(a, b):
    count = 0
    for i in range(len(a)):
        count += (a[i], i) < (b[i], 2)
    return count


@pytest.mark.parametrize("shift", [0, 1])
def test_comparing_tuples_gives_what_the_deciding_items_give(shift):
    assert_same(
        count_smaller_pairs, lambda: (np.arange(5.0), np.arange(5.0) + shift), expect="compiled"
    )


def clipped_total(a, limit):
    total, best = 0, None
    for x in a:
        total += min(limit, x)
        if best is None or x > best:
            best = x
    return total, best, total / 2, total * 0.1


@pytest.mark.parametrize(("dtype", "limit"), [("f4", 1.1), ("u1", 2), ("i8", 0.5), ("?", 1)])
def test_variables_that_change_type(dtype, limit):
    for n in (0, 1, 6):
        assert_same(
            clipped_total, lambda n=n: (np.arange(n).astype(dtype), limit), expect="same", rtol=1e-6
        )


def factorials(out, n):
    product = 1
    for k in range(1, n):
        product *= k
        out[k] += product % 1000
    return product


def test_an_integer_that_outgrows_64_bits():
    assert_same(factorials, lambda: (np.ones(30), 30), expect="same")


def past_a_large_constant(n):
    return [2**63 - np.int64(1) if k > n else k for k in range(n)], 2**63 - 1


def test_a_large_constant_meets_a_numpy_integer():
    assert_same(past_a_large_constant, lambda: (3,), expect="same")


def floored(x, y):
    return x // y, x % y


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_remainders_are_exact_next_to_a_whole_quotient(dtype):
    def make():
        rng = np.random.default_rng(0)
        y = (rng.normal(size=60_000) * 10.0 ** rng.integers(-42, 9, 60_000)).astype(dtype)
        x = y * np.rint(rng.normal(size=len(y)) * 2.0 ** rng.integers(0, 60, len(y))).astype(dtype)
        x[::3], x[1::3] = np.nextafter(x[::3], dtype(0)), np.nextafter(x[1::3], dtype(np.inf))
        ends = np.array([0.0, -0.0, 1.0, -3.5, np.inf, -np.inf, np.nan, 1e38, 1e-44], dtype)
        return np.r_[x, ends.repeat(len(ends))], np.r_[y, np.tile(ends, len(ends))]

    assert_same(floored, make, expect="compiled", rtol=0, exact=False)  # NumPy would warn
