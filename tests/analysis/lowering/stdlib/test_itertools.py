"""The iterators of itertools and NumPy, as loop nests."""

import itertools as it
import operator

import numpy as np
import pytest

from tests.support.agreement import assert_same


def numbers(n):
    return np.random.default_rng(1).normal(size=n)


def product(x):
    out = np.zeros((len(x), len(x)))
    for (i, a), j in it.product(enumerate(x), range(len(x))):
        for di, dj in it.product((-1, 0, 1), repeat=2):
            out[i, j] += a * di + x[j] * dj * dj
    return out


def numbered_product(x):
    out = np.zeros(len(x) * 6)
    for k, (a, j, c) in enumerate(it.product(x, range(3), (0.5, 2.0))):
        out[k] = a + j * c
    return out


def selections(x):
    return (
        [a - b * c for a, b, c in it.combinations(x, 3)],
        list(it.combinations_with_replacement(range(len(x)), 2)),
        [a - b for a, b in it.permutations(x, 2)],
    )


def windows(x):
    out = np.zeros(len(x))
    for k, (a, b) in enumerate(it.pairwise(x)):
        out[k] = b - a
    return out, [b - a for a, b in it.pairwise(v for v in x if v > 0)]


def joined(x):
    rows = (range(k) for k in range(len(x)))
    return list(it.chain(x, (1, 2), it.chain.from_iterable(rows), it.repeat(7, len(x) - 3)))


def sliced(x):
    counted = zip(it.count(5, 2), it.cycle((1, -1)), x, it.repeat(3))
    return [k * sign * v * r for k, sign, v, r in it.islice(counted, 1, None, 2)]


def running(x):
    return (
        list(it.accumulate(x, max)),
        list(it.accumulate(range(len(x)), initial=3)),
        list(it.accumulate((k for k in range(len(x)) if k % 2), operator.xor)),
    )


def chosen(x):
    return (
        list(it.compress(range(len(x)), x > 0)),
        list(it.starmap(operator.sub, it.zip_longest(x, x[2:], fillvalue=0))),
        list(it.dropwhile(lambda v: v > 0, x)),
        list(it.filterfalse(lambda v: v > 0, x)),
    )


def over_arrays(x):
    grid = np.outer(x, x[:3]).T
    out = np.zeros(grid.shape)
    for i, j in np.ndindex(grid.shape):
        out[i, j] = i - j
    for place, v in np.ndenumerate(grid):
        out[place] += v
    for k in range(-grid.size, 0):
        out.flat[k] += grid.flat[k] * k
    return out, [k * v for k, v in enumerate(grid.flat)]


@pytest.mark.parametrize(
    "fn",
    [product, numbered_product, selections, windows, joined, sliced, running, chosen, over_arrays],
)
def test_iterators(fn):
    report = assert_same(fn, lambda: (numbers(11),), exact=True)
    assert {region["target"] for region in report["regions"]} == {"cpu"}
    assert_same(fn, lambda: (numbers(0),), exact=True, expect="same")


def counts_up(limit):
    for k in it.count(1):
        if k * k > limit:
            break
    for x in it.count(1, 0.1):
        if x > k:
            return k, x


def test_count():
    assert_same(counts_up, lambda: (500,), expect="compiled", rtol=0)


def smooths(x, out):
    for k, (a, b) in enumerate(it.pairwise(x)):
        out[k + 1] = a + b


def relaxes(x, out):
    for (i, a), (_, b) in it.combinations(enumerate(x), 2):
        out[i] = a + b


@pytest.mark.parametrize("fn", [smooths, relaxes])
def test_a_pool_is_copied_before_it_is_changed(fn):
    assert_same(fn, lambda: (numbers(20), numbers(20)), expect="compiled")
    assert_same(fn, lambda: (numbers(20),) * 2, expect="same")
