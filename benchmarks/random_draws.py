"""Times seeded simulations in plain Python, serial Numba, and autopar on one thread and on all."""

import math
import sys

import numpy as np

from benchmarks import loops
from benchmarks.harness import table
from benchmarks.harness.kernel import Kernel

GENES = 128


def darts(throws, rng):
    inside = 0
    for _ in range(throws):
        x, y = rng.random(), rng.random()
        if x * x + y * y <= 1.0:
            inside += 1
    return 4.0 * inside / throws


def asian_option(paths, rng):
    payoffs = np.empty(paths)
    for p in range(paths):
        price, running = 100.0, 0.0
        for _ in range(64):
            price *= math.exp(rng.normal(0.0001, 0.04))
            running += price
        payoffs[p] = max(running / 64 - 102.0, 0.0)
    return payoffs


def rosenbrock(x):
    total = 0.0
    for d in range(len(x) - 1):
        bend, miss = x[d + 1] - x[d] * x[d], 1.0 - x[d]
        total += 100.0 * bend * bend + miss * miss
    return total


def evolution(population, rng):
    size = len(population)
    scores = np.array([rosenbrock(individual) for individual in population])
    for _ in range(4):
        survivors = population.copy()
        for i in range(size):
            mutant = population[i] + 0.1 * rng.standard_normal(GENES)
            mate = population[rng.integers(0, size)]
            child = np.where(rng.random(GENES) < 0.9, mutant, mate)
            score = rosenbrock(child)
            if score < scores[i]:
                survivors[i], scores[i] = child, score
        population = survivors
    return population, scores


def bootstrap(sample, resamples, rng):
    medians = np.empty(resamples)
    for k in range(resamples):
        medians[k] = np.median(sample[rng.integers(0, len(sample), len(sample))])
    return medians


def langevin(particles, seed):
    np.random.seed(seed)
    x = np.zeros(particles)
    for _ in range(50):
        x += 0.01 * (x - x * x * x) + 0.1 * np.random.randn(particles)
    return x


def gamblers(runs):
    bets = np.zeros(runs, np.int64)
    for run in range(runs):
        np.random.seed(run)
        purse = 100
        while 0 < purse < 200:
            purse += 1 if np.random.random() < 0.5 else -1
            bets[run] += 1
    return bets


def seeded():
    return np.random.default_rng(5)


def kernel(function, make, size, small_size, helpers=()):
    # No port to `prange` draws the same numbers.
    return Kernel(function, function, make, size, small_size, compute_bound=True, helpers=helpers)


KERNELS = [
    kernel(darts, lambda n: (n, seeded()), 8_000_000, 60_000),
    kernel(asian_option, lambda n: (n, seeded()), 60_000, 1_000),
    kernel(
        evolution,
        lambda n: (seeded().uniform(-2, 2, (n, GENES)), seeded()),
        4096,
        256,
        [rosenbrock],
    ),
    kernel(bootstrap, lambda n: (seeded().normal(size=1001), n, seeded()), 6_000, 1_500),
    kernel(langevin, lambda n: (n, 5), 100_000, 50_000),
    kernel(gamblers, lambda n: (n,), 2_000, 40),
]
CONTENDERS = {name: loops.CONTENDERS[name] for name in ("numba", "1 thread", "autopar")}
RATIOS = [*loops.RATIOS[:2], table.Ratio("vs numba", of="autopar", over="numba")]


def main():
    options = loops.parse_options(loops.option_parser("random_draws", __doc__, rounds=5), KERNELS)
    return loops.with_empty_cache(lambda o: loops.run_suite(o, CONTENDERS, RATIOS), options)


if __name__ == "__main__":
    sys.exit(main())
