"""Loops that carry a value from one iteration to the next. The ports work block by block."""

import numpy as np
from numba import prange

from benchmarks.harness.kernel import Kernel
from benchmarks.harness.numba_peer import block_edges, parallel, parallel_sums


def prefix_sum(values):
    sums = np.empty(len(values))
    total = 0.0
    for i in range(len(values)):
        total += values[i]
        sums[i] = total
    return sums


@parallel_sums
def block_sums(values, edges):
    sums = np.empty(len(edges) - 1)
    for b in prange(len(sums)):
        block = values[edges[b] : edges[b + 1]]
        total = 0.0
        for i in range(len(block)):
            total += block[i]
        sums[b] = total
    return sums


@parallel
def scan_blocks(values, edges, offsets, sums):
    for b in prange(len(edges) - 1):
        block, out = values[edges[b] : edges[b + 1]], sums[edges[b] : edges[b + 1]]
        total = offsets[b]
        for i in range(len(block)):
            total += block[i]
            out[i] = total


def prefix_sum_by_hand(values):
    edges, sums = block_edges(len(values)), np.empty(len(values))
    offsets = np.concatenate([[0.0], block_sums(values, edges).cumsum()])
    scan_blocks(values, edges, offsets, sums)
    return sums


def kadane(changes):
    """The largest sum of a run of neighbours, which may be empty."""
    best = ending_here = 0
    for change in changes:
        ending_here = max(ending_here + change, 0)
        best = max(best, ending_here)
    return best


@parallel
def summarise_runs(changes, edges):
    """For each block: its total, its best prefix, its best suffix and its best run."""
    summaries = np.empty((len(edges) - 1, 4), dtype=np.int64)
    for b in prange(len(summaries)):
        block = changes[edges[b] : edges[b + 1]]
        total = highest = lowest = best = 0
        for i in range(len(block)):
            total += block[i]
            highest = max(highest, total)
            lowest = min(lowest, total)
            best = max(best, total - lowest)
        summaries[b, 0] = total
        summaries[b, 1] = highest
        summaries[b, 2] = total - lowest
        summaries[b, 3] = best
    return summaries


def kadane_by_hand(changes):
    best = ending_here = 0
    for total, prefix, suffix, inside in summarise_runs(changes, block_edges(len(changes))):
        best = max(best, inside, ending_here + prefix)
        ending_here = max(suffix, ending_here + total)
    return best


def ordered_filter(values, threshold):
    kept = []
    for value in values:
        if value > threshold:
            kept.append(value)
    return np.array(kept)


@parallel
def count_above(values, threshold, edges):
    counts = np.empty(len(edges) - 1, dtype=np.int64)
    for b in prange(len(counts)):
        block = values[edges[b] : edges[b + 1]]
        count = 0
        for i in range(len(block)):
            count += block[i] > threshold
        counts[b] = count
    return counts


@parallel
def pack_above(values, threshold, edges, offsets, kept):
    for b in prange(len(edges) - 1):
        block, out = values[edges[b] : edges[b + 1]], kept[offsets[b] : offsets[b + 1]]
        read = written = np.uint64(0)
        # Storing every value and advancing past the kept ones leaves no branch to mispredict.
        while written < np.uint64(len(out)):
            value = block[read]
            out[written] = value
            written += np.uint64(value > threshold)
            read += np.uint64(1)


def ordered_filter_by_hand(values, threshold):
    edges = block_edges(len(values))
    offsets = np.concatenate([[0], count_above(values, threshold, edges).cumsum()])
    kept = np.empty(offsets[-1])
    pack_above(values, threshold, edges, offsets, kept)
    return kept


def uniform(n):
    return np.random.default_rng(9).random(n)


def gains_and_losses(n):
    return (np.random.default_rng(10).integers(-100, 101, n),)


KERNELS = [
    Kernel(prefix_sum, prefix_sum_by_hand, lambda n: (uniform(n),), 10_000_000, 800_000),
    Kernel(kadane, kadane_by_hand, gains_and_losses, 16_000_000, 400_000),
    Kernel(
        ordered_filter, ordered_filter_by_hand, lambda n: (uniform(n), 0.7), 8_000_000, 1_200_000
    ),
]
