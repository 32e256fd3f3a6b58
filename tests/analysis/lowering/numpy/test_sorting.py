"""Sorts, medians and percentiles of short slices inside loops."""

import numpy as np
import pytest

from tests.support.agreement import assert_same


def medians(x, width):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = np.median(x[i : i + 1 + i % width])
    return out


def percentiles(x, width):
    out = np.zeros((len(x), 4))
    for i in range(len(x)):
        window = x[i : i + 1 + i % width]
        out[i, 0] = np.percentile(window, i % 101)
        out[i, 1:] = np.quantile(window, [0.0, 0.37, 1.0])
    return out


def sorted_windows(x, width):
    out, order = np.zeros((len(x), width), x.dtype), np.zeros((len(x), width), int)
    for i in range(len(x)):
        window = x[i : i + i % width]
        out[i, : len(window)] = np.sort(window)
        order[i, : len(window)] = window.argsort(kind="stable")
    return out, order


def series(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    if kind == "gaps":
        x[::61], x[7::97] = np.nan, np.inf
    return rng.integers(0, 5, 500).astype(kind) if kind == "uint8" else x


@pytest.mark.parametrize("kind", ["floats", "gaps", "uint8"])
@pytest.mark.parametrize("fn", [medians, percentiles, sorted_windows])
def test_windows(fn, kind):
    assert_same(fn, lambda: (series(kind), 37), rtol=0)


def test_float32_median_under_exact():
    assert_same(medians, lambda: (series("floats").astype(np.float32), 9), exact=True)


def test_zeros_of_both_signs():
    for fn in (medians, percentiles, sorted_windows):
        assert_same(fn, lambda: (np.round(series("floats")), 37), rtol=0, expect="same")


def ranks(rows):
    return [row.argsort()[0] + np.nanmedian(row) for row in rows]


def test_ties_are_left_to_numpy():
    assert_same(ranks, lambda: (series("floats").reshape(10, 50),), rtol=0)
    assert_same(ranks, lambda: (series("uint8").reshape(10, 50),), rtol=0, expect="same")


def test_an_empty_median_warns():
    assert_same(ranks, lambda: (np.full((3, 1), np.nan),), exact=True, expect="same")
