"""Sparse linear algebra in compressed rows."""

from functools import cache

import numpy as np
from numba import prange
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from benchmarks.harness.kernel import Kernel
from benchmarks.harness.numba_peer import parallel, serial
from benchmarks.irregular_kernels.inputs import FULL, SMALL, as_matrix, dominant, undirected


def csr_product(indptr, indices, data, x):
    y = np.empty(len(x))
    for row in range(len(x)):
        total = 0.0
        for k in range(indptr[row], indptr[row + 1]):
            total += data[k] * x[indices[k]]
        y[row] = total
    return y


@parallel
def csr_product_by_hand(indptr, indices, data, x):
    y = np.empty(len(x))
    for row in prange(len(x)):
        total = 0.0
        for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total += data[k] * x[np.uint32(indices[k])]
        y[row] = total
    return y


def csr_product_in_scipy(indptr, indices, data, x):
    return as_matrix(indptr, indices, data) @ x


def triangular_solve(indptr, indices, data, b):
    """Each row ends with its diagonal."""
    x = np.empty(len(b))
    for row in range(len(b)):
        last = indptr[row + 1] - 1
        rest = b[row]
        for k in range(indptr[row], last):
            rest -= data[k] * x[indices[k]]
        x[row] = rest / data[last]
    return x


def triangular_solve_in_scipy(indptr, indices, data, b):
    return spsolve_triangular(as_matrix(indptr, indices, data), b)


def gauss_seidel(indptr, indices, data, b, sweeps):
    x = np.zeros(len(b))
    for _ in range(sweeps):
        for i in range(len(b)):
            rest, diagonal = b[i], 1.0
            for k in range(indptr[i], indptr[i + 1]):
                if indices[k] == i:
                    diagonal = data[k]
                else:
                    rest -= data[k] * x[indices[k]]
            x[i] = rest / diagonal
    return x


def _with_vector(matrix):
    return *dominant(matrix), np.random.default_rng(5).random(matrix.shape[0])


@cache
def system(edges):
    return _with_vector(undirected(edges))


@cache
def lower_system(edges):
    return _with_vector(sparse.tril(undirected(2 * edges), format="csr"))


KERNELS = [
    Kernel(csr_product, csr_product_by_hand, system, FULL, SMALL),
    Kernel(triangular_solve, serial(triangular_solve), lower_system, FULL, SMALL),
    Kernel(gauss_seidel, serial(gauss_seidel), lambda edges: (*system(edges), 8), FULL, SMALL),
]
IN_SCIPY = {csr_product: csr_product_in_scipy, triangular_solve: triangular_solve_in_scipy}
