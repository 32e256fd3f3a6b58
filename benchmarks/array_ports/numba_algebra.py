"""Linear algebra and solvers in Numba.

Products of two matrices go to BLAS, even where the plain kernel spells them out in loops. A matrix
that is multiplied from both sides is read once.
"""

import numpy as np
from numba import get_num_threads, prange

from benchmarks.array_ports.numba_settings import parallel, serial


@serial
def dot(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@serial
def axpy(a, x, y):
    for i in range(len(y)):
        y[i] += a * x[i]


@serial
def combine_lower(alpha, product, beta, C):
    for i in range(len(C)):
        for j in range(i + 1):
            C[i, j] = alpha * product[i, j] + beta * C[i, j]


@serial
def combine(alpha, product, beta, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            C[i, j] = alpha * product[i, j] + beta * C[i, j]


def gemm(alpha, beta, A, B, C):
    combine(alpha, A @ B, beta, C)


def syrk(alpha, beta, A, C):
    combine_lower(alpha, A @ A.T, beta, C)


def trmm(alpha, A, B):
    np.multiply(A.T @ B, alpha, out=B)


def covariance(data):
    centred = data - data.mean(axis=0)
    cov = centred.T @ centred
    cov /= len(data) - 1
    return cov


def partial_sums(length):
    return np.zeros((get_num_threads(), length))


@serial
def block(b, blocks, length):
    b = np.int64(b)
    return b * length // blocks, (b + 1) * length // blocks


@parallel
def rank_two_update(A, u1, v1, u2, v2, y, parts):
    for b in prange(len(parts)):
        start, stop = block(b, len(parts), len(A))
        part = parts[b]
        for i in range(start, stop):
            row, a, c, weight = A[i], u1[i], u2[i], y[i]
            for j in range(len(row)):
                updated = row[j] + (a * v1[j] + c * v2[j])
                row[j] = updated
                part[j] += weight * updated


@parallel
def scaled_product(alpha, A, x):
    y = np.empty(len(A))
    for i in prange(len(A)):
        y[i] = alpha * dot(A[i], x)
    return y


def gemver(alpha, beta, A, u1, v1, u2, v2, y, z):
    parts = partial_sums(len(z))
    rank_two_update(A, u1, v1, u2, v2, y, parts)
    x = beta * parts.sum(axis=0) + z
    return x, scaled_product(alpha, A, x)


@parallel
def gesummv(alpha, beta, A, B, x):
    y = np.empty(len(A))
    for i in prange(len(A)):
        a, b = A[i], B[i]
        first = second = 0.0
        for j in range(len(x)):
            first += a[j] * x[j]
            second += b[j] * x[j]
        y[i] = alpha * first + beta * second
    return y


@serial
def four_dots(rows, x):
    r0, r1, r2, r3 = rows[0], rows[1], rows[2], rows[3]
    t0 = t1 = t2 = t3 = 0.0
    for j in range(len(x)):
        t0 += r0[j] * x[j]
        t1 += r1[j] * x[j]
        t2 += r2[j] * x[j]
        t3 += r3[j] * x[j]
    return t0, t1, t2, t3


@serial
def four_axpys(weights, rows, y):
    r0, r1, r2, r3 = rows[0], rows[1], rows[2], rows[3]
    w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
    for j in range(len(y)):
        y[j] += w0 * r0[j] + w1 * r1[j] + w2 * r2[j] + w3 * r3[j]


@parallel
def both_products(A, x, y, Ax, parts):
    """A x, and y A in parts. Four rows at once keep more loads in flight. `y` may be `Ax`."""
    for b in prange(len(parts)):
        start, stop = block(b, len(parts), len(A))
        rest = stop - (stop - start) % 4
        for i in range(start, rest, 4):
            Ax[i], Ax[i + 1], Ax[i + 2], Ax[i + 3] = four_dots(A[i : i + 4], x)
            four_axpys(y[i : i + 4], A[i : i + 4], parts[b])
        for i in range(rest, stop):
            Ax[i] = dot(A[i], x)
            axpy(y[i], A[i], parts[b])


def atax(A, x):
    Ax, parts = np.empty(len(A)), partial_sums(len(x))
    both_products(A, x, Ax, Ax, parts)
    return parts.sum(axis=0)


def bicg(A, p, r):
    q, parts = np.empty(len(A)), partial_sums(len(p))
    both_products(A, p, r, q, parts)
    return q, parts.sum(axis=0)


def mvt(A, x1, x2, y1, y2):
    q, s = bicg(A, y1, y2)
    x1 += q
    x2 += s


@parallel
def cholesky(A):
    # Column by column, so that the rows below the diagonal are independent.
    for j in range(len(A)):
        known = A[j, :j]
        pivot = np.sqrt(A[j, j] - dot(known, known))
        A[j, j] = pivot
        for i in prange(j + 1, len(A)):
            A[i, j] = (A[i, j] - dot(A[i, :j], known)) / pivot


@parallel
def lu(A):
    for k in range(len(A) - 1):
        for i in prange(k + 1, len(A)):
            factor = A[i, k] / A[k, k]
            A[i, k] = factor
            axpy(-factor, A[k, k + 1 :], A[i, k + 1 :])


@parallel
def trisolv(L, b):
    # The rows of a band are independent, apart from its small triangle on the diagonal.
    x = np.empty(len(b))
    for start in range(0, len(b), 64):
        stop = min(start + 64, len(b))
        for i in prange(start, stop):
            x[i] = b[i] - dot(L[i, :start], x[:start])
        for k in range(start, stop):
            x[k] = (x[k] - dot(L[k, start:k], x[start:k])) / L[k, k]
    return x


@serial
def durbin(r):
    # The mirror image of y is kept too, so that every loop runs forwards.
    n = len(r)
    y, mirror, backwards = np.zeros(n), np.zeros(n), r[::-1].copy()
    y[0] = mirror[n - 1] = alpha = -r[0]
    beta = 1.0
    for k in range(1, n):
        beta *= 1 - alpha * alpha
        alpha = -(r[k] + dot(backwards[n - k :], y)) / beta
        image = mirror[n - k :]
        for i in range(k):
            y[i], image[i] = y[i] + alpha * image[i], image[i] + alpha * y[i]
        y[k] = mirror[n - k - 1] = alpha
    return y


@serial
def gram_schmidt(A):
    columns = A.T.copy()
    n = len(columns)
    R = np.zeros((n, n))
    for k in range(n):
        q = columns[k]
        R[k, k] = np.sqrt(dot(q, q))
        q /= R[k, k]
        for j in range(k + 1, n):
            R[k, j] = dot(q, columns[j])
            axpy(-R[k, j], q, columns[j])
    return columns.T.copy(), R


@parallel
def floyd_warshall(dist):
    for k in range(len(dist)):
        onward = dist[k].copy()
        for i in prange(len(dist)):
            row, first = dist[i], dist[i, k]
            for j in range(len(row)):
                # Numba widens sums to 64 bits unless told otherwise.
                row[j] = min(row[j], np.int32(first + onward[j]))
