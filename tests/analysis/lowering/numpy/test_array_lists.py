"""Lists and generators of arrays, where they go straight into a function or into names."""

import numpy as np
import pytest

from tests.analysis.lowering.numpy.test_functions import assert_whole, matrix
from tests.support.agreement import assert_native, assert_same


def displays(a):
    return (
        np.select([a < -3, a > 3], [-1, a]),
        np.concatenate([a, a * 2], axis=1),
        np.array([a[0], -a[1]]),
        np.array([[1, 2.5], [a[0, 0], 4]]),
    )


def comprehensions(a):
    means = np.array([a[a[:, k] > -5].mean(axis=0) for k in range(a.shape[1])])
    return means, np.stack([row * 2 for row in a]), np.array([row.sum() for row in a])


def generators(a):
    first, second = (a[:, k] * 2 for k in range(2))
    return first + second, a[tuple(n // 2 for n in a.shape)]


@pytest.mark.parametrize("fn", [displays, comprehensions, generators])
def test_in_one_region(fn):
    assert_whole(fn, lambda: (matrix("f4", "fortran"),))


def ragged(a):
    return np.array([a[0, :k] * 2 for k in range(3)])


def no_rows(a):
    return np.array([row * 2 for row in a if row[0] > 99])


def changing(a):
    def bumped():
        a[0] += 1
        return a[0]

    return np.array([bumped() for _ in range(3)])


@pytest.mark.parametrize("fn", [ragged, no_rows, changing])
def test_left_to_numpy(fn):
    assert_same(fn, lambda: (matrix(),), expect="same")


def resampled(values, starts):
    total = 0.0
    for width in range(1, 4):
        total += np.concatenate([values[s : s + width] for s in starts])[-1]
        total += np.hstack([values[:3] * s for s in starts])[-4]
    return total


def test_a_comprehension_of_vectors_is_joined():
    assert_native(resampled, lambda: (np.arange(9.0) ** 2, np.array([4, 8, 0, 20])))
