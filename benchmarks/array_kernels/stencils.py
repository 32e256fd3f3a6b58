"""Time loops over grids, in slice style."""

import numpy as np

from benchmarks.harness.kernel import ArrayKernel


def jacobi_1d(A, B, steps):
    for _ in range(steps):
        B[1:-1] = (A[:-2] + A[1:-1] + A[2:]) / 3
        A[1:-1] = (B[:-2] + B[1:-1] + B[2:]) / 3


def make_jacobi_1d(rng, n, steps):
    return rng.random(n), rng.random(n), steps


def jacobi_2d(A, B, steps):
    for _ in range(steps):
        B[1:-1, 1:-1] = 0.2 * (
            A[1:-1, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:] + A[:-2, 1:-1] + A[2:, 1:-1]
        )
        A[1:-1, 1:-1] = 0.2 * (
            B[1:-1, 1:-1] + B[1:-1, :-2] + B[1:-1, 2:] + B[:-2, 1:-1] + B[2:, 1:-1]
        )


def make_jacobi_2d(rng, n, steps):
    return rng.random((n, n)), rng.random((n, n)), steps


def heat_3d(u, r, steps):
    """The explicit scheme for the heat equation, with fixed faces."""
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        uxx = u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1]
        uyy = u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1]
        uzz = u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2]
        u[1:-1, 1:-1, 1:-1] += r * (uxx + uyy + uzz)


def make_heat_3d(rng, n, steps):
    return rng.random((n, n, n)), 0.125, steps


def fdtd_2d(ex, ey, hz, source):
    """Maxwell's equations on a Yee grid, driven along one edge."""
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def make_fdtd_2d(rng, m, n, steps):
    return *(rng.random((m, n)) for _ in range(3)), np.sin(0.3 * np.arange(steps))


def adi(u, r, steps):
    """Peaceman-Rachford diffusion: the Thomas algorithm down the columns, then along the rows."""
    n = u.shape[0]
    v = u.copy()
    p = np.zeros_like(u)
    q = np.zeros_like(u)
    for _ in range(steps):
        p[0, :] = 0.0
        q[0, :] = u[0, :]
        for i in range(1, n - 1):
            rhs = r * u[i, :-2] + (1 - 2 * r) * u[i, 1:-1] + r * u[i, 2:]
            pivot = 1 + 2 * r - r * p[i - 1, 1:-1]
            p[i, 1:-1] = r / pivot
            q[i, 1:-1] = (rhs + r * q[i - 1, 1:-1]) / pivot
        for i in range(n - 2, 0, -1):
            v[i, 1:-1] = p[i, 1:-1] * v[i + 1, 1:-1] + q[i, 1:-1]

        p[:, 0] = 0.0
        q[:, 0] = v[:, 0]
        for j in range(1, n - 1):
            rhs = r * v[:-2, j] + (1 - 2 * r) * v[1:-1, j] + r * v[2:, j]
            pivot = 1 + 2 * r - r * p[1:-1, j - 1]
            p[1:-1, j] = r / pivot
            q[1:-1, j] = (rhs + r * q[1:-1, j - 1]) / pivot
        for j in range(n - 2, 0, -1):
            u[1:-1, j] = p[1:-1, j] * u[1:-1, j + 1] + q[1:-1, j]


def make_adi(rng, n, steps):
    return rng.random((n, n)), 0.8, steps


def seidel_2d(A, steps):
    """Nine-point Gauss-Seidel. Only the left neighbour's term needs a scalar loop."""
    m, n = A.shape
    for _ in range(steps):
        for i in range(1, m - 1):
            above = A[i - 1, :-2] + A[i - 1, 1:-1] + A[i - 1, 2:]
            below = A[i + 1, :-2] + A[i + 1, 1:-1] + A[i + 1, 2:]
            A[i, 1:-1] += above + below + A[i, 2:]
            for j in range(1, n - 1):
                A[i, j] = (A[i, j] + A[i, j - 1]) / 9


def make_seidel_2d(rng, n, steps):
    return rng.random((n, n)), steps


KERNELS = [
    ArrayKernel(jacobi_1d, make_jacobi_1d, (40000, 1000), (4000, 100), lambda n, t: 6 * n * t),
    ArrayKernel(jacobi_2d, make_jacobi_2d, (700, 40), (140, 10), lambda n, t: 10 * n**2 * t),
    ArrayKernel(heat_3d, make_heat_3d, (100, 20), (34, 5), lambda n, t: 11 * n**3 * t),
    ArrayKernel(
        fdtd_2d, make_fdtd_2d, (600, 800, 40), (120, 160, 10), lambda m, n, t: 11 * m * n * t
    ),
    ArrayKernel(adi, make_adi, (500, 8), (100, 2), lambda n, t: 26 * n**2 * t),
    ArrayKernel(seidel_2d, make_seidel_2d, (250, 8), (50, 2), lambda n, t: 9 * n**2 * t),
]
