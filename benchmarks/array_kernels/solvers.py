"""Factorisations and recurrences: each step needs the one before."""

import numpy as np

from benchmarks.harness.kernel import ArrayKernel


def cholesky(A):
    """The factor replaces the lower triangle, row by row."""
    for i in range(A.shape[0]):
        for j in range(i):
            A[i, j] = (A[i, j] - np.dot(A[i, :j], A[j, :j])) / A[j, j]
        A[i, i] = np.sqrt(A[i, i] - np.dot(A[i, :i], A[i, :i]))


def make_cholesky(rng, n):
    A = rng.random((n, n))
    return (A + A.T + 2 * n * np.eye(n),)


def lu(A):
    """Gaussian elimination in place, without pivoting."""
    for k in range(A.shape[0] - 1):
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])


def dominant_matrix(rng, n):
    A = rng.random((n, n))
    A[np.diag_indices(n)] += n
    return A


def make_lu(rng, n):
    return (dominant_matrix(rng, n),)


def trisolv(L, b):
    """Forward substitution, which reads only the lower triangle."""
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - L[i, :i] @ x[:i]) / L[i, i]
    return x


def make_trisolv(rng, n):
    return dominant_matrix(rng, n), rng.random(n)


def durbin(r):
    """Solves the Yule-Walker equations for the autocorrelations r."""
    y = np.zeros_like(r)
    y[0] = alpha = -r[0]
    beta = 1.0
    for k in range(1, len(r)):
        beta *= 1 - alpha**2
        alpha = -(r[k] + np.dot(r[:k][::-1], y[:k])) / beta
        y[:k] += alpha * y[:k][::-1]
        y[k] = alpha
    return y


def make_durbin(rng, n):
    # A convex, slowly falling sequence: positive definite, and clear of denormals.
    return (0.5 / np.arange(2.0, n + 2),)


def gram_schmidt(A):
    """QR by the modified Gram-Schmidt process."""
    n = A.shape[1]
    Q = A.copy()
    R = np.zeros((n, n))
    for k in range(n):
        R[k, k] = np.linalg.norm(Q[:, k])
        Q[:, k] /= R[k, k]
        for j in range(k + 1, n):
            R[k, j] = np.dot(Q[:, k], Q[:, j])
            Q[:, j] -= R[k, j] * Q[:, k]
    return Q, R


def make_gram_schmidt(rng, m, n):
    return (rng.random((m, n)) - 0.5,)


def floyd_warshall(dist):
    for k in range(len(dist)):
        dist[:] = np.minimum(dist, dist[:, k, None] + dist[k, :])


def make_floyd_warshall(rng, n):
    dist = rng.integers(1, 1000, (n, n), dtype=np.int32)
    np.fill_diagonal(dist, 0)
    return (dist,)


KERNELS = [
    ArrayKernel(cholesky, make_cholesky, (450,), (97,), lambda n: n**3 / 3, touched=0.5),
    ArrayKernel(lu, make_lu, (600,), (129,), lambda n: 2 * n**3 / 3),
    ArrayKernel(trisolv, make_trisolv, (10000,), (1000,), lambda n: n**2, touched=0.5),
    ArrayKernel(durbin, make_durbin, (10000,), (1000,), lambda n: 2 * n**2),
    ArrayKernel(gram_schmidt, make_gram_schmidt, (300, 240), (64, 52), lambda m, n: 2 * m * n * n),
    ArrayKernel(floyd_warshall, make_floyd_warshall, (650,), (140,), lambda n: 2 * n**3),
]
