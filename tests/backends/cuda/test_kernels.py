"""Each kind of kernel gives CPython's answer, at sizes on both sides of a warp and of a block."""

import math

import numpy as np
import pytest

from tests.support.on_gpu import assert_agrees, assert_same_on_gpu, loops_of

pytestmark = pytest.mark.usefixtures("cupy")
SIZES = (1, 33, 2500)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(1).integers(low, high, shape).astype(dtype)


def integer_rules(a, b):
    return a + b, a * b, a // b, a % b, a << b, a >> b, -a, abs(a), ~a ^ b, np.minimum(a, b)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integers_wrap_divide_and_shift_as_numpys(dtype):
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.min + 1, -7, -1, 0, 1, 3, 7, 8, 63, 64, limits.max]
    values = np.array([x for x in edges if x >= limits.min], dtype)
    assert_same_on_gpu(integer_rules, lambda: (values[:, None].copy(), values.copy()))


def wide_products(a, out):
    for i in range(len(a)):
        out[i] = (int(a[i]) * int(a[-1 - i]) - 3) % (2**61 - 1)


def test_products_that_pass_64_bits_before_a_remainder():
    assert_same_on_gpu(wide_products, lambda: (integers(-(2**63), 2**63, 99), np.zeros(99, int)))


def float_rules(a, b):
    return a * b + a, a / b, a // b, a % b, np.maximum(a, b), np.sqrt(a), np.rint(a), a < b


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_keep_their_bits(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    values = np.array([-np.inf, -5.5, -0.1, tiny, 3 * tiny, 0.3, 2.5, 1e30, np.inf, np.nan], dtype)
    assert_same_on_gpu(float_rules, lambda: (values[:, None].copy(), values.copy()), rtol=0)


def complex_rules(z, w):
    return z * w - z / w, abs(z), z.conj() == w, (z * w).sum()


def test_complex_numbers():
    assert_same_on_gpu(complex_rules, lambda: (floats(140).view(complex), floats(70) + 2j))


def extremes(xs, threshold):
    total, least, where, latest, last_large = 0.0, math.inf, -1, -1, -1
    greatest = -math.inf
    for i in range(len(xs)):
        total += xs[i]
        if xs[i] < least:
            least, where = xs[i], i
        if xs[i] >= greatest:
            greatest, latest = xs[i], i
        if xs[i] > threshold:
            last_large = i
    return total, least, where, greatest, latest, last_large


@pytest.mark.parametrize("n", SIZES)
def test_reductions_break_ties_in_the_serial_order(n):
    assert_same_on_gpu(extremes, lambda: (integers(0, 9, n, dtype=float), 7.0))


def forgetful_maximum(xs):
    best = xs[0]
    for x in xs:
        if not x <= best:
            best = x
    return best


def test_a_nan_that_wipes_out_the_past():
    xs = np.linspace(100, 0, 2500)
    xs[1400] = np.nan
    assert_same_on_gpu(forgetful_maximum, lambda: (xs.copy(),), rtol=0)


def axis_reductions(a):
    return a.sum(axis=0), (a * a).sum(axis=1), a.argmax(axis=1), (a * 2).max(axis=0)


@pytest.mark.parametrize("shape", [(3, 700), (301, 37)])
def test_axis_reductions(shape):
    assert_same_on_gpu(axis_reductions, lambda: (integers(0, 50, *shape, dtype=float),), rtol=0)


def running(xs):
    sums, peaks = np.empty_like(xs), np.empty_like(xs)
    total, peak = 5, xs[0]
    for i in range(len(xs)):
        total += xs[i]
        sums[i] = total
    for i in range(len(xs)):
        if xs[i] > peak:
            peak = xs[i]
        peaks[i] = peak
    return sums, peaks, total, peak


@pytest.mark.parametrize("n", [*SIZES, 300_000])
def test_scans(n):
    assert_same_on_gpu(running, lambda: (integers(-9, 9, n) + np.arange(n) // 50,))


def smoothed(xs, rate):
    out, level = np.empty_like(xs), 1.0
    for i in range(len(xs)):
        level = level * rate + xs[i]
        out[i] = level
    return out, level


@pytest.mark.parametrize("n", SIZES)
def test_linear_recurrences(n):
    assert_same_on_gpu(smoothed, lambda: (floats(n) + 4, 0.9))


def test_a_recurrence_that_cannot_be_joined_runs_on_the_host():
    xs = floats(500)
    xs[200] = np.inf
    report = assert_agrees(smoothed, lambda: (xs.copy(), 0.9))
    assert "could not be joined" in loops_of(report)[0]["reason"]


def split(xs, flags):
    small, large = [-1.0], []
    for i in range(len(xs)):
        if xs[i] < 0:
            small.append(float(xs[i]))
        elif xs[i] > 1:
            large.append((flags[i], xs[i], i))  # packed with no padding
    return small, large, xs[flags > 2]


@pytest.mark.parametrize("n", SIZES)
def test_filters_keep_their_order(n):
    assert_same_on_gpu(split, lambda: (floats(n), integers(0, 5, n, dtype=np.int8)), rtol=0)


def before_first_above(xs, limit):
    total, previous = 0, -1
    for i in range(len(xs)):
        if xs[i] > limit:
            return i, total, previous
        total += xs[i]
        previous = xs[i]
    return -1, total, 0


@pytest.mark.parametrize("limit", [-1, 0, 1023, 2498, 9999])
def test_searches_find_the_first_and_what_led_up_to_it(limit):
    assert_same_on_gpu(before_first_above, lambda: (np.arange(2500), limit))


def first_that_settles(steps):
    for i in range(len(steps)):
        x = 10
        while x != 0:
            x -= steps[i]
            x %= 1000
        if steps[i] == 5:
            return i
    return -1


def test_a_search_does_not_wait_for_endless_iterations_past_its_hit():
    steps = np.array([1, 2, 5, 0, 0, 0])
    assert_same_on_gpu(first_that_settles, lambda: (steps.copy(),))


def binned(keys, weights, bins):
    counts, sums = np.zeros(bins, np.uint8), np.zeros(bins, weights.dtype)
    tops, seen = np.zeros(bins, np.int16), np.zeros(bins, bool)
    for i in range(len(keys)):
        counts[keys[i]] += 1
        sums[keys[i]] += weights[i]
        tops[keys[i]] = max(tops[keys[i]], keys[i - 1])
        seen[keys[i]] = True
    return counts, sums, tops, seen


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("bins", [7, 30_000], ids=["in shared memory", "in global memory"])
@pytest.mark.parametrize("weight", [0.25, 1e-44], ids=["ordinary", "subnormal"])
def test_histograms(bins, weight):
    def make_args():
        return integers(-7, 7, 2500, dtype=np.int16), np.full(2500, weight, np.float32), bins

    assert_same_on_gpu(binned, make_args, rtol=0)


def sparse_rows(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total
    return y


def sparse_arguments():
    starts = np.concatenate([[0], np.cumsum(integers(0, 70, 90))])
    return starts, integers(-50, 50, starts[-1]), floats(starts[-1]), floats(50)


def test_sparse_rows():
    assert_same_on_gpu(sparse_rows, sparse_arguments)


def row_by_row(a, steps):
    out = np.empty(len(a))
    for i in range(len(a)):
        current = a[i] * 2
        for _ in range(steps):
            following = np.zeros(len(current))
            following[1:] = current[:-1] + current[1:]
            following[0] = current.max()
            current = following
        out[i] = current.sum()
    return out


def test_buffers_that_an_iteration_makes_and_swaps():
    assert_same_on_gpu(row_by_row, lambda: (floats(21, 45), 3))


def through_scratch(a, scratch):
    out = np.empty_like(a)
    for i in range(len(a)):
        for j in range(len(scratch)):
            scratch[j] = a[i, j] ** 2
        for j in range(len(scratch)):
            out[i, j] = scratch[len(scratch) - 1 - j]
    return out


def test_a_scratch_array_ends_as_the_last_iteration_leaves_it():
    assert_same_on_gpu(through_scratch, lambda: (floats(19, 40), np.zeros(40)))


def darts(n, rng):
    hits = 0
    for _ in range(n):
        hits += rng.random() ** 2 + rng.random() ** 2 < 1
    return hits, rng.random((n, 3)) * 2, rng.random()


@pytest.mark.parametrize("engine", [np.random.PCG64, np.random.PCG64DXSM])
def test_draws_jump_ahead_to_numpys_numbers(engine):
    report = assert_same_on_gpu(darts, lambda: (9000, np.random.Generator(engine(5))), rtol=0)
    assert all("jump-ahead draws" in region["pattern"] for region in report["regions"])


def looked_up(table, places, divisors):
    out = np.empty(places.shape)
    for i in range(places.shape[0]):
        for j in range(places.shape[1]):
            out[i, j] = table[places[i, j]] + 10 // int(divisors[i, j])
    return out


def summed_by_row(table, places, divisors):
    out = np.empty(len(places))
    for i in range(places.shape[0]):
        total = 0.0
        for j in range(places.shape[1]):
            total += table[places[i, j]] + 10 // int(divisors[i, j])
        out[i] = total
    return out


@pytest.mark.parametrize("fn", [looked_up, summed_by_row])
@pytest.mark.parametrize("zero_at", [(11, 38), (11, 40)], ids=["zero first", "index first"])
def test_the_first_error_in_the_serial_order_is_raised(fn, zero_at):
    def make_args():
        places, divisors = integers(-5, 5, 30, 70), np.ones((30, 70), int)
        places[11, 39:], places[12:] = np.arange(100, 131), 999
        divisors[zero_at] = 0
        return floats(5), places, divisors

    assert_same_on_gpu(fn, make_args)


def walks_off(grid, places, steps):
    for step in range(steps):
        for i in range(len(places)):
            places[i] += int(grid[places[i]])
        grid[0] = step % 2 + 1


def test_a_failure_stops_the_launches_after_it():
    report = assert_agrees(walks_off, lambda: (np.ones(900), np.arange(600), 700))
    assert any(loop["target"] == "cuda" for loop in loops_of(report))


def handled(values, places, log):
    try:
        for i in range(len(places)):
            values[i] += values[i] + 1 // int(places[i])
        log[0] += 1
    except ZeroDivisionError:
        return i, values.sum()
    return -1, 0.0


def test_a_handler_sees_cpythons_state():
    assert_agrees(handled, lambda: (floats(600), np.arange(600) - 400, np.zeros(1)))


def sum_of_powers(xs, exponent):
    total = 0
    for x in xs:
        total += x**exponent
    return total


@pytest.mark.parametrize("exponent", [2, 6, 7])
def test_python_ints_never_wrap(exponent):
    assert_agrees(sum_of_powers, lambda: (list(range(1400)), exponent))


def exactly(a):
    return (a * a).sum(axis=1), np.array([math.exp(x) for x in a[0]])


def test_exact_keeps_the_bits_and_leaves_libm_to_the_host():
    report = assert_agrees(exactly, lambda: (floats(40, 50),), exact=True)
    assert any(loop["target"] == "cuda" for loop in loops_of(report))
    assert any("very bits" in loop["reason"] for loop in loops_of(report))


def shifted(target, source):
    for i in range(len(target)):
        target[i] = source[i] * 2 + 1


@pytest.mark.parametrize(
    "cut",
    [
        lambda a: (a[:300], a[300:]),
        lambda a: (a[::2], a[1::2]),
        lambda a: (a[::-3], a[:200]),
        lambda a: (a[1:], a[:-1]),
        lambda a: (a, a),
        lambda a: (a.view(np.uint8)[1:801].view(float), a[200:300]),
    ],
    ids=["halves", "interleaved", "reversed", "shifted", "same", "misaligned"],
)
def test_views_of_one_array(cut):
    assert_agrees(shifted, lambda: cut(np.arange(600.0)), rtol=0)


def relaxed(neighbours, weights, x, sweeps):
    largest = 0.0
    for _ in range(sweeps):
        for i in range(len(x)):
            total = 0.0
            for k in range(neighbours.shape[1]):
                total += x[neighbours[i, k]] * 0.25
            value = total + 1 / float(weights[i])
            largest = max(largest, abs(value - x[i]))
            x[i] = value
    return largest


@pytest.mark.parametrize("fault", [None, "index", "zero"])
def test_levels_keep_each_elements_accesses_in_order(fault):
    def make_args():
        neighbours, weights = integers(-200, 200, 200, 2), floats(200) ** 2 + 1
        if fault:
            weights[90] = 0
            neighbours[60 if fault == "index" else 120, 1] = 777
        return neighbours, weights, floats(200), 2

    report = assert_agrees(relaxed, make_args)
    on_gpu = [loop["pattern"] for loop in loops_of(report) if loop["target"] == "cuda"]
    assert fault or "scatter + colors" in on_gpu
