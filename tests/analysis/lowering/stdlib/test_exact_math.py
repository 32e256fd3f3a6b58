"""Rounding to decimals, exact sums, whole-number functions and tests of type."""

import math
import numbers

import numpy as np
import pytest

from tests.support.agreement import assert_same


def awkward_floats():
    rng = np.random.default_rng(4)
    halves = (rng.integers(-5000, 5000, 3000) + 0.5) / 10.0 ** rng.integers(0, 4, 3000)
    special = [0.0, -0.0, -1e-9, 5e-324, 1e300, math.inf, -math.inf, math.nan]
    return np.concatenate([halves, rng.normal(size=500) * 1e6, special])


def rounded(x):
    return [
        (round(float(v), 0), round(float(v), 2), round(float(v), 3), round(v, 1), round(k, 2))
        for k, v in enumerate(x)
    ]


def split(x):
    return [(*math.modf(v), v.is_integer(), math.isclose(v, x[3], rel_tol=0.5)) for v in x]


@pytest.mark.parametrize("fn", [rounded, split])
def test_floats(fn):
    assert_same(fn, lambda: (awkward_floats(),), rtol=0)


def exact_sums(rows):
    return [math.fsum(row) for row in rows]


@pytest.mark.parametrize("spread", [0, 8, 150])
def test_fsum(spread):
    rng = np.random.default_rng(5)
    rows = rng.normal(size=(300, 40)) * 10.0 ** rng.integers(-spread, spread + 1, (300, 40))
    rows[::7, 20:] = -rows[::7, :20]
    assert_same(exact_sums, lambda: (rows,), rtol=0, expect="same" if spread else "parallel")


def counted(n):
    return [
        (
            math.comb(k, 5),
            math.perm(k, 3),
            math.factorial(k % 20),
            math.lcm(k, -6, 4),
            pow(-k, k, m),
        )
        for k in range(n)
        for m in (1, 2**32 - 5)
    ]


def test_whole_numbers():
    assert_same(counted, lambda: (60,))


def typed(x, weight):
    total = 0.0
    for i in range(len(x)):
        v = x[i] if i % 2 else i
        if isinstance(v, int | bool):
            total += 1
        elif isinstance(v, numbers.Real) and type(weight) is not float and not callable(weight):
            total += weight[i] if isinstance(weight, (list, np.ndarray)) else weight
        total += math.dist((i, 1.5), x[:2])
    return total


@pytest.mark.parametrize("weight", [2, 2.5, np.arange(9.0)], ids=repr)
def test_types(weight):
    assert_same(typed, lambda: (np.arange(9.0), weight), exact=False)
