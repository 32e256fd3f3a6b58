"""Counting into a dict in chunks gives the loop's totals, types and order of keys."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.support.agreement import assert_same

LONG = 70_001


def keys():
    return (3000 * np.random.default_rng(0).random(LONG) ** 4).astype(int)


def amounts():
    return np.random.default_rng(1).random(LONG)


def with_get(at, _):
    counts = {}
    for k in at:
        if k % 3:
            counts[k] = counts.get(k, 0) + 1
    return counts


def with_a_test(at, _):
    counts = {}
    for i in range(1, len(at)):
        pair = at[i - 1] % 9, at[i] % 7
        if pair in counts:
            counts[pair] += 2
        else:
            counts[pair] = 2
    return counts


def with_a_counter(at, _):
    return Counter(at)


def sums(at, values):
    totals = defaultdict(float)
    for k, value in zip(at, values, strict=True):
        totals[k] += value
    return totals


def is_counted_on_threads(report):
    loops = (loop for region in report["regions"] for loop in region["loops"])
    return any(loop["parallel"] and "filter" in loop["pattern"] for loop in loops)


@pytest.mark.parametrize(
    ("fn", "exact"),
    [
        (with_get, False),
        (with_get, True),
        (with_a_test, False),
        (with_a_counter, False),
        (sums, False),
    ],
)
def test_counting_is_shared_among_threads(fn, exact):
    assert is_counted_on_threads(assert_same(fn, lambda: (keys(), amounts()), exact=exact))


def reads_an_alias(at, _):
    counts = alias = Counter()
    for k in at:
        counts[k] += len(alias)
    return counts


def stops_early(at, _):
    counts = Counter()
    for k in at:
        if k == 2999:
            break
        counts[k] += 1
    return counts


def catches_an_error(at, values):
    counts = Counter()
    try:
        for k in at:
            counts[int(values[k * 24] * 9)] += 1
    except IndexError:
        counts[-1] = 0
    return counts


def holds_an_int_already(at, _):
    totals = defaultdict(float)
    totals[0] = 1
    for k in at:
        totals[int(k)] += 1
    return totals


def outgrows_64_bits(at, _):
    counts = Counter()
    for k in at:
        counts[k % 2] += 2**50
    return counts


@pytest.mark.parametrize(
    "fn", [reads_an_alias, stops_early, catches_an_error, holds_an_int_already, outgrows_64_bits]
)
def test_what_could_tell_the_chunks_apart_is_right(fn):
    assert_same(fn, lambda: (keys(), amounts()), expect="same")


def test_float_sums_keep_their_order_when_exact():
    assert_same(sums, lambda: (keys(), amounts()), expect="compiled", exact=True)


def looks_up(at, values, counts):
    for k in at:
        counts[int(values[k] * 5)] += 1


@pytest.mark.parametrize("exact", [False, True])
def test_the_first_error_is_raised(exact):
    def make():
        at = keys()
        at[[90, 60_000]] = LONG + 1, LONG + 2
        return at, amounts(), Counter({3: 1})

    assert_same(looks_up, make, expect="compiled", exact=exact)


def test_a_dict_that_is_passed_in_keeps_its_entries_first():
    assert_same(looks_up, lambda: (keys(), amounts(), Counter({9: 1, 3: 1})))
