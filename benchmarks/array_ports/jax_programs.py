"""The kernels for JAX.

Its arrays are immutable, so a port of a kernel that changes arguments returns a tuple of their new
values, followed by the results. Its shapes are static, so triangular slices become masks.
"""

import jax.numpy as jnp
from jax import lax

from benchmarks.array_kernels.fluids import ddx, ddy, neighbours


def repeat(times, step, state):
    return lax.fori_loop(0, times, lambda _, state: step(*state), state)


def gemm(alpha, beta, A, B, C):
    return (alpha * (A @ B) + beta * C,)


def gemver(alpha, beta, A, u1, v1, u2, v2, y, z):
    A = A + (jnp.outer(u1, v1) + jnp.outer(u2, v2))
    x = beta * (y @ A) + z
    return A, x, alpha * (A @ x)


def gesummv(alpha, beta, A, B, x):
    return alpha * (A @ x) + beta * (B @ x)


def atax(A, x):
    return (A @ x) @ A


def bicg(A, p, r):
    return A @ p, r @ A


def mvt(A, x1, x2, y1, y2):
    return x1 + A @ y1, x2 + y2 @ A


def syrk(alpha, beta, A, C):
    return (jnp.where(jnp.tri(len(C), dtype=bool), alpha * (A @ A.T) + beta * C, C),)


def trmm(alpha, A, B):
    return (alpha * (A.T @ B),)


def covariance(data):
    centred = data - data.mean(axis=0)
    return centred.T @ centred / (len(data) - 1)


def cholesky(A):
    index = jnp.arange(len(A))

    def column(j, L):
        rest = A[:, j] - L @ L[j]
        return L.at[:, j].set(jnp.where(index >= j, rest / jnp.sqrt(rest[j]), 0))

    return (lax.fori_loop(0, len(A), column, jnp.zeros_like(A)) + jnp.triu(A, 1),)


def lu(A):
    index = jnp.arange(len(A))

    def eliminate(k, A):
        factors = jnp.where(index > k, A[:, k] / A[k, k], 0)
        updated = A - jnp.outer(factors, jnp.where(index > k, A[k], 0))
        return jnp.where((index[:, None] > k) & (index == k), factors[:, None], updated)

    return (lax.fori_loop(0, len(A) - 1, eliminate, A),)


def trisolv(L, b):
    def row(i, x):
        # The unknowns from i on are still zero.
        return x.at[i].set((b[i] - L[i] @ x) / L[i, i])

    return lax.fori_loop(0, len(b), row, jnp.zeros_like(b))


def durbin(r):
    n = len(r)

    def mirrored(a, k):
        """a[:k] backwards, then zeros."""
        return lax.dynamic_slice(jnp.concatenate([a[::-1], jnp.zeros(n)]), (n - k,), (n,))

    def step(k, state):
        y, alpha, beta = state
        beta *= 1 - alpha**2
        alpha = -(r[k] + mirrored(r, k) @ y) / beta
        return (y + alpha * mirrored(y, k)).at[k].set(alpha), alpha, beta

    return lax.fori_loop(1, n, step, (jnp.zeros(n).at[0].set(-r[0]), -r[0], 1.0))[0]


def gram_schmidt(A):
    n = A.shape[1]
    index = jnp.arange(n)

    def step(columns, k):
        norm = jnp.linalg.norm(columns[k])
        q = columns[k] / norm
        row = jnp.where(index > k, columns @ q, 0)
        return columns - jnp.outer(row, q), (q, row.at[k].set(norm))

    _, (Q, R) = lax.scan(step, A.T, index)
    return Q.T, R


def floyd_warshall(dist):
    return (lax.fori_loop(0, len(dist), lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), dist),)


def jacobi_1d(A, B, steps):
    def sweep(old, new):
        return new.at[1:-1].set((old[:-2] + old[1:-1] + old[2:]) / 3)

    return repeat(steps, lambda A, B: (sweep(B := sweep(A, B), A), B), (A, B))


def jacobi_2d(A, B, steps):
    def sweep(old, new):
        total = old[1:-1, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:] + old[:-2, 1:-1] + old[2:, 1:-1]
        return new.at[1:-1, 1:-1].set(0.2 * total)

    return repeat(steps, lambda A, B: (sweep(B := sweep(A, B), A), B), (A, B))


def heat_3d(u, r, steps):
    def step(u):
        centre = u[1:-1, 1:-1, 1:-1]
        uxx = u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1]
        uyy = u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1]
        uzz = u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2]
        return (u + jnp.pad(r * (uxx + uyy + uzz), 1),)

    return repeat(steps, step, (u,))


def fdtd_2d(ex, ey, hz, source):
    def step(t, fields):
        ex, ey, hz = fields
        ey = (ey - jnp.pad(0.5 * (hz[1:] - hz[:-1]), ((1, 0), (0, 0)))).at[0].set(source[t])
        ex = ex - jnp.pad(0.5 * (hz[:, 1:] - hz[:, :-1]), ((0, 0), (1, 0)))
        curl = ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]
        return ex, ey, hz - jnp.pad(0.7 * curl, (0, 1))

    return lax.fori_loop(0, len(source), step, (ex, ey, hz))


def back_substitute(last, factors, offsets):
    def step(following, row):
        value = row[0] * following + row[1]
        return value, value

    return lax.scan(step, last, (factors, offsets), reverse=True)[1]


