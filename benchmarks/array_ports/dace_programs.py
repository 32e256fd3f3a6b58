"""The kernels for DaCe: the plain source with symbolic shapes, rewritten where DaCe needs that.

An integer argument that bounds a loop becomes the symbol of the same name.
"""

import types

import dace
import numpy as np
from dace import float32, float64, int32

from benchmarks.array_kernels import applications, fluids, linear_algebra, stencils

M, N, K, C_IN, C_OUT, steps, sweeps, iterations, bins = (
    dace.symbol(name, dace.int64, positive=True)
    for name in ("M", "N", "K", "C_IN", "C_OUT", "steps", "sweeps", "iterations", "bins")
)
VECTOR, SQUARE, MATRIX = float64[N], float64[N, N], float64[M, N]


def same_source(plain, *annotations):
    function = types.FunctionType(plain.__code__, plain.__globals__)
    function.__annotations__ = dict(zip(plain.__code__.co_varnames, annotations, strict=False))
    return dace.program(function)


gemm = same_source(linear_algebra.gemm, float64, float64, SQUARE, SQUARE, SQUARE)
bicg = same_source(linear_algebra.bicg, MATRIX, VECTOR, float64[M])
jacobi_1d = same_source(stencils.jacobi_1d, VECTOR, VECTOR, dace.int64)
jacobi_2d = same_source(stencils.jacobi_2d, SQUARE, SQUARE, dace.int64)
heat_3d = same_source(stencils.heat_3d, float64[N, N, N], float64, dace.int64)
horizontal_diffusion = same_source(
    fluids.horizontal_diffusion, float64[N + 4, N + 4, K], float64[N, N, K]
)
black_scholes = same_source(applications.black_scholes, VECTOR, VECTOR, VECTOR, float64, VECTOR)


@dace.program
def gemver(
    alpha: float64,
    beta: float64,
    A: SQUARE,
    u1: VECTOR,
    v1: VECTOR,
    u2: VECTOR,
    v2: VECTOR,
    y: VECTOR,
    z: VECTOR,
):
    A += np.multiply.outer(u1, v1) + np.multiply.outer(u2, v2)
    x = beta * (y @ A) + z
    w = alpha * (A @ x)
    return x, w


@dace.program
def gesummv(alpha: float64, beta: float64, A: SQUARE, B: SQUARE, x: VECTOR):
    return alpha * (A @ x) + beta * (B @ x)


@dace.program
def atax(A: MATRIX, x: VECTOR):
    return (A @ x) @ A


@dace.program
def mvt(A: SQUARE, x1: VECTOR, x2: VECTOR, y1: VECTOR, y2: VECTOR):
    x1 += A @ y1
    x2 += y2 @ A


@dace.program
def syrk(alpha: float64, beta: float64, A: float64[N, M], C: SQUARE):
    product = A @ np.transpose(A)
    for i in dace.map[0:N]:
        for j in range(i + 1):
            C[i, j] = alpha * product[i, j] + beta * C[i, j]


@dace.program
def trmm(alpha: float64, A: float64[M, M], B: MATRIX):
    product = np.transpose(A) @ B
    B[:] = alpha * product


@dace.program
def covariance(data: float64[N, M]):
    centred = data - np.mean(data, axis=0)
    return np.transpose(centred) @ centred / (N - 1.0)


@dace.program
def cholesky(A: SQUARE):
    A[0, 0] = np.sqrt(A[0, 0])
    for i in range(1, N):
        for j in range(i):
            A[i, j] = (A[i, j] - np.dot(A[i, :j], A[j, :j])) / A[j, j]
        A[i, i] = np.sqrt(A[i, i] - np.dot(A[i, :i], A[i, :i]))


@dace.program
def lu(A: SQUARE):
    for k in range(N - 1):
        A[k + 1 :, k] /= A[k, k]
        for i, j in dace.map[k + 1 : N, k + 1 : N]:
            A[i, j] = A[i, j] - A[i, k] * A[k, j]


@dace.program
def trisolv(L: SQUARE, b: VECTOR):
    x = np.zeros_like(b)
    for i in range(N):
        x[i] = (b[i] - L[i, :i] @ x[:i]) / L[i, i]
    return x


@dace.program
def durbin(r: VECTOR):
    y = np.zeros_like(r)
    mirror = np.zeros_like(r)
    backwards = np.flip(r)
    alpha = -r[0]
    y[0] = -r[0]
    beta = 1.0
    for k in range(1, N):
        beta *= 1 - alpha * alpha
        alpha = -(r[k] + np.dot(backwards[N - k :], y[:k])) / beta
        for i in dace.map[0:k]:
            mirror[i] = y[k - 1 - i]
        y[:k] += alpha * mirror[:k]
        y[k] = alpha
    return y


