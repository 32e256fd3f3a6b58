"""By default, arithmetic that has more than one formula is compiled with CPython's and NumPy's."""

import cmath
import itertools
import math

import numpy as np
import pytest

from tests.support.agreement import assert_native, assert_same

EDGES = (0.0, -0.0, 1.5, -2.0, 1e-200, 3e150)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def complexes(n=300, dtype=complex, seed=0):
    edges = [complex(*parts) for parts in itertools.product(EDGES[:4], repeat=2)]
    numbers = np.concatenate([floats(n, seed=seed) + 1j * floats(n, seed=seed + 9), edges])
    return np.random.default_rng(seed).permutation(numbers).astype(dtype)


def on_scalars(xs, ys):
    out = []
    for x in xs:
        for y in ys:
            powers = x**0 + x**1 * y**2 - x**3 + y**7
            out.append((x * y, x / y if y else x, 2.5 * x, x * 3 - 1, x**2, powers, abs(x - y)))
    return out


@pytest.mark.parametrize("kind", [complex, np.complex128, np.complex64])
def test_complex_scalars(kind):
    def make():
        pair = complexes(30, kind), complexes(30, kind, 1)
        return tuple(z.tolist() for z in pair) if kind is complex else pair

    assert_native(on_scalars, make)


def on_arrays(x, y, real):
    x *= y
    quotients = x / (y + 7)
    return x * y, (x + 1) * y[:1], x**2, abs(x - y), np.abs(y), quotients, real * (x + y), x * 2j


@pytest.mark.parametrize("n", [5, 40_000])
@pytest.mark.parametrize("kind", [np.complex128, np.complex64])
def test_complex_arrays(kind, n):
    def make():
        x = complexes(n, kind)
        return x, complexes(n, kind, 1), x.imag.copy()

    report = assert_same(on_arrays, make)
    assert [region["reason"] for region in report["regions"] if region["target"] != "cpu"] == []


def reused(x, y):
    return x * (y + 1)


def backward(x, y):
    narrow = x.astype(np.complex64)
    return abs(x[::-1]) + 1, narrow[::-1] * narrow, np.square(x[0]) + x


def interleaved(x, y):
    x[::2] *= x[1::2]


def one_by_one(x, y):
    for i in range(300):
        x[i : i + 1] *= y[i : i + 1]


def one_selected(x, y):
    for i in range(50):
        x[y.real == y[i].real] *= 0.3 + 0.7j


def one_gathered(x, y):
    for i in range(50):
        x[np.arange(i, i + 1)] *= 0.3 + 0.7j


def not_the_operator(x, y):
    return np.power(x, 2) + x**2.0


@pytest.mark.parametrize(
    "fn", [reused, backward, interleaved, one_by_one, one_selected, one_gathered, not_the_operator]
)
def test_complex_arrays_that_numpy_rounds_in_another_way(fn):
    assert_same(fn, lambda: (complexes(20_000), complexes(20_000, seed=1)), expect="same")


def test_moduli_that_are_not_finite():
    def moduli(z):
        return np.abs(z) + 0.0

    parts = (0.0, 1.0, math.inf, -math.inf, math.nan)
    assert_same(moduli, lambda: (np.array([complex(x, y) for x in parts for y in parts]),))


def polar(zs, array):
    out = []
    for z in zs:
        out.append((cmath.exp(z), cmath.rect(z.real, z.imag), cmath.phase(z)))
    return out, np.exp(array)


def test_cmath():
    assert_native(polar, lambda: (complexes().tolist(), complexes()))


def inside(zs):
    flags = []
    for z in zs:
        flags.append((abs(z) < 3.0, abs(z * 1j) <= 3.0))
    return flags


def test_a_modulus_is_compared_exactly_next_to_the_circle():
    near = [cmath.rect(3 + k % 5 * 2e-16, k) for k in range(2000)]
    far = [0j, 1e200 + 1e200j, 1e-200j, complex(math.nan, 1), complex(math.inf, math.nan)]
    assert_native(inside, lambda: (near + far,))


