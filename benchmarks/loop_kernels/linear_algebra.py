"""Dense and sparse linear algebra."""

import numpy as np
from numba import prange

from benchmarks.harness.kernel import Kernel
from benchmarks.harness.numba_peer import parallel, parallel_sums


def axpy(a, x, y):
    for i in range(len(x)):
        y[i] += a * x[i]


@parallel
def axpy_by_hand(a, x, y):
    for i in prange(len(x)):
        y[i] += a * x[i]


def dot(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@parallel_sums
def dot_by_hand(x, y):
    total = 0.0
    for i in prange(len(x)):
        total += x[i] * y[i]
    return total


def two_vectors(n):
    rng = np.random.default_rng(0)
    return rng.random(n), rng.random(n)


def matmul(a, b):
    rows, inner = a.shape
    columns = b.shape[1]
    c = np.zeros((rows, columns))
    for i in range(rows):
        for j in range(columns):
            for k in range(inner):
                c[i, j] += a[i, k] * b[k, j]
    return c


@parallel
def matmul_by_hand(a, b):
    rows, inner = a.shape
    columns = b.shape[1]
    c = np.zeros((rows, columns))
    for i in prange(rows):
        for k in range(inner):
            factor = a[i, k]
            for j in range(columns):
                c[i, j] += factor * b[k, j]
    return c


def two_matrices(n):
    rng = np.random.default_rng(1)
    return rng.random((n, n)), rng.random((n, n))


def lu(a):
    """Doolittle's factorisation in place, without pivoting."""
    n = len(a)
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]


@parallel
def lu_by_hand(a):
    n = len(a)
    for k in range(n):
        pivot, pivot_row = a[k, k], a[k, k + 1 :]
        for i in prange(k + 1, n):
            factor = a[i, k] / pivot
            a[i, k] = factor
            row = a[i, k + 1 :]
            for j in range(len(row)):
                row[j] -= factor * pivot_row[j]


def dominant_matrix(n):
    return (np.random.default_rng(2).random((n, n)) + n * np.eye(n),)


def csr_matvec(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        for k in range(starts[row], starts[row + 1]):
            y[row] += values[k] * x[columns[k]]
    return y


@parallel
def csr_matvec_by_hand(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in prange(len(y)):
        total = 0.0
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += values[k] * x[np.uint32(columns[k])]
        y[row] = total
    return y


def banded_sparse_matrix(n):
    """From 4 to 28 entries a row, scattered near the diagonal as a mesh's are."""
    rng = np.random.default_rng(3)
    lengths = rng.integers(4, 29, n)
    starts = np.concatenate([[0], lengths.cumsum()])
    columns = (np.repeat(np.arange(n), lengths) + rng.integers(-2000, 2000, starts[-1])) % n
    return starts, columns.astype(np.int32), rng.random(starts[-1]), rng.random(n)


KERNELS = [
    Kernel(axpy, axpy_by_hand, lambda n: (2.5, *two_vectors(n)), 12_000_000, 500_000),
    Kernel(dot, dot_by_hand, two_vectors, 12_000_000, 600_000),
    Kernel(matmul, matmul_by_hand, two_matrices, 640, 70, lambda n: n**3, compute_bound=True),
    Kernel(lu, lu_by_hand, dominant_matrix, 650, 100, lambda n: n**3),
    Kernel(csr_matvec, csr_matvec_by_hand, banded_sparse_matrix, 600_000, 20_000),
]
