"""Programs at the edge of what one pass or another may do."""

import numpy as np
import pytest

from autopar import autopar
from tests.analysis.passes.test_invariant_branches import normalised
from tests.support.agreement import assert_native, assert_same
from tests.support.lowering import floats


def test_a_peeled_loop_still_sets_a_flag_that_only_its_break_leaves():
    def f(a):
        seen, total = False, 0
        for i in range(len(a)):
            if seen:
                total += a[i]
            seen = True
            if a[i] > 90:
                found = True
                break
        else:
            found = False
        return total, found

    assert_same(f, lambda: (np.arange(200),), expect="compiled")


def test_an_unstable_recurrence_stays_at_its_fixed_point():
    def f(a):
        level, out = 1.0, np.empty(len(a))
        for i in range(len(a)):
            level = 2 * level - a[i]
            out[i] = level
        return out

    assert_same(f, lambda: (np.ones(400),), rtol=0, exact=False)


def test_a_bet_reads_nothing_that_a_raising_branch_guards():
    def f(a, places, kinds):
        total = 0.0
        for i in range(len(places)):
            j = places[i]
            if j < 0 or j >= len(a):
                if kinds[i] > 0:
                    raise ValueError("too far")
                raise KeyError("too far")
            total += a[j]
        return total

    def arguments():
        places = np.arange(3000) % 100
        places[2000] = 1 << 44
        return np.ones(100), places, np.ones(3000)

    assert_same(f, arguments, expect="compiled")


def test_an_empty_view_overlaps_nothing():
    def f(out, a):
        for i in range(len(a)):
            out[i] = a[i] + 1

    def arguments():
        base = np.arange(10.0)
        return base, base[4:4]

    assert_same(f, arguments, expect="compiled")


@pytest.mark.parametrize("stops", [(-2, -3), (-2, 10), (20, 10)])
def test_a_collapsed_nest_with_negative_stops_does_nothing(stops):
    def f(m, rows, columns):
        for i in range(rows):
            for j in range(columns):
                m[i, j] += 1

    assert_same(f, lambda: (np.zeros((20, 10)), *stops), expect="compiled")


def test_a_return_sees_the_element_that_was_kept_in_a_register():
    def f(m, out):
        for i in range(len(m)):
            for j in range(m.shape[1]):
                out[i] += m[i, j]
                if m[i, j] > 94:
                    return i
        return None

    assert_same(f, lambda: (np.arange(200.0).reshape(20, 10), np.zeros(20)), expect="compiled")


def test_a_handler_sees_the_element_that_was_kept_in_a_register():
    def f(m, out):
        try:
            for i in range(len(m)):
                for j in range(m.shape[1]):
                    out[i] += 8 // int(m[i, j] - 94)
        except ZeroDivisionError:
            return out.copy()

    assert_same(f, lambda: (np.arange(200.0).reshape(20, 10), np.zeros(20)), expect="compiled")


def previous_by_return(a):
    previous = -1
    for i in range(len(a)):
        if a[i] > 90:
            return previous
        previous = i
    return -2


def previous_by_break(a):
    previous = -1
    for i in range(len(a)):
        if a[i] > 90:
            break
        previous = i
    else:
        previous = -2
    return previous


@pytest.mark.parametrize("fn", [previous_by_return, previous_by_break])
def test_a_search_hands_on_what_only_its_early_end_reads(fn):
    decorated = autopar(parallel="always")(fn)
    # Some of these places are the first of a chunk.
    for place in range(200):
        a = np.zeros(200)
        a[place] = 99
        assert decorated(a) == fn(a)


@pytest.mark.parametrize("value", [0, 3])
def test_exact_mode_warns_when_an_unsigned_number_is_negated(value):
    def f(a, out):
        for i in range(len(a)):
            out[i] = -a[i]

    assert_same(f, lambda: (np.full(9, value, np.uint8), np.zeros(9)), expect="same", exact=True)


def test_exact_mode_leaves_no_write_ahead_of_an_error():
    def f(a, out):
        for i in range(len(a)):
            out[i] = i
            out[i] = 100 // int(a[i])

    assert_same(f, lambda: (np.arange(-5, 5000), np.zeros(5005)), expect="same", exact=True)


def test_a_bound_just_above_a_power_of_two_is_not_taken_for_a_slow_counter():
    def f(n):
        size, large = 1, 0
        for _ in range(n):
            large += size > 2**61
            size = min(2 * size, 2**61 + 100)
        return large

    assert_same(f, lambda: (200,), expect="compiled")


def delayed(a, out):
    last, before = a[0], a[0]
    for i in range(len(a)):
        out[i], before, last = before, last, a[i]


def peak_of_peaks(a, out):
    peak, higher = a[0], a[0]
    for i in range(len(a)):
        peak = max(peak, a[i])
        out[i] = higher = max(higher, peak)


@pytest.mark.parametrize("fn", [delayed, peak_of_peaks])
def test_a_scan_that_only_moves_floats_keeps_the_sign_of_zero(fn):
    assert_same(fn, lambda: (np.full(5000, -0.0), np.ones(5000)), rtol=0, exact=False)


@pytest.mark.parametrize("factor", [2.0, 0.5])
def test_a_running_product_survives_a_chunk_whose_own_product_is_out_of_range(factor):
    def f(a):
        product = 1.0
        for i in range(len(a)):
            product *= a[i]
            a[i] = product

    factors = np.repeat([factor, 1, 1 / factor, 1], [1000, 1000, 2000, 4000])
    assert_same(f, lambda: (factors.copy(),), rtol=0, exact=False)


@pytest.mark.parametrize("count", [0, 3])
def test_a_hoisted_branch_assigns_nothing_when_its_loop_is_empty(count):
    assert_native(normalised, lambda: (floats(), 2.5, count))
