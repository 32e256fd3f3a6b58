"""An evolution strategy, written one individual at a time and run over the whole population.

Every generation has the very bits that the plain function gives it.
"""

import os
import sys
import time

import numpy as np

from autopar import autopar, explain

# By default, calls run in CPython until a helper process has compiled them. This script times its
# first few calls, so it has the first one wait for the kernel.
os.environ.setdefault("AUTOPAR_COMPILE", "wait")


def rosenbrock(x):
    total = 0.0
    for d in range(len(x) - 1):
        bend, miss = x[d + 1] - x[d] * x[d], 1.0 - x[d]
        total += 100.0 * bend * bend + miss * miss
    return total


def mutate(individual, sigma, rng):
    return individual + sigma * rng.standard_normal(len(individual))


def cross(mutant, mate, rng):
    return np.where(rng.random(len(mutant)) < 0.9, mutant, mate)


def select(parent, parent_score, child):
    score = rosenbrock(child)
    return (child, score) if score < parent_score else (parent, parent_score)


@autopar
def evolve(population, generations, sigma, rng):
    scores = np.array([rosenbrock(individual) for individual in population])
    best = []
    for _ in range(generations):
        survivors = np.empty_like(population)
        for i, individual in enumerate(population):
            mutant = mutate(individual, sigma, rng)
            child = cross(mutant, population[rng.integers(len(population))], rng)
            survivors[i], scores[i] = select(individual, scores[i], child)
        population = survivors
        best.append(scores.min())
        sigma *= 0.97
    return population, best


def timed(function):
    """All that a run leaves behind, and its seconds."""
    rng = np.random.default_rng(1)
    population = rng.uniform(-2.0, 2.0, (4096, 128))
    started = time.perf_counter()
    population, best = function(population, 2, 0.1, rng)
    seconds = time.perf_counter() - started
    return (best, population.tobytes(), rng.bit_generator.state), seconds


def main():
    expected, plain_seconds = timed(evolve.__wrapped__)
    runs = [timed(evolve) for _ in range(4)]
    same = all(result == expected for result, _ in runs)
    report = explain(evolve)
    parallel = any(region["parallel"] for region in report.to_dict()["regions"])

    print(report)
    print(f"best scores:   {', '.join(f'{score:.1f}' for score in expected[0])}")
    print(f"speed-up:      {plain_seconds / min(seconds for _, seconds in runs):.1f}x")
    print(f"same result:   {'yes' if same else 'NO'}")
    print(f"several cores: {'yes' if parallel else 'no'}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
