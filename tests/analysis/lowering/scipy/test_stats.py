"""The densities of `scipy.stats`."""

import numpy as np
from scipy import stats

from tests.support.agreement import assert_native
from tests.support.frames import Twins


def every_density(points, shapes):
    found = []
    for x in points:
        for a in shapes:
            normal = stats.norm.logpdf(x, 1, a), stats.norm.pdf(x, scale=a), stats.norm.cdf(x, a)
            flat = stats.uniform.logpdf(x, -1, a), stats.uniform.pdf(x), stats.expon.pdf(x, 0, a)
            skewed = stats.gamma.logpdf(x, a, scale=3), stats.gamma.pdf(x, a=a, loc=-1)
            others = stats.expon.logpdf(x), stats.beta.logpdf(x, a, 2)
            counts = stats.poisson.logpmf(x, a), stats.binom.logpmf(x, 7, a / 5, loc=1)
            found.append((normal, flat, skewed, others, counts))
    return found


def test_every_density_has_scipys_bits():
    rng, twins = np.random.default_rng(0), Twins(every_density)
    points = np.concatenate([rng.normal(0.5, 1, 20), [0, 1, 3, 9, np.nan]])
    assert twins.agree(lambda: (points, np.array([0.3, 1, 2.5, 6, -1, np.nan]))) == 1


def likelihood(counts, rates, distribution):
    total = 0.0
    for shift in range(3):
        total += stats.poisson.logpmf(counts, rates + shift).sum()
        total += distribution.logpdf(rates, counts, 2).sum()
    return total


def test_vectors_are_taken_element_by_element():
    rng, twins = np.random.default_rng(1), Twins(likelihood)
    counts, rates = rng.poisson(40, 50), rng.uniform(1, 60, 50)
    assert twins.agree(lambda: (counts, rates, stats.norm)) == 1
    twins.agree(lambda: (counts[:1], rates, stats.norm))
    clipped = type(stats.norm)(a=0.0, name="clipped")
    twins.agree(lambda: (counts, rates, clipped))


def tails_and_draws(grid, row, rng):
    for k in range(1, len(grid)):
        frozen = stats.norm(row, scale=k)
        tails = stats.norm.sf(grid.T), frozen.pdf(grid), stats.norm.ppf(grid[0, k], 1, k)
        drawn = stats.norm.rvs(row, k), stats.expon.rvs(size=2, random_state=rng)
        numbers = stats.poisson.pmf(k, 2.5), stats.uniform.rvs(2)
    return tails, drawn, numbers


def test_matrices_frozen_distributions_and_draws():
    def make():
        np.random.seed(2)
        grid = np.random.rand(4, 6)
        grid[0, :3] = 0.0, 1.0, 2.0
        return grid, np.arange(1, 7), np.random.default_rng(3)

    assert_native(tails_and_draws, make, parallel="never", strict=True)
