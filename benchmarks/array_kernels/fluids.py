"""Stencils from weather models and incompressible flow."""

import numpy as np

from benchmarks.harness.kernel import ArrayKernel


def horizontal_diffusion(field, coefficient):
    """Fourth-order diffusion on each level, with fluxes that may not run up the gradient."""
    lap = 4 * field[1:-1, 1:-1] - (
        field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    )
    fx = lap[1:, 1:-1] - lap[:-1, 1:-1]
    fx = np.where(fx * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0.0, fx)
    fy = lap[1:-1, 1:] - lap[1:-1, :-1]
    fy = np.where(fy * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0.0, fy)
    return field[2:-2, 2:-2] - coefficient * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])


def make_horizontal_diffusion(rng, n, levels):
    return rng.random((n + 4, n + 4, levels)), 0.03 * rng.random((n, n, levels))


def vertical_advection(u, w, forcing, dt):
    """The tendency of u after a Crank-Nicolson step: a tridiagonal system in every column.

    The vertical wind w is in levels per unit time, staggered along the first and last axes.
    """
    levels = u.shape[2]
    upper = np.zeros_like(u)
    new = np.zeros_like(u)
    for k in range(levels):
        below, above = max(k - 1, 0), min(k + 1, levels - 1)
        a = -0.125 * (w[1:, :, k] + w[:-1, :, k])
        c = 0.125 * (w[1:, :, k + 1] + w[:-1, :, k + 1])
        explicit = a * (u[:, :, below] - u[:, :, k]) + c * (u[:, :, above] - u[:, :, k])
        rhs = u[:, :, k] / dt + forcing[:, :, k] - explicit
        pivot = 1 / dt - a - c - a * upper[:, :, below]
        upper[:, :, k] = c / pivot
        new[:, :, k] = (rhs - a * new[:, :, below]) / pivot
    for k in range(levels - 2, -1, -1):
        new[:, :, k] -= upper[:, :, k] * new[:, :, k + 1]
    return (new - u) / dt


def make_vertical_advection(rng, n, levels):
    w = rng.random((n + 1, n, levels + 1)) - 0.5
    w[:, :, 0] = w[:, :, -1] = 0.0
    return rng.random((n, n, levels)), w, rng.random((n, n, levels)), 0.5


def ddx(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def ddy(f, h):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def neighbours(f):
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def cavity_flow(u, v, p, h, dt, nu, steps, sweeps):
    """Navier-Stokes under a moving lid, with Jacobi sweeps for the pressure at each step."""
    for _ in range(steps):
        ux, uy, vx, vy = ddx(u, h), ddy(u, h), ddx(v, h), ddy(v, h)
        source = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
        for _ in range(sweeps):
            p[1:-1, 1:-1] = 0.25 * (neighbours(p) - h**2 * source)
            p[:, 0] = p[:, 1]
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[-1, :] = 0.0

        uc, vc = u[1:-1, 1:-1], v[1:-1, 1:-1]
        du = nu * (neighbours(u) - 4 * uc) / h**2 - uc * ux - vc * uy - ddx(p, h)
        dv = nu * (neighbours(v) - 4 * vc) / h**2 - uc * vx - vc * vy - ddy(p, h)
        u[1:-1, 1:-1] += dt * du
        v[1:-1, 1:-1] += dt * dv


def make_cavity_flow(rng, n, steps, sweeps):
    u, v = np.zeros((n, n)), np.zeros((n, n))
    u[1:-1, 1:-1], v[1:-1, 1:-1] = 1e-3 * (rng.random((2, n - 2, n - 2)) - 0.5)
    u[-1] = 1.0
    h, nu = 1 / (n - 1), 0.1
    return u, v, np.zeros((n, n)), h, 0.1 * h**2 / nu, nu, steps, sweeps


KERNELS = [
    ArrayKernel(
        horizontal_diffusion,
        make_horizontal_diffusion,
        (250, 64),
        (25, 64),
        lambda n, levels: 18 * n**2 * levels,
    ),
    ArrayKernel(
        vertical_advection,
        make_vertical_advection,
        (160, 60),
        (16, 60),
        lambda n, levels: 24 * n**2 * levels,
    ),
    ArrayKernel(
        cavity_flow,
        make_cavity_flow,
        (200, 25, 30),
        (50, 4, 30),
        lambda n, steps, sweeps: n**2 * steps * (48 + 6 * sweeps),
    ),
]
