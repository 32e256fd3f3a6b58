"""Kernels from physics, finance, learning and data analysis."""

import numpy as np

from benchmarks.harness.kernel import ArrayKernel


def nbody(pos, vel, mass, dt, softening, steps):
    """Softened gravity between all pairs, advanced by the symplectic Euler method."""
    for _ in range(steps):
        dx = pos[:, 0] - pos[:, 0:1]
        dy = pos[:, 1] - pos[:, 1:2]
        dz = pos[:, 2] - pos[:, 2:3]
        pull = mass * (dx**2 + dy**2 + dz**2 + softening**2) ** -1.5
        vel[:, 0] += dt * np.sum(pull * dx, axis=1)
        vel[:, 1] += dt * np.sum(pull * dy, axis=1)
        vel[:, 2] += dt * np.sum(pull * dz, axis=1)
        pos += dt * vel


def make_nbody(rng, n, steps):
    return rng.random((n, 3)), rng.random((n, 3)) - 0.5, rng.random(n) / n, 0.01, 0.1, steps


def mandelbrot(x, y, iterations):
    """For how many iterations each point of a grid stays within a radius of two."""
    c = x + 1j * y[:, None]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=np.int64)
    for _ in range(iterations):
        inside = np.abs(z) < 2
        counts[inside] += 1
        z[inside] = z[inside] ** 2 + c[inside]
    return counts


def make_mandelbrot(rng, width, height, iterations):
    return np.linspace(-2.05, 0.63, width), np.linspace(-1.17, 1.19, height), iterations


def normal_cdf(x):
    """Formula 26.2.17 of Abramowitz and Stegun."""
    t = 1 / (1 + 0.2316419 * np.abs(x))
    series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    series = t * (0.319381530 + t * (-0.356563782 + t * series))
    tail = np.exp(-0.5 * x**2) / np.sqrt(2 * np.pi) * series
    return np.where(x >= 0, 1 - tail, tail)


def black_scholes(spot, strike, years, rate, volatility):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    d2 = d1 - spread
    discounted = strike * np.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d2)
    put = call - spot + discounted
    return call, put


def make_black_scholes(rng, n):
    spot, strike = rng.uniform(50.0, 150.0, (2, n))
    return spot, strike, rng.uniform(0.1, 3.0, n), 0.03, rng.uniform(0.1, 0.6, n)


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def make_softmax(rng, batch, heads, length):
    return (8 * rng.random((batch, heads, length, length), dtype=np.float32),)


def convolution(images, filters, bias):
    """A layer of a convolutional network, channels last, without padding."""
    batch, height, width, _ = images.shape
    size, _, _, features = filters.shape
    out = np.empty((batch, height - size + 1, width - size + 1, features), dtype=images.dtype)
    for i in range(height - size + 1):
        for j in range(width - size + 1):
            patch = images[:, i : i + size, j : j + size, :, np.newaxis]
            out[:, i, j, :] = np.sum(patch * filters, axis=(1, 2, 3))
    return out + bias


def make_convolution(rng, batch, side, size, channels, features):
    shapes = (batch, side, side, channels), (size, size, channels, features), features
    return tuple(rng.random(shape, dtype=np.float32) for shape in shapes)


def spmv(indptr, indices, data, x):
    """A matrix in compressed sparse rows, times a vector."""
    y = np.empty(len(indptr) - 1)
    for i in range(len(y)):
        start, stop = indptr[i], indptr[i + 1]
        y[i] = data[start:stop] @ x[indices[start:stop]]
    return y


def make_spmv(rng, n, mean_length):
    indptr = np.zeros(n + 1, dtype=np.int32)
    indptr[1:] = np.cumsum(rng.integers(1, 2 * mean_length, n))
    indices = rng.integers(0, n, indptr[-1], dtype=np.int32)
    return indptr, indices, rng.random(indptr[-1]), rng.random(n)


def radial_binning(intensity, radius, bins):
    """The mean intensity in each of a detector's concentric rings."""
    width = radius.max() / bins
    profile = np.empty(bins)
    for i in range(bins):
        ring = (radius >= i * width) & (radius < (i + 1) * width)
        profile[i] = intensity[ring].mean()
    return profile


def make_radial_binning(rng, side, bins):
    y, x = np.indices((side, side))
    radius = np.hypot(x - 0.47 * side, y - 0.52 * side).ravel()
    return rng.random(side * side), radius, bins


def pairwise_distances(a, b):
    return np.sqrt(((a[:, np.newaxis, :] - b[np.newaxis, :, :]) ** 2).sum(axis=-1))


def make_pairwise_distances(rng, n, m, dimensions):
    return rng.random((n, dimensions)), rng.random((m, dimensions))


KERNELS = [
    ArrayKernel(nbody, make_nbody, (1000, 8), (200, 2), lambda n, t: 19 * n**2 * t),
    # Three tenths of the iterations are made, over this view.
    ArrayKernel(
        mandelbrot,
        make_mandelbrot,
        (700, 500, 60),
        (70, 50, 60),
        lambda w, h, t: 0.3 * 8 * w * h * t,
    ),
    ArrayKernel(black_scholes, make_black_scholes, (2_000_000,), (20_000,), lambda n: 54 * n),
    ArrayKernel(
        softmax, make_softmax, (25, 16, 256), (1, 4, 256), lambda b, h, n: 5 * b * h * n**2
    ),
    ArrayKernel(
        convolution,
        make_convolution,
        (8, 52, 3, 16, 32),
        (2, 12, 3, 16, 32),
        lambda b, n, k, c, f: 2 * b * (n - k + 1) ** 2 * k**2 * c * f,
    ),
    ArrayKernel(spmv, make_spmv, (50_000, 40), (500, 40), lambda n, length: 2 * n * length),
    ArrayKernel(
        radial_binning, make_radial_binning, (1000, 150), (200, 38), lambda n, t: 2 * n**2 * t
    ),
    ArrayKernel(
        pairwise_distances,
        make_pairwise_distances,
        (2000, 1800, 12),
        (200, 180, 12),
        lambda n, m, d: 3 * n * m * d,
    ),
]
