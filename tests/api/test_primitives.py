"""`autopar.primitives` against NumPy, and `np.histogram` in compiled code."""

import functools
import math
import operator

import numpy as np
import pytest

from autopar import primitives
from tests.support.agreement import assert_same

LENGTHS = (0, 1, 2047, 2048, 2049, 3 * 4096 + 5)


def integers(length, most=50):
    return np.random.default_rng(length).integers(0, most, length)


def keep_first(earlier, later):
    """Associative, but not commutative."""
    return earlier if earlier > 40 else later


@pytest.mark.parametrize("length", LENGTHS)
def test_totals_keep_the_order_of_their_operands(length):
    values = integers(length)
    want = np.frompyfunc(keep_first, 2, 1).accumulate(values, dtype=object)
    assert primitives.scan(keep_first, values).tolist() == want.tolist()
    assert primitives.reduce(keep_first, values, 7) == functools.reduce(keep_first, values, 7)
    assert primitives.reduce(operator.add, values, 0) == values.sum()


@pytest.mark.parametrize("length", LENGTHS)
def test_sorting_is_stable_and_puts_nan_last(length):
    values = integers(length) * np.where(integers(length + 1)[1:] % 2, 1.0, -1.0)
    values[5::97] = np.nan
    np.testing.assert_array_equal(primitives.argsort(values), np.argsort(values, kind="stable"))
    assert primitives.sort(values).tobytes() == np.sort(values, kind="stable").tobytes()


@pytest.mark.parametrize("length", LENGTHS)
def test_values_are_grouped_by_key(length):
    keys, values = integers(length), integers(length + 1)[1:]
    distinct, totals = primitives.reduce_by_key(keep_first, keys, values)
    assert distinct.tolist() == sorted(set(keys.tolist()))
    assert totals.tolist() == [functools.reduce(keep_first, values[keys == k]) for k in distinct]
    assert primitives.histogram(keys, 50).tolist() == np.bincount(keys, minlength=50).tolist()
    assert primitives.histogram(keys, 50, values).tolist() == list(np.bincount(keys, values, 50))


@pytest.mark.parametrize("length", LENGTHS)
def test_filter_and_flatten(length):
    values = integers(length)
    assert primitives.filter(lambda v: v % 3, values).tolist() == [v for v in values if v % 3]
    starts = integers(40, length + 1)
    stops = np.minimum(starts + integers(40, 4) * 1500, length)
    want = [v for start, stop in zip(starts, stops, strict=True) for v in values[start:stop]]
    assert primitives.flatten(values, starts, stops).tolist() == want


def test_bad_arguments_are_refused():
    few = np.arange(4)
    for error, call, arguments in (
        (TypeError, primitives.sort, ([2, 1],)),
        (TypeError, primitives.scan, (max, few.reshape(2, 2))),
        (IndexError, primitives.histogram, (few - 1, 4)),
        (IndexError, primitives.histogram, (few, 3)),
        (ValueError, primitives.histogram, (few, 4, few[1:])),
        (IndexError, primitives.flatten, (few, few, few + 2)),
        (ValueError, primitives.flatten, (few, few, few[1:])),
        (ValueError, primitives.reduce_by_key, (max, few, few[1:])),
    ):
        with pytest.raises(error):
            call(*arguments)


def common_divisors(values):
    even = primitives.filter(lambda v: v % 2 == 0, values)
    return primitives.scan(lambda a, b: math.gcd(a, b), even * 6)


def test_they_are_inlined_into_decorated_code():
    report = assert_same(common_divisors, lambda: (integers(9000),), strict=True)
    assert any(region["function"] == "scan" for region in report["regions"])


def histograms(x, bins, bounds, edges):
    return np.histogram(x, bins), np.histogram(x, bins, bounds), np.histogram(x, bins=edges)


def weighted(x, weights):
    return np.histogram(x, 7, range=(0, 1), weights=weights)


@pytest.mark.parametrize(
    ("x", "bounds", "expect"),
    [
        (np.arange(-30, 330).reshape(20, 18) / 300, (0.1, 0.7), "parallel"),
        (np.full((2, 9), 0.5), (0.5, 0.5), "parallel"),
        (np.array([[0.2, np.nan]]), (0.0, 1.0), "same"),
        (np.array([[0.2, 0.3]]), (1.0, 0.0), "same"),
        (integers(999).astype(np.uint8), (-5, 300), "parallel"),
        (integers(999) + 2**60, (0, 2**61), "same"),
    ],
)
def test_histogram_agrees_on_every_edge(x, bounds, expect):
    edges = np.array([0.0, 0.1, 0.1, 0.5, 1.0, 20.0])
    assert_same(histograms, lambda: (x.copy(), 30, bounds, edges.copy()), expect=expect, rtol=0)


def test_histogram_sums_weights():
    assert_same(weighted, lambda: (integers(999) / 40, integers(999, 9) / 7), exact=False)
