"""Scattered updates by private copies, atomics or owners give CPython's answer."""

from functools import partial

import numpy as np
import pytest

from autopar.backends.schedule.options import LoopSchedule, Schedule
from autopar.jit import specialise
from tests.support.agreement import assert_same
from tests.support.irregular_loops import assert_strategy, both_ends, floats, keys, smoothed_by_key

STRATEGIES = ("copies", "atomics", "owners", "colors")


@pytest.fixture
def use(monkeypatch):
    """Sets every loop's `scatter` gene, and gives options that no other choice shares."""

    def pick(scatter):
        loops = dict.fromkeys(range(1000), LoopSchedule(scatter=scatter))
        monkeypatch.setattr(specialise, "Schedule", partial(Schedule, loops=loops))
        return {"threads": 2, "concurrency": 100 + STRATEGIES.index(scatter)}

    return pick


def count_and_bound(at, amounts, totals, highest):
    for i in range(len(at)):
        totals[at[i]] += amounts[i]
        highest[at[i]] = max(highest[at[i]], amounts[i])


def with_ufunc(at, amounts, out):
    np.add.at(out, at, amounts)


def _tables():
    return np.arange(200), np.full(200, -50)


@pytest.mark.parametrize("scatter", STRATEGIES)
def test_the_strategies_are_interchangeable(use, scatter):
    options, name = use(scatter), "scatter" if scatter == "copies" else scatter
    options["exact"] = scatter != "atomics"  # which cannot tell when NumPy would warn of overflow
    for fn, make in (
        (count_and_bound, lambda: (keys(), keys(seed=3), *_tables())),
        (both_ends, lambda: (keys(), keys(seed=3), keys(seed=4), np.arange(200))),
        (with_ufunc, lambda: (keys(), keys(seed=3), np.arange(200))),
    ):
        assert_strategy(name, fn, make, **options)


@pytest.mark.parametrize("scatter", STRATEGIES)
def test_the_first_bad_index_is_the_one_raised(use, scatter):
    def make():
        at = keys()
        at[[1700, 1701, 2900]] = 777, -999, 555
        return at, keys(seed=3), *_tables()

    assert_same(count_and_bound, make, expect="compiled", **use(scatter))


def add_at(at, amounts, out):
    for i in range(len(at)):
        out[at[i]] += amounts[i]


def handled(at, amounts, out):
    try:
        for i in range(len(at)):
            out[at[i]] += amounts[i]
    except IndexError:
        return out.sum()


@pytest.mark.parametrize("scatter", ["owners", "colors"])
def test_floats_keep_their_order_when_exact(use, scatter):
    def make():
        return keys(), floats(), np.zeros(200)

    assert_strategy(scatter, add_at, make, exact=True, **use(scatter))


@pytest.mark.parametrize("scatter", STRATEGIES)
def test_a_handler_sees_the_updates_before_the_error(use, scatter):
    def make():
        return np.r_[keys(), 500, keys()], keys(6001), np.arange(200)

    assert_same(handled, make, expect="same", **use(scatter))


def test_a_scatter_into_its_own_indices_is_right():
    def make():
        at = keys(200, 100)
        return at, np.sign(keys(200, seed=5)), at

    assert_same(add_at, make, expect="compiled")


def test_atomics_leave_an_unaligned_array_alone(use):
    def make():
        return keys(), keys(seed=3), np.zeros(1601, np.uint8)[1:].view(np.int64)

    assert_same(add_at, make, expect="compiled", **use("atomics"))


def twice_over(at, out):
    for k in at:
        out[k] += 1
        out[k] += 2


def test_atomics_count_each_update_once(use):
    assert_same(twice_over, lambda: (keys(), np.arange(200)), **use("atomics"))


def list_counts(at, step):
    counts, sums = [0] * 200, [0.0] * 200
    for k in at:
        counts[k] += step
        sums[k] += 0.5
    return counts, sums


def test_counts_in_a_list_are_shared_and_may_outgrow_64_bits():
    assert_strategy("scatter", list_counts, lambda: (keys(), 1))
    assert_same(list_counts, lambda: (keys(), 2**60), expect="same")


def running_amounts(at, amounts, out):
    total = 0
    for i in range(len(at)):
        out[at[i]] += total
        total = amounts[i] + total


@pytest.mark.parametrize("scatter", STRATEGIES)
def test_a_running_total_that_is_scattered_is_no_reduction(use, scatter):
    def make():
        return keys(), keys(seed=3), np.arange(200)

    assert_same(running_amounts, make, expect="compiled", **use(scatter))


def mark_and_count(at, seen, counts):
    for k in at:
        seen[k] = True
        counts[k // 2] += 1


def last_write(at, values, out):
    for i in range(len(at)):
        out[at[i]] = values[i]


def test_marks_need_no_copies():
    assert_strategy("scatter", mark_and_count, lambda: (keys(), np.zeros(200, bool), keys(200)))


def test_owners_keep_each_elements_order():
    for fn in (last_write, smoothed_by_key):
        assert_strategy("owners", fn, lambda: (keys(), floats(), np.zeros(200)), rtol=0)
