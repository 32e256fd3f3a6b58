"""Loops that update elements which the data picks."""

from functools import cache

import numba
import numpy as np
from numba import prange
from scipy import sparse

from benchmarks.harness.kernel import Kernel
from benchmarks.harness.numba_peer import parallel, serial
from benchmarks.irregular_kernels.inputs import (
    FULL,
    MEAN_DEGREE,
    SMALL,
    pattern,
    power_law,
    rows_of,
)


def histogram(keys, bins):
    counts = np.zeros(bins, np.int64)
    for key in keys:
        counts[key] += 1
    return counts


@parallel
def histogram_by_hand(keys, bins):
    threads = numba.get_num_threads()
    copies = np.zeros((threads, bins), np.int64)
    for t in prange(threads):
        counts = copies[t]
        for key in keys[t * len(keys) // threads : (t + 1) * len(keys) // threads]:
            counts[np.uint32(key)] += 1
    return copies.sum(axis=0)


def skewed_keys(count):
    return power_law(np.random.default_rng(2), 4096, count), 4096


def coo_product(rows, columns, values, x):
    y = np.zeros(len(x))
    for k in range(len(values)):
        y[rows[k]] += values[k] * x[columns[k]]
    return y


@parallel
def coo_product_by_hand(rows, columns, values, x):
    threads = numba.get_num_threads()
    copies = np.zeros((threads, len(x)))
    for t in prange(threads):
        y = copies[t]
        for k in range(t * len(values) // threads, (t + 1) * len(values) // threads):
            y[np.uint32(rows[k])] += values[k] * x[np.uint32(columns[k])]
    return copies.sum(axis=0)


def coo_product_in_scipy(rows, columns, values, x):
    return sparse.coo_array((values, (rows, columns)), shape=(len(x), len(x))) @ x


@cache
def entries(count):
    rng, n = np.random.default_rng(3), count // MEAN_DEGREE
    return power_law(rng, n, count), power_law(rng, n, count), rng.random(count), rng.random(n)


def relax_arcs(tails, heads, lengths, before):
    """One round of Bellman and Ford's method."""
    distance = before.copy()
    for k in range(len(lengths)):
        through = before[tails[k]] + lengths[k]
        if through < distance[heads[k]]:
            distance[heads[k]] = through
    return distance


@parallel
def relax_arcs_by_hand(tails, heads, lengths, before):
    threads = numba.get_num_threads()
    copies = np.empty((threads, len(before)))
    for t in prange(threads):
        distance = copies[t]
        distance[:] = before
        for k in range(t * len(lengths) // threads, (t + 1) * len(lengths) // threads):
            head = np.uint32(heads[k])
            distance[head] = min(distance[head], before[np.uint32(tails[k])] + lengths[k])
    least = np.empty(len(before))
    for v in prange(len(before)):
        least[v] = copies[:, v].min()
    return least


def add_triangle(nodes, corners, indptr, indices, stiffness):
    p, q, r = corners[0], corners[1], corners[2]
    dx = (nodes[q, 1] - nodes[r, 1], nodes[r, 1] - nodes[p, 1], nodes[p, 1] - nodes[q, 1])
    dy = (nodes[r, 0] - nodes[q, 0], nodes[p, 0] - nodes[r, 0], nodes[q, 0] - nodes[p, 0])
    area = abs(dx[0] * dy[1] - dx[1] * dy[0]) / 2
    for a in range(3):
        for b in range(3):
            slot = indptr[corners[a]]
            while indices[slot] != corners[b]:
                slot += 1
            stiffness[slot] += (dx[a] * dx[b] + dy[a] * dy[b]) / (4 * area)


def mesh_assembly(nodes, triangles, indptr, indices):
    stiffness = np.zeros(len(indices))
    for corners in triangles:
        add_triangle(nodes, corners, indptr, indices, stiffness)
    return stiffness


_add_triangle = serial(add_triangle)


@parallel
def mesh_assembly_by_hand(nodes, triangles, indptr, indices):
    threads, count = numba.get_num_threads(), len(triangles)
    copies = np.zeros((threads, len(indices)))
    for t in prange(threads):
        for k in range(t * count // threads, (t + 1) * count // threads):
            _add_triangle(nodes, triangles[k], indptr, indices, copies[t])
    return copies.sum(axis=0)


@cache
def mesh(updates):
    """A jittered grid of triangles, numbered at random. Each makes nine updates."""
    rng, side = np.random.default_rng(4), int((updates / 18) ** 0.5) + 1
    places = np.indices((side, side)).reshape(2, -1).T + rng.uniform(-0.2, 0.2, (side**2, 2))
    number = rng.permutation(side**2).reshape(side, side).astype(np.int32)
    a, b, c, d = number[:-1, :-1], number[1:, :-1], number[1:, 1:], number[:-1, 1:]
    triangles = rng.permutation(np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3))
    rows, columns = np.repeat(triangles, 3, axis=1).ravel(), np.tile(triangles, 3).ravel()
    nodes = places[np.argsort(number.ravel())]
    return nodes, triangles, *rows_of(pattern(side**2, rows, columns))


KERNELS = [
    Kernel(histogram, histogram_by_hand, skewed_keys, 2 * FULL, 5 * SMALL),
    Kernel(coo_product, coo_product_by_hand, entries, FULL, SMALL),
    Kernel(relax_arcs, relax_arcs_by_hand, entries, FULL, SMALL),
    Kernel(mesh_assembly, mesh_assembly_by_hand, mesh, FULL, SMALL, helpers=(add_triangle,)),
]
IN_SCIPY = {coo_product: coo_product_in_scipy}
