"""Functions that NumPy makes of others, and complex sums and products."""

import copy

import numpy as np

from tests.support.agreement import assert_native, assert_same


def data(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def composed(x, matrix, place):
    for _ in range(2):
        first, second = np.split(x, 2)
        first += np.finfo(float).eps
        found = (
            np.sinc(second) + np.sinc(0) + np.sinc(x[1]),
            np.linalg.matrix_power(matrix, 3) + np.linalg.matrix_power(matrix.T, 6),
            np.insert(x, place, 2),
            np.dstack([matrix, copy.deepcopy(matrix.T)]),
            *np.triu_indices(len(matrix), 1),
            *np.tril_indices(3, m=5),
            np.diff(x, prepend=0, append=x[:2]),
            sum(matrix) + np.zeros([2, len(matrix)]) + x.reshape([2, 5]),
            copy.copy(matrix.T),
        )
    return found


def test_composites():
    assert_native(composed, lambda: (np.r_[data(9), 0], data(5, 5), -3))


def correlated(old, new, mean, cov):
    for _ in range(2):
        one, many = old.multivariate_normal(mean, cov), new.multivariate_normal([0, 1, 2], cov, 4)
    return one, many


def test_multivariate_normal():
    def make(cov):
        return np.random.RandomState(0), np.random.default_rng(0), data(3), cov

    assert_native(correlated, lambda: make(data(3, 7) @ data(3, 7).T))
    assert_same(correlated, lambda: make(data(3, 3)), expect="same")


def waves(z, phase, c):
    for _ in range(2):
        z = np.fft.ifft2(np.exp(-1j * phase) * np.fft.fft2(z))
        z = z * np.exp(1j * phase) + (z + 1) * z + c * (z - 2) + z[0, 1] * -z + z[0] * (z + 3)
        z *= np.exp(0.5j * phase)
        sums = (
            z.sum(),
            z.mean(axis=0),
            (z * 2).sum(axis=1),
            z[z.real > 0].mean(),
            np.nanmean(z[0, :3]),
        )
    return z, sums


def test_complex_products_of_large_temporaries_and_complex_sums():
    assert_native(
        waves, lambda: (data(128, 130) + 1j * data(128, 130, seed=1), data(128, 130), 0.3 - 0.7j)
    )


def in_two_orders(a, b):
    for _ in range(2):
        held = b + 1
        found = a * (b + 1), (b + 1) - a, a - (b + 1), (a + 1) * (b + 1), a * held, -b > a
    return found


def doubled(b):
    return b * 2


def through_a_call(a, b):
    for _ in range(2):
        found = a + doubled(b)
    return found


def test_a_result_has_the_order_of_the_large_temporary_that_numpy_reuses():
    def make():
        return data(128, 256), data(256, 128).T

    assert_native(in_two_orders, make)
    assert_same(through_a_call, make, expect="same")


def moved(state, amount):
    state[0] += amount
    return [state, amount / 2]


def with_a_mixed_list(state, x):
    amount = 1.0
    for k in range(3):
        [same, amount] = moved(state, amount)
        same[1] += x[x > 2.5].sum() + x[x < k].mean()
    return amount


def test_a_list_of_an_array_and_a_number_and_masks_that_select_little_or_much():
    assert_native(with_a_mixed_list, lambda: (data(2), data(9001)))


def gate(v, opened, shift):
    rising = 0.1 * (v + shift) / (1 - np.exp(-(v + shift) / 10))
    return rising * (1 - opened) - 4 * np.exp(-(v + 65) / 18) * opened


def slopes(y, t):
    v, m, h, n = y
    current = 120 * m**3 * h * (v - 50) + 36 * n**4 * (v + 77)
    return 10 * (t > 1) - current, gate(v, m, 40), gate(v, h, 35), gate(v, n, 55)


def test_a_long_formula_needs_no_loop():
    assert_native(slopes, lambda: (data(4), 2.0))
