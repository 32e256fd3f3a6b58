"""Each parallel pattern is recognised, runs on threads, and gives CPython's answer."""

import math

import numpy as np
import pytest
from compare import difference

from autopar import autopar
from tests.support.agreement import assert_same, observe

N = 20_003


def whole(dtype=np.float64, shape=N, seed=0):
    """Small whole numbers, with many ties, whose sums are the same in any grouping."""
    return np.random.default_rng(seed).integers(-50, 51, shape).astype(dtype)


def with_nan(*places):
    numbers = whole()
    numbers[list(places)] = math.nan
    return numbers


def assert_pattern(fn, make_args, pattern, **options):
    regions = assert_same(fn, make_args, rtol=0, threads=3, **options)["regions"]
    assert any(r["parallel"] and pattern in r["pattern"] for r in regions), regions


def map_with_scratch(m, row, out):
    for i in range(len(m)):
        for j in range(len(row)):
            row[j] = m[i, j] * 2
        for j in range(len(row)):
            out[i, j] = row[len(row) - 1 - j]


def test_map_with_scratch():
    assert_pattern(
        map_with_scratch, lambda: (whole(shape=(99, 21)), np.zeros(21), np.zeros((99, 21))), "map"
    )


def arithmetic_folds(a):
    total, rest, product, count = 0.0, 7.0, 1.0, 0
    for i in range(len(a)):
        total += a[i]
        rest -= a[i]
        product *= -1.0 if a[i] < 0 else 1.0
        if a[i] > 0:
            count += 1
    return total, rest, product, count


def bitwise_folds(a):
    both, either, parity = a[0], a[0], a[0]
    for i in range(len(a)):
        both &= a[i] | 6
        either |= a[i] & 77
        parity ^= a[i]
    return both, either, parity


def extremes(a):
    least, most = a[0], a[0]
    for i in range(len(a)):
        least = min(least, a[i])
        most = np.maximum(most, a[i])
    return least, most


def python_total(a):
    total = 0
    for i in range(len(a)):
        total += int(a[i]) * 2**40
    return total


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (arithmetic_folds, whole),
        (bitwise_folds, lambda: whole(np.int32)),
        (extremes, lambda: whole(np.int8)),
        (extremes, lambda: with_nan(N // 2)),
        (python_total, lambda: whole(np.int64)),
    ],
)
def test_reductions(fn, make):
    assert_pattern(fn, lambda: (make(),), "reduction", exact=fn is not arithmetic_folds)


def test_a_python_total_that_outgrows_64_bits_only_as_chunks_are_merged():
    assert_same(python_total, lambda: (np.full(N, 1000),), expect="same")


def first_least(a):
    best, at = a[0], 0
    for i in range(len(a)):
        if a[i] < best:
            best, at = a[i], i
    return best, at


def last_greatest(a):
    best, at = a[0], 0
    for i in range(len(a)):
        if a[i] >= best:
            best, at = a[i], i
    return best, at


def least_since_nan(a):
    best, at = a[0], 0
    for i in range(len(a)):
        if not a[i] >= best:
            best, at = a[i], i
    return best, at


@pytest.mark.parametrize("fn", [first_least, last_greatest, least_since_nan])
@pytest.mark.parametrize("nans", [(), (0,), (N // 3, N - 40), (N - 1,)])
def test_picks_with_ties_and_nan(fn, nans):
    assert_pattern(fn, lambda: (with_nan(*nans),), "reduction")


def running_total(a, out):
    total = a[0]
    for i in range(len(a)):
        total += a[i]
        out[i] = total


def running_maximum_in_place(a, out):
    for i in range(1, len(a)):
        out[i] = max(out[i - 1], a[i] + i // 100)


def coupled_linear(a, out):
    position, speed = a[0], a[0]
    for i in range(len(a)):
        speed += a[i]
        position += speed
        out[i] = position


def best_stretch(a, out):
    best, here = a[0], a[0]
    for i in range(1, len(a)):
        here = max(a[i], here + a[i])
        best = max(best, here)
    return best


@pytest.mark.parametrize(
    "fn", [running_total, running_maximum_in_place, coupled_linear, best_stretch]
)
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_scans(fn, dtype):
    exact = dtype is np.int64 and fn is not coupled_linear
    assert_pattern(fn, lambda: (whole(dtype), np.zeros(N, dtype)), "scan", exact=exact)


def test_filter_into_a_list():
    def f(a):
        kept = []
        for i in range(len(a)):
            if a[i] > 20:
                kept.append(i)
        return kept

    assert_pattern(f, lambda: (whole(),), "filter")


def test_filter_into_an_array():
    def f(a, out):
        count = 0
        for i in range(len(a)):
            if a[i] > 20:
                out[count] = a[i]
                count += 1
        return count

    assert_same(f, lambda: (whole(), np.zeros(N)), rtol=0)


def first_nan(a):
    for i in range(len(a)):
        if a[i] != a[i]:
            return i
    return -1


@pytest.mark.parametrize("nans", [(), (N // 2, N // 2 + 1, N - 1), (N - 1,)])
def test_search(nans):
    assert_pattern(first_nan, lambda: (with_nan(*nans),), "search")


def test_a_guard_is_decided_afresh_at_each_call():
    def f(a, count, k):
        for i in range(count):
            a[i + k] = a[i] + 1

    decorated = autopar(parallel="always")(f)
    for k in (N // 2, 1, 5, 0, N // 2 - 1):
        want, got = whole(), whole()
        f(want, N // 2, k)
        decorated(got, N // 2, k)
        assert np.array_equal(want, got), k
    assert_same(f, lambda: (whole(), N // 2, N // 2))


def test_a_parallel_loop_inside_a_serial_one():
    def f(now, following, steps):
        for _ in range(steps):
            for i in range(1, len(now) - 1):
                following[i] = now[i - 1] - now[i] + now[i + 1]
            now, following = following, now
        return now

    assert_pattern(f, lambda: (whole(), np.zeros(N), 5), "stencil")


def sum_of_squares(a, out):
    return np.sum(a * a + out)


def smoothed(a, out):
    level = 0.0
    for i in range(len(a)):
        level = 0.999 * level + a[i]
        out[i] = level


@pytest.mark.parametrize("fn", [running_total, smoothed, sum_of_squares])
def test_the_number_of_threads_changes_no_bit(fn):
    def arguments():
        return np.random.default_rng(1).normal(size=300_000), np.zeros(300_000)

    seen = []
    for threads in (1, 2, 5):
        decorated = autopar(parallel="always", threads=threads)(fn)
        seen += [observe(decorated, arguments) for _ in range(3)]
    assert not any(difference(seen[0], other, 0, "call") for other in seen)


@pytest.mark.parametrize("drift", [-3, 0, 3])
def test_a_best_run_keeps_the_place_where_it_ended(drift):
    def f(gains):
        best = here = gains[0]
        end = 0
        for i in range(1, len(gains)):
            here = max(here + gains[i], gains[i])
            if here > best:
                best, end = here, i
        return best, end

    gains = np.random.default_rng(3).integers(-50, 51, 400_000) + drift
    gains[250_000] = 1 << 60 if drift < 0 else 0
    assert_pattern(f, lambda: (gains,), "scan")
