"""Graph algorithms."""

import numba
import numpy as np
from numba import prange
from scipy.sparse import csgraph

from benchmarks.harness.kernel import Kernel
from benchmarks.harness.numba_peer import parallel, serial
from benchmarks.irregular_kernels.inputs import FULL, SMALL, as_matrix, rows_of, undirected

_BLOCKS = 256


def pagerank_pull(indptr, indices, damping, rounds):
    n = len(indptr) - 1
    degree = indptr[1:] - indptr[:-1]
    rank = np.full(n, 1 / n)
    for _ in range(rounds):
        share = rank / degree
        for v in range(n):
            incoming = 0.0
            for edge in range(indptr[v], indptr[v + 1]):
                incoming += share[indices[edge]]
            rank[v] = (1 - damping) / n + damping * incoming
    return rank


@parallel
def pagerank_pull_by_hand(indptr, indices, damping, rounds):
    n = len(indptr) - 1
    rank, share = np.full(n, 1 / n), np.empty(n)
    for _ in range(rounds):
        for v in prange(n):
            share[v] = rank[v] / (indptr[v + 1] - indptr[v])
        for v in prange(n):
            incoming = 0.0
            for u in indices[indptr[v] : indptr[v + 1]]:
                incoming += share[np.uint32(u)]
            rank[v] = (1 - damping) / n + damping * incoming
    return rank


def pagerank_push(indptr, indices, damping, rounds):
    n = len(indptr) - 1
    rank = np.full(n, 1 / n)
    for _ in range(rounds):
        received = np.zeros(n)
        for u in range(n):
            share = rank[u] / (indptr[u + 1] - indptr[u])
            for edge in range(indptr[u], indptr[u + 1]):
                received[indices[edge]] += share
        rank = (1 - damping) / n + damping * received
    return rank


@parallel
def pagerank_push_by_hand(indptr, indices, damping, rounds):
    n, threads = len(indptr) - 1, numba.get_num_threads()
    cuts = np.searchsorted(indptr, np.arange(threads + 1) * indptr[-1] // threads)
    rank, copies = np.full(n, 1 / n), np.zeros((threads, n))
    for _ in range(rounds):
        for t in prange(threads):
            received = copies[t]
            for u in range(cuts[t], cuts[t + 1]):
                share = rank[u] / (indptr[u + 1] - indptr[u])
                for v in indices[indptr[u] : indptr[u + 1]]:
                    received[np.uint32(v)] += share
        for v in prange(n):
            total = 0.0
            for t in range(threads):
                total += copies[t, v]
                copies[t, v] = 0.0
            rank[v] = (1 - damping) / n + damping * total
    return rank


def pagerank_in_scipy(indptr, indices, damping, rounds):
    n, matrix, degree = len(indptr) - 1, as_matrix(indptr, indices), np.diff(indptr)
    rank = np.full(n, 1 / n)
    for _ in range(rounds):
        rank = (1 - damping) / n + damping * (matrix @ (rank / degree))
    return rank


def triangles_at(indptr, indices, u):
    found = 0
    for edge in range(indptr[u], indptr[u + 1]):
        v = indices[edge]
        if v >= u:
            break
        i, j = indptr[u], indptr[v]
        while i < edge and j < indptr[v + 1]:
            if indices[i] < indices[j]:
                i += 1
            elif indices[i] > indices[j]:
                j += 1
            else:
                found += 1
                i += 1
                j += 1
    return found


def triangle_count(indptr, indices):
    triangles = 0
    for u in range(len(indptr) - 1):
        triangles += triangles_at(indptr, indices, u)
    return triangles


_triangles_at = serial(triangles_at)


@parallel
def triangle_count_by_hand(indptr, indices):
    triangles = 0
    for block in prange(_BLOCKS):
        for u in range(block, len(indptr) - 1, _BLOCKS):
            triangles += _triangles_at(indptr, indices, u)
    return triangles


def bfs(indptr, indices, source):
    distance = np.full(len(indptr) - 1, -1, np.int32)
    distance[source] = 0
    frontier, level = np.full(1, source, np.int32), 0
    while len(frontier):
        level += 1
        reached = []
        for u in frontier:
            for v in indices[indptr[u] : indptr[u + 1]]:
                if distance[v] < 0:
                    distance[v] = level
                    reached.append(v)
        frontier = np.array(reached, np.int32)
    return distance


@parallel
def _visit(indptr, indices, frontier, distance, level):
    for k in prange(len(frontier)):
        for v in indices[indptr[frontier[k]] : indptr[frontier[k] + 1]]:
            if distance[np.uint32(v)] < 0:
                distance[np.uint32(v)] = level


def bfs_by_hand(indptr, indices, source):
    """Threads race to write the same level, and the next frontier is read off the distances."""
    distance = np.full(len(indptr) - 1, -1, np.int32)
    distance[source] = level = 0
    while len(frontier := np.flatnonzero(distance == level)):
        level += 1
        _visit(indptr, indices, frontier, distance, level)
    return distance


def bfs_in_scipy(indptr, indices, source):
    matrix = as_matrix(indptr, indices)
    return csgraph.dijkstra(matrix, indices=source, unweighted=True).astype(np.int32)


def ranking(edges):
    return *rows_of(undirected(edges)), 0.85, 5


def searching(edges):
    return *rows_of(undirected(edges)), 0


def mild_graph(edges):
    """Counting triangles takes time as the square of a hub's degree."""
    return rows_of(undirected(edges, mean_degree=8, skew=1.5))


KERNELS = [
    Kernel(pagerank_pull, pagerank_pull_by_hand, ranking, FULL, SMALL),
    Kernel(pagerank_push, pagerank_push_by_hand, ranking, FULL, SMALL),
    Kernel(
        triangle_count, triangle_count_by_hand, mild_graph, FULL, SMALL, helpers=(triangles_at,)
    ),
    Kernel(bfs, bfs_by_hand, searching, FULL, SMALL),
]
IN_SCIPY = {
    pagerank_pull: pagerank_in_scipy,
    pagerank_push: pagerank_in_scipy,
    bfs: bfs_in_scipy,
}
