"""`exact=False` may change the last bits of a float, but not what hangs on them."""

import math

import numpy as np
import pytest

from tests.support.agreement import assert_native, assert_same

N = 60_000


def loops_of(report):
    return [loop for region in report["regions"] for loop in region["loops"]]


def neumaier(a):
    s = c = 0.0
    for x in a:
        t = s + x
        if abs(s) >= abs(x):
            c += (s - t) + x
        else:
            c += (x - t) + s
        s = t
    return s + c


def kahan(a):
    s = c = 0.0
    for x in a:
        y = x - c
        t = s + y
        c = (t - s) - y
        s = t
    return s, c


def two_sum(a):
    s = c = 0.0
    for x in a:
        t = s + x
        added = t - s
        c += (s - (t - added)) + (x - added)
        s = t
    return s + c


def seconds(a):
    t, out = 0.0, np.empty(len(a), np.int64)
    for i in range(len(a)):
        t += 0.1
        out[i] = int(t)
    return out


def phases(a):
    t, out = 0.0, np.empty(len(a))
    for i in range(len(a)):
        t += 0.1
        out[i] = t % 1.0
    return out


def overdrafts(a):
    balance, count = 0.0, 0
    for i in range(len(a)):
        balance += a[i]
        if balance < 0:
            count += 1
    return count


def roots(a):
    balance, out = 0.0, np.empty(len(a))
    for i in range(len(a)):
        balance += a[i]
        out[i] = math.sqrt(balance)
    return out


def ledger():
    """Each deposit is then withdrawn."""
    amounts = np.round(np.random.default_rng(1).random(N // 2) * 100, 2)
    return (np.stack([amounts, -amounts], 1).ravel(),)


def cancelling():
    a = np.random.default_rng(1).standard_normal(N) * 1e12
    return (np.concatenate([a, np.ones(1000), -a]),)


@pytest.mark.parametrize(
    ("fn", "make", "use"),
    [
        (neumaier, cancelling, "branches on"),
        (kahan, cancelling, "compensates"),
        (two_sum, cancelling, "compensates"),
        (seconds, ledger, "truncates"),
        (phases, ledger, "truncates"),
        (overdrafts, ledger, "branches on"),
        (roots, ledger, "branches on"),
    ],
)
def test_a_running_value_keeps_its_order_if_its_last_bit_matters(fn, make, use):
    report = assert_native(fn, make, exact=False, rtol=0, threads=3)
    assert f"it {use} the running" in loops_of(report)[-1]["reason"]


def drawdown(a):
    level, out = 0.0, np.empty(len(a))
    for i in range(len(a)):
        level += a[i]
        out[i] = max(level, 10.0) / (level + 1000.0)
    return out


def test_an_extreme_of_a_running_value_is_no_branch():
    assert_same(drawdown, ledger, exact=False, threads=3)


def total(a):
    s = 0.0
    for x in a:
        s += x
    return s


def row_totals(a):
    out = np.empty(3)
    for i in range(3):
        s = 0.0
        for j in range(len(a)):
            s += a[j] * (i - 1)
        out[i] = s
    return out


def running_total(a):
    s, out = 0.0, np.empty(len(a))
    for i in range(len(a)):
        s += a[i]
        out[i] = s
    return out


def drained(a):
    s = 0.0
    for i in range(len(a)):
        s += a[i]
        a[i] = 0.0
    return s


def product(a):
    p = 1.0
    for x in a:
        p *= x
    return p


def used_up(a):
    p = 1.0
    for i in range(len(a)):
        p *= a[i]
        a[i] = 1.0
    return p


def alternating():
    return (np.tile([2.0**1020, -(2.0**1020)], N),)


def dipping():
    a = np.ones(N)
    a[:1000], a[-1100:] = 2.0, 0.5
    return (a,)


def with_nan():
    return (np.where(np.arange(N) == 777, np.nan, 1.0),)


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (total, alternating),
        (row_totals, alternating),
        (running_total, alternating),
        (total, with_nan),
        (product, dipping),
        (product, lambda: (np.arange(N) % 2.0,)),
    ],
)
def test_a_part_that_is_out_of_range_is_done_again_in_order(fn, make):
    assert_native(fn, make, exact=False, rtol=0, threads=3)


@pytest.mark.parametrize(("fn", "make"), [(drained, alternating), (used_up, dipping)])
def test_a_loop_that_cannot_be_done_again_is_left_to_cpython(fn, make):
    assert_same(fn, make, expect="same", exact=False, rtol=0, threads=3)


def noisy_total(a, rng):
    s = 0.0
    for x in a:
        s += x * (rng.normal() < 99)
    return s


@pytest.mark.parametrize("make", [alternating, with_nan])
def test_a_loop_that_draws_is_not_run_twice(make):
    def arguments():
        return *make(), np.random.default_rng(0)

    assert_same(noisy_total, arguments, expect="same", exact=False, rtol=0, threads=3)


def lattice_points(n):
    whole = inside = 0
    for a in range(1, n):
        for b in range(1, n):
            whole += math.hypot(a * 1234567, b * 1234567).is_integer()
            for c in range(1, n):
                whole += math.hypot(a, b, c).is_integer()
                inside += math.dist((a, b, c), (0, 0, 0)) <= 27
    return whole, inside


def test_whole_distances_are_exact():
    assert_native(lattice_points, lambda: (40,), exact=False, expect="parallel")
