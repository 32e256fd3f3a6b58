"""The application kernels in Numba."""

import numpy as np
from numba import prange

from benchmarks.array_ports.numba_settings import parallel, serial


@parallel
def nbody(pos, vel, mass, dt, softening, steps):
    for _ in range(steps):
        x, y, z = pos[:, 0].copy(), pos[:, 1].copy(), pos[:, 2].copy()
        for i in prange(len(mass)):
            ax = ay = az = 0.0
            for j in range(len(mass)):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                squared = dx * dx + dy * dy + dz * dz + softening * softening
                pull = mass[j] / (squared * np.sqrt(squared))
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
            for axis, acceleration in enumerate((ax, ay, az)):
                vel[i, axis] += dt * acceleration
                pos[i, axis] += dt * vel[i, axis]


@parallel
def escape_counts(x, y, iterations, counts):
    for i in prange(len(y)):
        for j in range(len(x)):
            re = im = 0.0
            count = 0
            while count < iterations and re * re + im * im < 4.0:
                re, im = re * re - im * im + x[j], 2 * re * im + y[i]
                count += 1
            counts[i, j] = count


def mandelbrot(x, y, iterations):
    counts = np.empty((len(y), len(x)), dtype=np.int64)
    escape_counts(x, y, iterations, counts)
    return counts


@serial
def normal_cdf(x):
    t = 1 / (1 + 0.2316419 * abs(x))
    series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    series = t * (0.319381530 + t * (-0.356563782 + t * series))
    tail = np.exp(-0.5 * x * x) * (1 / np.sqrt(2 * np.pi)) * series
    return 1 - tail if x >= 0 else tail


@parallel
def price(spot, strike, years, rate, volatility, call, put):
    for i in prange(len(spot)):
        spread = volatility[i] * np.sqrt(years[i])
        d1 = (np.log(spot[i] / strike[i]) + (rate + 0.5 * volatility[i] ** 2) * years[i]) / spread
        discounted = strike[i] * np.exp(-rate * years[i])
        call[i] = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
        put[i] = call[i] - spot[i] + discounted


def black_scholes(spot, strike, years, rate, volatility):
    call, put = np.empty_like(spot), np.empty_like(spot)
    price(spot, strike, years, rate, volatility, call, put)
    return call, put


@parallel
def softmax_rows(scores, out):
    for i in prange(len(scores)):
        row, weights = scores[i], out[i]
        largest, total = row[0], np.float32(0)
        for j in range(len(row)):
            largest = max(largest, row[j])
        for j in range(len(row)):
            weights[j] = np.exp(row[j] - largest)
        for j in range(len(row)):
            total += weights[j]
        for j in range(len(row)):
            weights[j] /= total


def softmax(scores):
    out = np.empty_like(scores)
    softmax_rows(scores.reshape(-1, scores.shape[-1]), out.reshape(-1, scores.shape[-1]))
    return out


@parallel
def convolve(lines, weights, bias, channels, out):
    """A row of a patch is contiguous, so each feature is a sum of a few long dot products."""
    batch, height, width, features = out.shape
    _, size, span = weights.shape
    for row in prange(batch * height):
        b, i = divmod(np.int64(row), height)
        patch = np.empty(size * span, dtype=np.float32)
        flat = weights.reshape(features, size * span)
        for j in range(width):
            for p in range(size):
                source, target = lines[b, i + p, j * channels :], patch[p * span :]
                for k in range(span):
                    target[k] = source[k]
            for f in range(features):
                total = bias[f]
                for k in range(len(patch)):
                    total += patch[k] * flat[f, k]
                out[b, i, j, f] = total


def convolution(images, filters, bias):
    batch, height, width, channels = images.shape
    size, _, _, features = filters.shape
    out = np.empty((batch, height - size + 1, width - size + 1, features), dtype=images.dtype)
    weights = np.moveaxis(filters, -1, 0).copy().reshape(features, size, -1)
    convolve(images.reshape(batch, height, -1), weights, bias, channels, out)
    return out


@parallel
def spmv(indptr, indices, data, x):
    y = np.empty(len(indptr) - 1)
    for i in prange(len(y)):
        total = 0.0
        # Unsigned indices need no test for a negative one.
        for k in range(np.uint32(indptr[i]), np.uint32(indptr[i + 1])):
            total += data[k] * x[np.uint32(indices[k])]
        y[i] = total
    return y


@parallel
def ring_means(intensity, radius, width, bins):
    profile = np.empty(bins)
    for i in prange(bins):
        inner, outer = i * width, (i + 1) * width
        total, count = 0.0, 0
        for k in range(len(radius)):
            value, inside = intensity[k], (radius[k] >= inner) & (radius[k] < outer)
            total += value if inside else 0.0
            count += inside
        profile[i] = total / count
    return profile


def radial_binning(intensity, radius, bins):
    return ring_means(intensity, radius, radius.max() / bins, bins)


@parallel
def distances(a, coordinates, out):
    for i in prange(len(a)):
        row = out[i]
        for j in range(len(row)):
            row[j] = 0.0
        for k in range(len(coordinates)):
            here, there = a[i, k], coordinates[k]
            for j in range(len(row)):
                row[j] += (here - there[j]) ** 2
        for j in range(len(row)):
            row[j] = np.sqrt(row[j])


def pairwise_distances(a, b):
    out = np.empty((len(a), len(b)))
    distances(a, b.T.copy(), out)
    return out
