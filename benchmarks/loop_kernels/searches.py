"""Loops that look for a position."""

import math

import numpy as np
from numba import get_num_threads, prange

from benchmarks.harness.kernel import Kernel
from benchmarks.harness.numba_peer import block_edges, parallel, parallel_sums, serial

SEARCH_BLOCK = 1 << 17


def argmin(values):
    where, least = -1, math.inf
    for i in range(len(values)):
        if values[i] < least:
            where, least = i, values[i]
    return where


@parallel
def block_argmins(values, edges):
    places = np.empty(len(edges) - 1, dtype=np.int64)
    for b in prange(len(places)):
        block = values[edges[b] : edges[b + 1]]
        where, least = 0, math.inf
        for start in range(0, len(block), 512):
            # A count vectorises and a running minimum does not; few pieces hold a new minimum.
            piece = block[start : start + 512]
            smaller = 0
            for i in range(len(piece)):
                smaller += piece[i] < least
            if smaller:
                for i in range(len(piece)):
                    if piece[i] < least:
                        where, least = start + i, piece[i]
        places[b] = edges[b] + where
    return places


def argmin_by_hand(values):
    places = block_argmins(values, block_edges(len(values)))
    return places[values[places].argmin()]


def first_match(values, threshold):
    for i in range(len(values)):
        if values[i] > threshold:
            return i
    return -1


@serial
def first_above(block, threshold):
    # A count vectorises and an early exit does not.
    count = 0
    for i in range(len(block)):
        count += block[i] > threshold
    if count:
        for i in range(len(block)):
            if block[i] > threshold:
                return i
    return -1


@parallel
def first_match_by_hand(values, threshold):
    """One block for each thread at a time, so that little is read past the match."""
    found = np.empty(get_num_threads(), dtype=np.int64)
    for start in range(0, len(values), len(found) * SEARCH_BLOCK):
        for b in prange(len(found)):
            first = start + b * SEARCH_BLOCK
            found[b] = first_above(values[first : first + SEARCH_BLOCK], threshold)
        for k in range(len(found)):
            if found[k] >= 0:
                return start + k * SEARCH_BLOCK + found[k]
    return -1


def late_spikes(n):
    values = np.random.default_rng(11).random(n)
    values[[n * 8 // 10, n * 9 // 10]] = 2.0
    return values, 1.5


def kmeans_assign(points, centres):
    """The number of the centre nearest to each point."""
    labels = np.empty(len(points), dtype=np.int64)
    for i in range(len(points)):
        nearest, least = -1, math.inf
        for c in range(len(centres)):
            distance = 0.0
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[c, d]) ** 2
            if distance < least:
                nearest, least = c, distance
        labels[i] = nearest
    return labels


@parallel_sums
def kmeans_assign_by_hand(points, centres):
    labels = np.empty(len(points), dtype=np.int64)
    for i in prange(len(points)):
        nearest, least = -1, math.inf
        for c in range(len(centres)):
            distance = 0.0
            for d in range(points.shape[1]):
                gap = points[i, d] - centres[c, d]
                distance += gap * gap
            if distance < least:
                nearest, least = c, distance
        labels[i] = nearest
    return labels


def points_and_centres(n):
    rng = np.random.default_rng(12)
    return rng.normal(size=(n, 16)), rng.normal(size=(32, 16))


KERNELS = [
    Kernel(
        argmin,
        argmin_by_hand,
        lambda n: (np.random.default_rng(13).random(n),),
        size=24_000_000,
        small_size=1_500_000,
    ),
    Kernel(first_match, first_match_by_hand, late_spikes, 30_000_000, 1_800_000),
    Kernel(
        kmeans_assign, kmeans_assign_by_hand, points_and_centres, 150_000, 800, compute_bound=True
    ),
]