@dace.program
def gram_schmidt(A: MATRIX):
    columns = np.transpose(A)
    R = np.zeros((N, N), dtype=np.float64)
    for k in range(N):
        R[k, k] = np.sqrt(np.dot(columns[k], columns[k]))
        q = columns[k] / R[k, k]
        columns[k] = q
        for j in dace.map[k + 1 : N]:
            overlap = 0.0
            for i in range(M):
                overlap = overlap + q[i] * columns[j, i]
            R[k, j] = overlap
        for j, i in dace.map[k + 1 : N, 0:M]:
            columns[j, i] = columns[j, i] - R[k, j] * q[i]
    return np.transpose(columns), R


@dace.program
def floyd_warshall(dist: int32[N, N]):
    for k in range(N):
        dist[:] = np.minimum(dist, np.add.outer(dist[:, k], dist[k, :]))


@dace.program
def fdtd_2d(ex: MATRIX, ey: MATRIX, hz: MATRIX, source: float64[K]):
    for t in range(K):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


adi = same_source(stencils.adi, SQUARE, float64, dace.int64)


@dace.program
def seidel_2d(A: SQUARE):
    for _ in range(steps):
        for i in range(1, N - 1):
            above = A[i - 1, :-2] + A[i - 1, 1:-1] + A[i - 1, 2:]
            below = A[i + 1, :-2] + A[i + 1, 1:-1] + A[i + 1, 2:]
            A[i, 1:-1] += above + below + A[i, 2:]
            for j in range(1, N - 1):
                A[i, j] = (A[i, j] + A[i, j - 1]) / 9.0


@dace.program
def vertical_advection(
    u: float64[N, N, K], w: float64[N + 1, N, K + 1], forcing: float64[N, N, K], dt: float64
):
    upper = np.empty_like(u)
    new = np.empty_like(u)
    lowest = 0.125 * (w[1:, :, 1] + w[:-1, :, 1])
    start = u[:, :, 0] / dt + forcing[:, :, 0] - lowest * (u[:, :, 1] - u[:, :, 0])
    upper[:, :, 0] = lowest / (1 / dt - lowest)
    new[:, :, 0] = start / (1 / dt - lowest)
    for k in range(1, K - 1):
        a = -0.125 * (w[1:, :, k] + w[:-1, :, k])
        c = 0.125 * (w[1:, :, k + 1] + w[:-1, :, k + 1])
        flux = a * (u[:, :, k - 1] - u[:, :, k]) + c * (u[:, :, k + 1] - u[:, :, k])
        rhs = u[:, :, k] / dt + forcing[:, :, k] - flux
        pivot = 1 / dt - a - c - a * upper[:, :, k - 1]
        upper[:, :, k] = c / pivot
        new[:, :, k] = (rhs - a * new[:, :, k - 1]) / pivot
    top = -0.125 * (w[1:, :, K - 1] + w[:-1, :, K - 1])
    end = u[:, :, K - 1] / dt + forcing[:, :, K - 1] - top * (u[:, :, K - 2] - u[:, :, K - 1])
    new[:, :, K - 1] = (end - top * new[:, :, K - 2]) / (1 / dt - top - top * upper[:, :, K - 2])
    for k in range(K - 2, -1, -1):
        new[:, :, k] -= upper[:, :, k] * new[:, :, k + 1]
    return (new - u) / dt


