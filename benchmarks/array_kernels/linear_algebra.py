"""Products of matrices and vectors."""

import numpy as np

from benchmarks.harness.kernel import ArrayKernel


def gemm(alpha, beta, A, B, C):
    C[:] = alpha * A @ B + beta * C


def make_gemm(rng, n):
    return 1.5, 1.2, rng.random((n, n)), rng.random((n, n)), rng.random((n, n))


def gemver(alpha, beta, A, u1, v1, u2, v2, y, z):
    """A rank-two update, then a product with the transpose and one with the matrix."""
    A += np.outer(u1, v1) + np.outer(u2, v2)
    x = beta * (A.T @ y) + z
    w = alpha * (A @ x)
    return x, w


def make_gemver(rng, n):
    return 1.5, 1.2, rng.random((n, n)), *rng.random((6, n))


def gesummv(alpha, beta, A, B, x):
    return alpha * A @ x + beta * B @ x


def make_gesummv(rng, n):
    return 1.5, 1.2, rng.random((n, n)), rng.random((n, n)), rng.random(n)


def atax(A, x):
    return A.T @ (A @ x)


def make_atax(rng, m, n):
    return rng.random((m, n)), rng.random(n)


def bicg(A, p, r):
    """The two products of a step of the biconjugate gradient method."""
    q = A @ p
    s = r @ A
    return q, s


def make_bicg(rng, m, n):
    return rng.random((m, n)), rng.random(n), rng.random(m)


def mvt(A, x1, x2, y1, y2):
    x1 += A @ y1
    x2 += A.T @ y2


def make_mvt(rng, n):
    return rng.random((n, n)), *rng.random((4, n))


def syrk(alpha, beta, A, C):
    """The lower triangle of alpha A A' + beta C."""
    n, m = A.shape
    for i in range(n):
        C[i, : i + 1] *= beta
        for k in range(m):
            C[i, : i + 1] += alpha * A[i, k] * A[: i + 1, k]


def make_syrk(rng, n, m):
    return 1.5, 1.2, rng.random((n, m)), rng.random((n, n))


def trmm(alpha, A, B):
    """B becomes alpha A' B, where A is lower triangular with a unit diagonal."""
    m, n = B.shape
    for i in range(m):
        for j in range(n):
            B[i, j] += np.dot(A[i + 1 :, i], B[i + 1 :, j])
    B *= alpha


def make_trmm(rng, m, n):
    return 1.5, np.tril(rng.random((m, m)), -1) + np.eye(m), rng.random((m, n))


def covariance(data):
    n, m = data.shape
    centred = data - data.mean(axis=0)
    cov = np.empty((m, m))
    for i in range(m):
        cov[i, i:] = centred[:, i] @ centred[:, i:] / (n - 1)
        cov[i:, i] = cov[i, i:]
    return cov


def make_covariance(rng, n, m):
    return (rng.random((n, m)),)


KERNELS = [
    ArrayKernel(gemm, make_gemm, (1400,), (302,), lambda n: 2 * n**3),
    ArrayKernel(gemver, make_gemver, (3500,), (350,), lambda n: 8 * n**2),
    ArrayKernel(gesummv, make_gesummv, (4000,), (400,), lambda n: 4 * n**2),
    ArrayKernel(atax, make_atax, (10000, 9000), (1000, 900), lambda m, n: 4 * m * n),
    ArrayKernel(bicg, make_bicg, (10000, 9000), (1000, 900), lambda m, n: 4 * m * n),
    ArrayKernel(mvt, make_mvt, (9500,), (950,), lambda n: 4 * n**2),
    ArrayKernel(syrk, make_syrk, (280, 240), (60, 52), lambda n, m: n * n * m),
    ArrayKernel(trmm, make_trmm, (280, 340), (60, 74), lambda m, n: m * m * n),
    ArrayKernel(covariance, make_covariance, (1400, 900), (300, 194), lambda n, m: n * m * m),
]
