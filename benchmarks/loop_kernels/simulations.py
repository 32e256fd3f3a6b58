"""Loops that do much arithmetic on little data."""

import math

import numpy as np
from numba import parallel_chunksize, prange

from benchmarks.harness.kernel import Kernel
from benchmarks.harness.numba_peer import parallel, parallel_sums, serial


def mandelbrot(side, limit):
    counts = np.zeros((side, side), dtype=np.int64)
    for row in range(side):
        for column in range(side):
            cx = -2.0 + 2.6 * column / side
            cy = -1.0 + 2.3 * row / side
            x = y = 0.0
            steps = 0
            while steps < limit and x * x + y * y <= 4.0:
                x, y = x * x - y * y + cx, 2.0 * x * y + cy
                steps += 1
            counts[row, column] = steps
    return counts


@parallel
def mandelbrot_by_hand(side, limit):
    counts = np.empty((side, side), dtype=np.int64)
    with parallel_chunksize(4):  # rows differ in cost, so they are dealt out a few at a time
        for row in prange(side):
            cy = -1.0 + 2.3 * row / side
            for column in range(side):
                cx = -2.0 + 2.6 * column / side
                x = y = 0.0
                steps = 0
                while steps < limit and x * x + y * y <= 4.0:
                    x, y = x * x - y * y + cx, 2.0 * x * y + cy
                    steps += 1
                counts[row, column] = steps
    return counts


def nbody(positions, masses, softening):
    n = len(masses)
    accelerations = np.zeros((n, 3))
    for i in range(n):
        ax = ay = az = 0.0
        for j in range(n):
            if j != i:
                dx = positions[j, 0] - positions[i, 0]
                dy = positions[j, 1] - positions[i, 1]
                dz = positions[j, 2] - positions[i, 2]
                r2 = dx * dx + dy * dy + dz * dz + softening
                pull = masses[j] / (r2 * math.sqrt(r2))
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
        accelerations[i, 0] = ax
        accelerations[i, 1] = ay
        accelerations[i, 2] = az
    return accelerations


@parallel_sums
def nbody_by_hand(positions, masses, softening):
    n = len(masses)
    x, y, z = positions[:, 0].copy(), positions[:, 1].copy(), positions[:, 2].copy()
    accelerations = np.empty((n, 3))
    for i in prange(n):
        ax = ay = az = 0.0
        for j in range(n):  # with softening, a body's pull on itself is zero
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            r2 = dx * dx + dy * dy + dz * dz + softening
            pull = masses[j] / (r2 * math.sqrt(r2))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        accelerations[i, 0] = ax
        accelerations[i, 1] = ay
        accelerations[i, 2] = az
    return accelerations


def bodies(n):
    rng = np.random.default_rng(4)
    return rng.normal(size=(n, 3)), rng.random(n), 1e-3


def normal_cdf(x):
    return 0.5 * (1.0 + math.erf(x / math.sqrt(2.0)))


def black_scholes(spots, strikes, years, rate, volatility):
    prices = np.empty(len(spots))
    for i in range(len(spots)):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(spots[i] / strikes[i]) + (rate + 0.5 * volatility**2) * years[i]) / spread
        d2 = d1 - spread
        discount = math.exp(-rate * years[i])
        prices[i] = spots[i] * normal_cdf(d1) - strikes[i] * discount * normal_cdf(d2)
    return prices


@parallel
def price_calls(spots, strikes, years, rate, volatility, prices):
    drift, root_half = rate + 0.5 * volatility**2, math.sqrt(0.5)
    for i in prange(len(spots)):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(spots[i] / strikes[i]) + drift * years[i]) / spread
        gain = spots[i] * (1.0 + math.erf(d1 * root_half))
        cost = strikes[i] * math.exp(-rate * years[i]) * (1.0 + math.erf((d1 - spread) * root_half))
        prices[i] = 0.5 * (gain - cost)


def black_scholes_by_hand(spots, strikes, years, rate, volatility):
    prices = np.empty(len(spots))
    price_calls(spots, strikes, years, rate, volatility, prices)
    return prices


def option_book(n):
    rng = np.random.default_rng(5)
    return rng.uniform(50, 150, n), rng.uniform(50, 150, n), rng.uniform(0.2, 3, n), 0.03, 0.25


def damped_wave(x):
    return math.exp(-0.3 * x) * math.cos(2.0 * x)


def quadrature(start, stop, panels):
    """The midpoint rule."""
    width = (stop - start) / panels
    total = 0.0
    for i in range(panels):
        total += damped_wave(start + (i + 0.5) * width)
    return total * width


compiled_wave = serial(damped_wave)


@parallel_sums
def quadrature_by_hand(start, stop, panels):
    width = (stop - start) / panels
    total = 0.0
    for i in prange(panels):
        total += compiled_wave(start + (i + 0.5) * width)
    return total * width


def collatz(limit):
    """The most steps that a start below the limit takes to reach 1."""
    longest = 0
    for start in range(1, limit):
        value, steps = start, 0
        while value != 1:
            value = value // 2 if value % 2 == 0 else 3 * value + 1
            steps += 1
        longest = max(longest, steps)
    return longest


@parallel
def collatz_by_hand(limit):
    longest = 0
    with parallel_chunksize(2048):
        for start in prange(1, limit):
            value, steps = np.int64(start), 0
            while value != 1:
                value = 3 * value + 1 if value & 1 else value >> 1
                steps += 1
            longest = max(longest, steps)
    return longest


KERNELS = [
    Kernel(
        mandelbrot,
        mandelbrot_by_hand,
        lambda side: (side, 200),
        size=600,
        small_size=130,
        work=lambda side: side**2,
        compute_bound=True,
    ),
    Kernel(nbody, nbody_by_hand, bodies, 3500, 300, lambda n: n**2, compute_bound=True),
    Kernel(
        black_scholes,
        black_scholes_by_hand,
        option_book,
        size=1_000_000,
        small_size=80_000,
        compute_bound=True,
        helpers=(normal_cdf,),
    ),
    Kernel(
        quadrature,
        quadrature_by_hand,
        lambda panels: (0.0, 10.0, panels),
        size=3_000_000,
        small_size=600_000,
        compute_bound=True,
        helpers=(damped_wave,),
    ),
    Kernel(
        collatz,
        collatz_by_hand,
        lambda limit: (limit,),
        size=300_000,
        small_size=20_000,
        work=lambda limit: limit * math.log(limit),
        compute_bound=True,
    ),
]