@dace.program
def cavity_flow(u: SQUARE, v: SQUARE, p: SQUARE, h: float64, dt: float64, nu: float64):
    # With the plain source's updates in place, DaCe's result differs from NumPy's.
    for _ in range(steps):
        un = u.copy()
        vn = v.copy()
        ux = (un[1:-1, 2:] - un[1:-1, :-2]) / (2 * h)
        uy = (un[2:, 1:-1] - un[:-2, 1:-1]) / (2 * h)
        vx = (vn[1:-1, 2:] - vn[1:-1, :-2]) / (2 * h)
        vy = (vn[2:, 1:-1] - vn[:-2, 1:-1]) / (2 * h)
        source = h * h * ((ux + vy) / dt - ux * ux - 2 * uy * vx - vy * vy)
        for _sweep in range(sweeps):
            pn = p.copy()
            p[1:-1, 1:-1] = 0.25 * (
                pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1] - source
            )
            p[:, 0] = p[:, 1]
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[-1, :] = 0.0
        lap_u = un[1:-1, 2:] + un[1:-1, :-2] + un[2:, 1:-1] + un[:-2, 1:-1] - 4 * un[1:-1, 1:-1]
        lap_v = vn[1:-1, 2:] + vn[1:-1, :-2] + vn[2:, 1:-1] + vn[:-2, 1:-1] - 4 * vn[1:-1, 1:-1]
        px = (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * h)
        py = (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * h)
        du = nu / (h * h) * lap_u - un[1:-1, 1:-1] * ux - vn[1:-1, 1:-1] * uy - px
        dv = nu / (h * h) * lap_v - un[1:-1, 1:-1] * vx - vn[1:-1, 1:-1] * vy - py
        u[1:-1, 1:-1] = un[1:-1, 1:-1] + dt * du
        v[1:-1, 1:-1] = vn[1:-1, 1:-1] + dt * dv


@dace.program
def nbody(pos: float64[N, 3], vel: float64[N, 3], mass: VECTOR, dt: float64, softening: float64):
    for _ in range(steps):
        for i in dace.map[0:N]:
            ax = 0.0
            ay = 0.0
            az = 0.0
            for j in range(N):
                dx = pos[j, 0] - pos[i, 0]
                dy = pos[j, 1] - pos[i, 1]
                dz = pos[j, 2] - pos[i, 2]
                squared = dx * dx + dy * dy + dz * dz + softening * softening
                pull = mass[j] / (squared * np.sqrt(squared))
                ax = ax + pull * dx
                ay = ay + pull * dy
                az = az + pull * dz
            vel[i, 0] = vel[i, 0] + dt * ax
            vel[i, 1] = vel[i, 1] + dt * ay
            vel[i, 2] = vel[i, 2] + dt * az
        pos += dt * vel


@dace.program
def mandelbrot(x: VECTOR, y: float64[M]):
    counts = np.empty((M, N), dtype=np.int64)
    for i, j in dace.map[0:M, 0:N]:
        re = 0.0
        im = 0.0
        count = 0
        while count < iterations and re * re + im * im < 4.0:
            following = re * re - im * im + x[j]
            im = 2.0 * re * im + y[i]
            re = following
            count += 1
        counts[i, j] = count
    return counts


@dace.program
def softmax(scores: float32[M, K, N, N]):
    largest = np.maximum.reduce(scores, axis=-1, keepdims=True, initial=-1e30)
    weights = np.exp(scores - largest)
    return weights / np.add.reduce(weights, axis=-1, keepdims=True)


@dace.program
def convolution(
    images: float32[M, N, N, C_IN], filters: float32[K, K, C_IN, C_OUT], bias: float32[C_OUT]
):
    out = np.empty((M, N - K + 1, N - K + 1, C_OUT), dtype=np.float32)
    out[:] = bias
    # With the window's loops inside the map, DaCe's result differs from NumPy's.
    for p in range(K):
        for q in range(K):
            for b, i, j in dace.map[0:M, 0 : N - K + 1, 0 : N - K + 1]:
                for c, f in dace.map[0:C_IN, 0:C_OUT]:
                    out[b, i, j, f] += images[b, i + p, j + q, c] * filters[p, q, c, f]
    return out


@dace.program
def spmv(indptr: int32[N + 1], indices: int32[K], data: float64[K], x: VECTOR):
    y = np.empty(N, dtype=np.float64)
    for i in dace.map[0:N]:
        total = 0.0
        for k in range(indptr[i], indptr[i + 1]):
            total = total + data[k] * x[indices[k]]
        y[i] = total
    return y


@dace.program
def radial_binning(intensity: VECTOR, radius: VECTOR):
    width = np.max(radius) / bins
    profile = np.empty(bins, dtype=np.float64)
    for i in dace.map[0:bins]:
        total = 0.0
        count = 0.0
        for k in range(N):
            if radius[k] >= i * width and radius[k] < (i + 1) * width:
                total = total + intensity[k]
                count = count + 1.0
        profile[i] = total / count
    return profile


@dace.program
def pairwise_distances(a: float64[N, K], b: float64[M, K]):
    out = np.empty((N, M), dtype=np.float64)
    for i, j in dace.map[0:N, 0:M]:
        total = 0.0
        for k in range(K):
            total = total + (a[i, k] - b[j, k]) * (a[i, k] - b[j, k])
        out[i, j] = np.sqrt(total)
    return out