def adi(u, r, steps):
    def forward(last, rhs):
        pivot = 1 + 2 * r - r * last[0]
        this = r / pivot, (rhs + r * last[1]) / pivot
        return this, this

    def solve_columns(u):
        rhs = r * u[1:-1, :-2] + (1 - 2 * r) * u[1:-1, 1:-1] + r * u[1:-1, 2:]
        _, (p, q) = lax.scan(forward, (jnp.zeros(len(u) - 2), u[0, 1:-1]), rhs)
        return u.at[1:-1, 1:-1].set(back_substitute(u[-1, 1:-1], p, q))

    return repeat(steps, lambda u: (solve_columns(solve_columns(u).T).T,), (u,))


def seidel_2d(A, steps):
    def cell(left, known):
        value = (known + left) / 9
        return value, value

    def row(above, rows):
        here, below = rows
        both = above + below
        known = both[:-2] + both[1:-1] + both[2:] + here[1:-1] + here[2:]
        here = here.at[1:-1].set(lax.scan(cell, here[0], known)[1])
        return here, here

    def sweep(A):
        return (A.at[1:-1].set(lax.scan(row, A[0], (A[1:-1], A[2:]))[1]),)

    return repeat(steps, sweep, (A,))


def horizontal_diffusion(field, coefficient):
    lap = 4 * field[1:-1, 1:-1] - (
        field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    )
    fx = lap[1:, 1:-1] - lap[:-1, 1:-1]
    fx = jnp.where(fx * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0.0, fx)
    fy = lap[1:-1, 1:] - lap[1:-1, :-1]
    fy = jnp.where(fy * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0.0, fy)
    return field[2:-2, 2:-2] - coefficient * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])


def vertical_advection(u, w, forcing, dt):
    def forward(last, level):
        a, c, rhs = level
        pivot = 1 / dt - a - c - a * last[0]
        this = c / pivot, (rhs - a * last[1]) / pivot
        return this, this

    wind = 0.125 * (w[1:] + w[:-1])
    a, c = -wind[..., :-1], wind[..., 1:]
    padded = jnp.pad(u, ((0, 0), (0, 0), (1, 1)), mode="edge")
    rhs = u / dt + forcing - a * (padded[..., :-2] - u) - c * (padded[..., 2:] - u)
    zero = jnp.zeros(u.shape[:2])
    _, (upper, new) = lax.scan(forward, (zero, zero), [jnp.moveaxis(x, 2, 0) for x in (a, c, rhs)])
    return (jnp.moveaxis(back_substitute(zero, -upper, new), 0, 2) - u) / dt


def cavity_flow(u, v, p, h, dt, nu, steps, sweeps):
    def step(u, v, p):
        ux, uy, vx, vy = ddx(u, h), ddy(u, h), ddx(v, h), ddy(v, h)
        source = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2

        def sweep(p):
            p = p.at[1:-1, 1:-1].set(0.25 * (neighbours(p) - h**2 * source))
            p = p.at[:, 0].set(p[:, 1])
            p = p.at[:, -1].set(p[:, -2])
            return (p.at[0].set(p[1]).at[-1].set(0.0),)

        (p,) = repeat(sweeps, sweep, (p,))
        uc, vc = u[1:-1, 1:-1], v[1:-1, 1:-1]
        du = nu * (neighbours(u) - 4 * uc) / h**2 - uc * ux - vc * uy - ddx(p, h)
        dv = nu * (neighbours(v) - 4 * vc) / h**2 - uc * vx - vc * vy - ddy(p, h)
        return u + jnp.pad(dt * du, 1), v + jnp.pad(dt * dv, 1), p

    return repeat(steps, step, (u, v, p))


def nbody(pos, vel, mass, dt, softening, steps):
    def step(pos, vel):
        dx, dy, dz = (pos[:, axis] - pos[:, axis, None] for axis in range(3))
        squared = dx**2 + dy**2 + dz**2 + softening**2
        pull = mass / (squared * jnp.sqrt(squared))
        vel += dt * jnp.stack([(pull * d).sum(axis=1) for d in (dx, dy, dz)], axis=1)
        return pos + dt * vel, vel

    return repeat(steps, step, (pos, vel))


def mandelbrot(x, y, iterations):
    c = x + 1j * y[:, None]

    def step(z, counts):
        inside = z.real**2 + z.imag**2 < 4
        return jnp.where(inside, z * z + c, z), counts + inside

    return repeat(iterations, step, (jnp.zeros_like(c), jnp.zeros(c.shape, jnp.int64)))[1]


def normal_cdf(x):
    t = 1 / (1 + 0.2316419 * jnp.abs(x))
    series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    series = t * (0.319381530 + t * (-0.356563782 + t * series))
    tail = jnp.exp(-0.5 * x**2) / jnp.sqrt(2 * jnp.pi) * series
    return jnp.where(x >= 0, 1 - tail, tail)


def black_scholes(spot, strike, years, rate, volatility):
    spread = volatility * jnp.sqrt(years)
    d1 = (jnp.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * jnp.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - spot + discounted


def softmax(scores):
    weights = jnp.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def convolution(images, filters, bias):
    axes = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(images, filters, (1, 1), "VALID", dimension_numbers=axes) + bias


def spmv(indptr, indices, data, x):
    rows = jnp.zeros(len(data), jnp.int32).at[indptr[1:-1]].add(1).cumsum()
    return jnp.zeros(len(indptr) - 1).at[rows].add(data * x[indices], indices_are_sorted=True)


def radial_binning(intensity, radius, bins):
    # XLA would multiply by the reciprocal, which can move the farthest pixel into the last ring.
    width = radius.max() / lax.optimization_barrier(jnp.float64(bins))

    def mean(i):
        return intensity.mean(where=(radius >= i * width) & (radius < (i + 1) * width))

    return lax.map(mean, jnp.arange(bins))


def pairwise_distances(a, b):
    return jnp.sqrt(sum((a[:, k, None] - b[:, k]) ** 2 for k in range(a.shape[1])))
