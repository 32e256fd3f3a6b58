"""`np.linalg` and `np.fft` run their own loops from inside kernels."""

import numpy as np
import pytest

from tests.analysis.lowering.numpy.test_products import data
from tests.support.agreement import assert_native, assert_same


def factorisations(a, v):
    spd = a @ a.conj().T + np.eye(len(a), dtype=a.dtype)
    return (
        (np.linalg.solve(spd, v), np.linalg.solve(spd[::-1], a), np.linalg.inv(spd.T)),
        (np.linalg.det(spd), np.linalg.slogdet(spd), np.linalg.cholesky(spd, upper=True)),
        (np.linalg.eigh(spd), np.linalg.eigvalsh(spd, "U"), np.linalg.eigh(spd).eigenvalues),
        (np.linalg.lstsq(a, v), np.linalg.lstsq(a.T, a.T, rcond=0.5), np.linalg.svd(a)),
    )


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_factorisations(dtype):
    assert_native(factorisations, lambda: (data(7, 4, dtype=dtype), data(7, dtype=dtype)))


def norms(a):
    norm = np.linalg.norm
    return (
        (norm(a, 2), norm(a, "nuc"), norm(a, keepdims=True), norm(a[0], 3), norm(a[1], 0)),
        (norm(a, 1.5, axis=1), norm(a, -np.inf, axis=0), norm(a, 0.5, axis=0)),
    )


def test_norms():
    assert_native(norms, lambda: (data(7, 20),))


def on_stacks(s, v):
    return np.linalg.inv(s), np.linalg.det(s), np.linalg.solve(s, v), np.linalg.eigh(s[0])[1]


def test_stacks_run_in_parallel():
    assert_native(on_stacks, lambda: (data(2, 75, 3, 3), data(3, dtype=int)), expect="parallel")


def fit_each(design, readings, weights):
    fits = np.zeros((len(readings), 3))
    for s in range(len(readings)):
        weighted = design.T * weights[s]
        fits[s] = np.linalg.solve(weighted @ design, weighted @ readings[s])
    return fits


@pytest.mark.parametrize("weight", [1, 0], ids=["regular", "singular"])
def test_a_solve_in_a_parallel_loop(weight):
    def make():
        return data(10, 3), data(99, 10), np.where(np.arange(99) == 60, weight, 2.0)

    assert_same(fit_each, make, expect="parallel" if weight else "same")


def count_definite(matrices):
    count = 0
    for matrix in matrices:
        try:
            np.linalg.cholesky(matrix)
            count += 1
        except np.linalg.LinAlgError:
            pass
    return count


def test_a_failure_is_caught_in_the_kernel():
    assert_native(count_definite, lambda: (data(60, 2, 2) + 2 * np.eye(2),))


def transforms(x, n):
    fft = np.fft
    return (
        (fft.fft(x[0]), fft.ifft(x[1], n), fft.rfft(x[2], n, norm="ortho"), fft.irfft(x[3])),
        (fft.fft2(x), fft.irfftn(fft.rfftn(x.T), x.shape, (0, 1)), fft.ifft(x, norm="forward")),
        (fft.fftshift(x), fft.ifftshift(x, 1), fft.fftfreq(n, 0.1), fft.rfftfreq(n)),
    )


@pytest.mark.parametrize(("dtype", "n"), [(np.float64, 16), (np.float32, 25)])
def test_transforms(dtype, n):
    assert_native(transforms, lambda: (data(37, 21, dtype=dtype), n), expect="parallel")


def spectra(x, lengths):
    return [np.abs(np.fft.rfft(x, n)).sum() for n in lengths]


def test_lengths_that_vary():
    assert_native(spectra, lambda: (data(20), np.arange(1, 30)))
    assert_same(spectra, lambda: (data(20), np.arange(3, -1, -1)), expect="same")