def distances(points):
    out = []
    for p in points:
        x, y, z = p[0], p[1], p[2]
        sizes = math.hypot(x), math.hypot(x, y), math.hypot(x, y, z)
        out.append((sizes, math.dist((x, y), (z, 1)), math.dist(p, points[0])))
    return out


def test_hypot_and_dist():
    spread = floats(3000, 3) * 10.0 ** np.random.default_rng(1).integers(-3, 3, (3000, 3))
    edges = list(itertools.product([*EDGES, 1.7e308, 3e-308, math.inf, math.nan], repeat=3))
    assert_native(distances, lambda: ([*spread.tolist(), *map(list, edges)],))
    assert_same(distances, lambda: ([[0.0, 0.0, 0.0], [5e-324, 1e-310, 3e-320]],), expect="same")


def squares(a):
    out = np.empty(len(a))
    for i in range(len(a)):
        out[i] = a[i] ** 2
    return out


def test_a_square_is_that_of_pow():
    a = floats(300_000) * 2.0 ** np.random.default_rng(1).integers(-70, 70, 300_000)
    assert_native(squares, lambda: (np.concatenate([a, EDGES, [math.inf, math.nan]]),))


def mixed(a, b):
    out = np.empty_like(a)
    for i in range(len(a)):
        if a[i] * b[i] > a[i] + b[i]:
            out[i] = a[i] - b[i]
        else:
            out[i] = 1
    return out


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "u8", "i8"])
def test_vector_lanes_notice_that_a_scalar_wraps(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    for pair in (most // 2, 2), (most // 2 + 1, 2), (most, 1), (2, 3), (least, 1):

        def make(pair=pair):
            a, b = np.full(5000, 5, dtype), np.full(5000, 3, dtype)
            a[3001], b[3001] = pair
            return a, b

        assert_same(mixed, make)


def window_sums(a):
    out = np.zeros(len(a))
    for i in range(len(a) - 3):
        out[i] = (a[i] + a[i + 1]) + (a[i + 2] + a[i + 3])
    return out


@pytest.mark.parametrize("peak", [251, 252, 253])
def test_a_chain_of_bytes_wraps_as_in_numpy(peak):
    assert_same(window_sums, lambda: (np.where(np.arange(5000) == 3001, peak, 1).astype("u1"),))


def statistics(a, weights, holes):
    return (
        (a.sum(), a.sum(0), a.sum(1), a.mean(), a.mean(0), a.mean(1), a.var(), a.std(0), a.var(1)),
        (a.cumsum(0), a.cumsum(1), (a / 40 + 1).prod(0), (a / 40 + 1).prod(1)),
        (np.linalg.norm(a, axis=0), np.linalg.norm(a, axis=1), np.linalg.norm(a, 1, 1)),
        (np.linalg.norm(a, 1), np.average(a, 1, weights), np.radians(a), np.hypot(a, weights)),
        (np.nansum(holes), np.nanmean(holes), np.nansum(holes, 0), np.nanmean(holes, 1)),
    )


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F"), ("i8", "C")])
def test_sums_and_their_relatives(dtype, order):
    def make():
        a = (floats(140, 170) * 9).astype(dtype, order=order)
        holes = np.where(a > 9, np.nan, a / 7)
        return a, (abs(floats(170)) * 5 + 1).astype(dtype), holes

    assert_native(statistics, make)


def test_a_mean_of_integers_that_floats_cannot_hold():
    def mean(a):
        return (a + 1).mean()

    assert_same(mean, lambda: (np.arange(20_000) ** 4 + 12345,), expect="same")


def extremes(x, y):
    return np.maximum(x, y), np.minimum(x, y), np.where(x < y, x, y), np.sign(x), x**2


def others(x, y):
    clipped = np.clip(x, 0.0, 1.0), np.clip(x, -0.0, 0.0), np.clip(x, y, 2.0), np.clip(x, -2.0, y)
    return np.fmax(x, y), np.fmin(x, y), clipped, np.maximum.accumulate(x), np.power(abs(x), 0.5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_extremes_of_zeros_and_nans(dtype):
    pairs = np.array(list(itertools.product([-0.0, 0.0, -1.0, 1.0, math.nan], repeat=2)), dtype)
    assert_native(extremes, lambda: tuple(pairs.T.copy()))
    assert_same(others, lambda: tuple(pairs.T.copy()), expect="same")
    assert_same(others, lambda: (pairs[:, 0].copy(), np.ones(len(pairs), dtype)), expect="compiled")


def test_two_extremes_share_a_pass_beside_a_minus_zero_that_does_not_win():
    def spread(a):
        return a.max() - a.min()

    report = assert_native(spread, lambda: (np.append(floats(5000), -0.0),), expect="parallel")
    assert len(report["regions"][0]["loops"]) == 1


def total(a):
    s = a[0]
    for i in range(1, len(a)):
        s += a[i]
    return s


def row_totals(a):
    out = np.empty(len(a), a.dtype)
    for i in range(len(a)):
        s = a[i, 0]
        for j in range(1, a.shape[1]):
            if j % 7:
                s -= a[i, j]
        out[i] = s
    return out


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_a_sum_of_numpy_integers_is_a_reduction(dtype):
    report = assert_native(total, lambda: (np.arange(50_000).astype(dtype),), expect="parallel")
    assert [loop["pattern"] for loop in report["regions"][0]["loops"]] == ["reduction"]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dtype", ["i2", "i4", "i8"])
def test_a_total_that_wraps_only_for_a_while_warns(dtype, sign):
    def make():
        a, large = np.zeros(50_000, dtype), sign * (np.iinfo(dtype).max // 3 * 2)
        a[[1, 30_001, 30_002]] = large, large, -large
        return (a,)

    assert_same(total, make, expect="same", threads=3)
    assert_same(row_totals, lambda: (make()[0].reshape(1, -1),), expect="same")


def copied_and_summed(a, out):
    s = a[0]
    for i in range(len(a)):
        out[i] = a[i]
        s += a[i]
    return s


def negated_and_summed(a, out):
    s = a[0]
    for i in range(len(a)):
        s += a[i]
        a[i] = ~a[i]
    return s


def summed_by_key(a, out):
    for i in range(len(a)):
        out[a[i] & 1] += a[i]


@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize("fn", [copied_and_summed, negated_and_summed, summed_by_key])
def test_only_the_running_total_decides_whether_a_sum_warns(fn, wraps):
    def make():
        a = np.zeros(50_000, np.int16)
        a[[1, 30_001, 30_002, 30_003]] = 20_000 if wraps else -20_000, 20_000, 20_000, -20_000
        return a, np.zeros_like(a)

    assert_same(fn, make, expect="compiled", threads=3)


def counted(keys, start):
    counts = np.zeros(3, np.int64)
    if start:
        counts[0] = start
    for key in keys:
        counts[key] += 1
    return counts


def test_a_count_that_does_not_start_at_zero_may_wrap():
    assert_same(counted, lambda: (np.arange(5000) % 3, 2**63 - 9), expect="same")


def test_complex_arrays_warn_as_in_numpy():
    def overflowing(z):
        return abs(z) + 1, z * z + 1, z / (z - z) + 1

    assert_same(overflowing, lambda: (np.full(50, 1.7e308 + 1.7e308j),), expect="same")


def test_a_cast_warns_of_the_elements_that_are_never_read():
    def head(a, b):
        return a.astype("f4")[:10] % b

    assert_same(head, lambda: (np.arange(16.0), np.arange(1.0, 11)), expect="compiled")
    assert_same(head, lambda: (np.r_[np.ones(15), 1e300], np.arange(1.0, 11)), expect="same")


def test_a_sum_of_python_ints_may_outgrow_64_bits():
    assert_native(total, lambda: ([2**40, -(2**41)] * 50_000,), expect="parallel")
    assert_same(total, lambda: ([2**62] * 50_000,), expect="same")
