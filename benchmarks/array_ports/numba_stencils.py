"""Stencils and fluids in Numba: each sweep is one parallel loop, with no temporary arrays."""

import numpy as np
from numba import prange

from benchmarks.array_ports.numba_settings import parallel, parallel_exact, serial

LINES = 32  # how many tridiagonal systems share a sweep, to fill vector lanes


@parallel
def sweep_1d(old, new):
    for i in prange(len(old) - 2):
        new[i + 1] = (old[i] + old[i + 1] + old[i + 2]) / 3


@serial
def jacobi_1d(A, B, steps):
    for _ in range(steps):
        sweep_1d(A, B)
        sweep_1d(B, A)


@parallel_exact
def sweep_2d(old, new):
    for i in prange(1, len(old) - 1):
        above, here, below, out = old[i - 1], old[i], old[i + 1], new[i]
        for j in range(len(here) - 2):
            out[j + 1] = 0.2 * (here[j + 1] + here[j] + here[j + 2] + above[j + 1] + below[j + 1])


def jacobi_2d(A, B, steps):
    for _ in range(steps):
        sweep_2d(A, B)
        sweep_2d(B, A)


@parallel
def sweep_3d(old, new, r):
    for i in prange(1, old.shape[0] - 1):
        for j in range(1, old.shape[1] - 1):
            here, out = old[i, j], new[i, j]
            a, b, c, d = old[i - 1, j], old[i + 1, j], old[i, j - 1], old[i, j + 1]
            for k in range(len(here) - 2):
                around = a[k + 1] + b[k + 1] + c[k + 1] + d[k + 1] + here[k] + here[k + 2]
                out[k + 1] = here[k + 1] + r * (around - 6 * here[k + 1])


def heat_3d(u, r, steps):
    old, new = u, u.copy()
    for _ in range(steps):
        sweep_3d(old, new, r)
        old, new = new, old
    if old is not u:
        u[...] = old


@parallel
def fdtd_2d(ex, ey, hz, source):
    m, n = hz.shape
    for t in range(len(source)):
        for i in prange(m):
            x, y, here = ex[i], ey[i], hz[i]
            if i == 0:
                for j in range(n):
                    y[j] = source[t]
            else:
                above = hz[i - 1]
                for j in range(n):
                    y[j] -= 0.5 * (here[j] - above[j])
            for j in range(n - 1):
                x[j + 1] -= 0.5 * (here[j + 1] - here[j])
        for i in prange(m - 1):
            x, y, below, here = ex[i], ey[i], ey[i + 1], hz[i]
            for j in range(n - 1):
                here[j] -= 0.7 * (x[j + 1] - x[j] + below[j] - y[j])


