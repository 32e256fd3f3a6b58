"""Inputs and assertions for the tests of loops with indirect accesses."""

import numpy as np

from tests.support.agreement import assert_same


def threaded_patterns(report):
    loops = (loop for region in report["regions"] for loop in region["loops"])
    return {name for loop in loops if loop["parallel"] for name in loop["pattern"].split(" + ")}


def assert_strategy(name, fn, make_args, **options):
    assert name in threaded_patterns(assert_same(fn, make_args, **options))


def keys(count=3000, bins=200, seed=0):
    return np.random.default_rng(seed).integers(-bins, bins, count)


def floats(count=3000, seed=1):
    return np.random.default_rng(seed).normal(size=count)


def both_ends(first, second, amounts, out):
    moved = 0
    for i in range(len(first)):
        out[first[i]] += amounts[i]
        out[second[i]] -= amounts[i]
        moved += 1
    return moved


def smoothed_by_key(at, values, level):
    state = 1
    for i in range(len(at)):
        state = (state * 75 + 74) % 65537
        level[at[i]] = 0.5 * level[at[i]] + values[i] * state
    return state
