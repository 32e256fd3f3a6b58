"""Seeded inputs in compressed rows. They are shared, as the harness hands out only copies."""

from functools import cache

import numpy as np
from scipy import sparse

MEAN_DEGREE = 20
FULL, SMALL = 10_500_000, 60_000  # some arcs coincide, which leaves over ten million


def power_law(rng, n, count):
    """Vertices, of which a few come very often. The hubs are scattered among the numbers."""
    return rng.permutation(n).astype(np.int32)[(n * rng.random(count) ** 2.5).astype(np.int64)]


def pattern(n, rows, columns):
    matrix = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(n, n))
    matrix.sum_duplicates()
    return matrix


def rows_of(matrix):
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)


def as_matrix(indptr, indices, data=None):
    n = len(indptr) - 1
    data = np.ones(len(indices)) if data is None else data
    return sparse.csr_array((data, indices, indptr.astype(np.int32)), shape=(n, n))


@cache
def undirected(edges, mean_degree=MEAN_DEGREE, skew=2.5):
    """A ring runs through it, so that no vertex is alone."""
    rng, n = np.random.default_rng(0), edges // mean_degree
    ends = rng.permutation(n)[(n * rng.random((2, edges // 2 - n)) ** skew).astype(np.int64)]
    ring = rng.permutation(n)
    u, v = np.c_[ends[:, ends[0] != ends[1]], [ring, np.roll(ring, 1)]]
    return pattern(n, np.r_[u, v], np.r_[v, u])


def dominant(matrix):
    """Rows, columns and values of a diagonally dominant matrix, with the pattern off it."""
    off = matrix.astype(float)
    off.data = -np.random.default_rng(1).random(off.nnz)
    full = (off + sparse.diags_array(1 - off.sum(axis=1))).tocsr()
    full.sort_indices()
    return *rows_of(full), full.data