@parallel
def solve_columns(old, new, r):
    """Half a step of ADI, implicit down the columns. `new` holds the boundary values."""
    n = len(old)
    for band in prange((n - 2 + LINES - 1) // LINES):
        start = 1 + band * LINES
        width = min(LINES, n - 1 - start)
        p, q = np.empty((n, LINES)), np.empty((n, LINES))
        for j in range(width):
            p[0, j], q[0, j] = 0.0, old[0, start + j]
        for i in range(1, n - 1):
            row, last_p, last_q, this_p, this_q = (
                old[i, start - 1 :],
                p[i - 1],
                q[i - 1],
                p[i],
                q[i],
            )
            for j in range(width):
                rhs = r * row[j] + (1 - 2 * r) * row[j + 1] + r * row[j + 2]
                inverse = 1 / (1 + 2 * r - r * last_p[j])
                this_p[j] = r * inverse
                this_q[j] = (rhs + r * last_q[j]) * inverse
        for i in range(n - 2, 0, -1):
            out, below, this_p, this_q = new[i, start:], new[i + 1, start:], p[i], q[i]
            for j in range(width):
                out[j] = this_p[j] * below[j] + this_q[j]


@parallel
def transpose(source, target):
    n = len(source)
    for band in prange((n + 7) // 8):
        for j in range(n):
            for i in range(band * 8, min(band * 8 + 8, n)):
                target[i, j] = source[j, i]


def adi(u, r, steps):
    # The solves along rows are made on transposes, where they vectorise.
    v, turned_u, turned_v = u.copy(), u.T.copy(), np.empty_like(u)
    for _ in range(steps):
        solve_columns(u, v, r)
        transpose(v, turned_v)
        solve_columns(turned_v, turned_u, r)
        transpose(turned_u, u)


@serial
def seidel_2d(A, steps):
    m, n = A.shape
    known = np.empty(n - 2)
    for _ in range(steps):
        for i in range(1, m - 1):
            a, here, b = A[i - 1], A[i], A[i + 1]
            for j in range(n - 2):
                around = a[j] + a[j + 1] + a[j + 2] + b[j] + b[j + 1] + b[j + 2]
                known[j] = around + here[j + 1] + here[j + 2]
            left = here[0]
            for j in range(n - 2):
                left = (known[j] + left) / 9
                here[j + 1] = left


@serial
def laplacian_plane(planes, i, levels, out):
    before, after = planes[i - 1, levels:], planes[i + 1, levels:]
    left, here, right = planes[i], planes[i, levels:], planes[i, 2 * levels :]
    for k in range(len(out)):
        out[k] = 4 * here[k] - (after[k] + before[k] + right[k] + left[k])


@serial
def limited(flux, slope):
    return 0.0 if flux * slope > 0 else flux


@parallel
def diffuse(planes, coefficient, levels, out):
    """The last two axes are flattened. A band of planes keeps three Laplacians in rotation."""
    for band in prange((len(out) + 15) // 16):
        lap = np.empty((3, planes.shape[1] - 2 * levels))
        start = np.int64(band) * 16
        for i in range(start, start + 2):
            laplacian_plane(planes, i + 1, levels, lap[i % 3])
        for i in range(start, min(start + 16, len(out))):
            laplacian_plane(planes, i + 3, levels, lap[(i + 2) % 3])
            mid, row, weight = lap[(i + 1) % 3], out[i], coefficient[i]
            lap_n, lap_s = lap[i % 3, levels:], lap[(i + 2) % 3, levels:]
            lap_c, lap_e = mid[levels:], mid[2 * levels :]
            north, south = planes[i + 1, 2 * levels :], planes[i + 3, 2 * levels :]
            west, here = planes[i + 2, levels:], planes[i + 2, 2 * levels :]
            east = planes[i + 2, 3 * levels :]
            for k in range(len(row)):
                net = limited(lap_s[k] - lap_c[k], south[k] - here[k])
                net -= limited(lap_c[k] - lap_n[k], here[k] - north[k])
                net += limited(lap_e[k] - lap_c[k], east[k] - here[k])
                net -= limited(lap_c[k] - mid[k], here[k] - west[k])
                row[k] = here[k] - weight[k] * net


def horizontal_diffusion(field, coefficient):
    out = np.empty_like(coefficient)
    planes, weights, rows = (a.reshape(len(a), -1) for a in (field, coefficient, out))
    diffuse(planes, weights, field.shape[2], rows)
    return out


@parallel
def advect(u, w, forcing, dt, out):
    n, m, levels = u.shape
    rate = 1 / dt
    for i in prange(n):
        # A level of every column in a plane at once, so that the divisions overlap.
        upper, new = np.empty((levels + 1, m)), np.empty((levels + 1, m))
        here, west, east, force, result = u[i], w[i], w[i + 1], forcing[i], out[i]
        for j in range(m):
            upper[0, j] = new[0, j] = 0.0
        for k in range(levels):
            below, above = max(k - 1, 0), min(k + 1, levels - 1)
            for j in range(m):
                a = -0.125 * (east[j, k] + west[j, k])
                c = 0.125 * (east[j, k + 1] + west[j, k + 1])
                explicit = a * (here[j, below] - here[j, k]) + c * (here[j, above] - here[j, k])
                inverse = 1 / (rate - a - c - a * upper[k, j])
                upper[k + 1, j] = c * inverse
                rhs = here[j, k] * rate + force[j, k] - explicit
                new[k + 1, j] = (rhs - a * new[k, j]) * inverse
        for k in range(levels - 1, 0, -1):
            for j in range(m):
                new[k, j] -= upper[k, j] * new[k + 1, j]
        for j in range(m):
            for k in range(levels):
                result[j, k] = (new[k + 1, j] - here[j, k]) * rate


def vertical_advection(u, w, forcing, dt):
    out = np.empty_like(u)
    advect(u, w, forcing, dt, out)
    return out


@serial
def slopes(f, i, j, half):
    """Central differences at [i + 1, j + 1]."""
    return (f[i + 1, j + 2] - f[i + 1, j]) * half, (f[i + 2, j + 1] - f[i, j + 1]) * half


@serial
def around(f, i, j):
    return f[i + 1, j + 2] + f[i + 1, j] + f[i + 2, j + 1] + f[i, j + 1]


@parallel
def pressure_source(u, v, h, dt, source):
    half, rate = 0.5 / h, 1 / dt
    for i in prange(len(source)):
        for j in range(source.shape[1]):
            ux, uy = slopes(u, np.int64(i), j, half)
            vx, vy = slopes(v, np.int64(i), j, half)
            source[i, j] = h * h * ((ux + vy) * rate - ux * ux - 2 * uy * vx - vy * vy)


@parallel
def pressure_sweep(old, new, source):
    for i in prange(len(source)):
        above, here, below, out, rhs = old[i], old[i + 1], old[i + 2], new[i + 1], source[i]
        for j in range(len(rhs)):
            out[j + 1] = 0.25 * (here[j + 2] + here[j] + below[j + 1] + above[j + 1] - rhs[j])
        out[0], out[-1] = out[1], out[-2]
    for j in range(new.shape[1]):
        new[0, j], new[-1, j] = new[1, j], 0.0


@parallel
def momentum(u, v, p, h, dt, nu, next_u, next_v):
    half, viscous = 0.5 / h, nu / (h * h)
    for row in prange(len(u) - 2):
        i = np.int64(row)
        for j in range(u.shape[1] - 2):
            uc, vc = u[i + 1, j + 1], v[i + 1, j + 1]
            ux, uy = slopes(u, i, j, half)
            vx, vy = slopes(v, i, j, half)
            px, py = slopes(p, i, j, half)
            du = viscous * (around(u, i, j) - 4 * uc) - uc * ux - vc * uy - px
            dv = viscous * (around(v, i, j) - 4 * vc) - uc * vx - vc * vy - py
            next_u[i + 1, j + 1], next_v[i + 1, j + 1] = uc + dt * du, vc + dt * dv


@serial
def flow(u, v, p, h, dt, nu, steps, sweeps):
    next_u, next_v, next_p = u.copy(), v.copy(), p.copy()
    source = np.empty((u.shape[0] - 2, u.shape[1] - 2))
    for _ in range(steps):
        pressure_source(u, v, h, dt, source)
        for _ in range(sweeps):
            pressure_sweep(p, next_p, source)
            p, next_p = next_p, p
        momentum(u, v, p, h, dt, nu, next_u, next_v)
        u, v, next_u, next_v = next_u, next_v, u, v
    return u, v, p


def cavity_flow(u, v, p, h, dt, nu, steps, sweeps):
    u[...], v[...], p[...] = flow(u, v, p, h, dt, nu, steps, sweeps)
