"""`prange` loops with and without races. The expectations are model-labelled."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np
from numba import prange
from numba.typed import List

N = 300


@dataclass(frozen=True)
class Case:
    function: Callable
    make_args: Callable
    races: dict  # the remedy for each array or variable that races
    expect: str  # how it runs under @autopar

    @property
    def name(self):
        return self.function.__name__


RACING, CLEAN = [], []


def racing(make_args, expect="parallel", **races):
    def register(function):
        RACING.append(Case(function, make_args, races, expect))
        return function

    return register


def clean(make_args, expect="parallel"):
    def register(function):
        CLEAN.append(Case(function, make_args, {}, expect))
        return function

    return register


def floats(*shape):
    return np.random.default_rng(shape).random(shape or N)


def keys(most=16, count=N):
    return np.random.default_rng(most).integers(0, most, count)


def shifted_views():
    memory = floats(N + 1)
    return memory[:-1], memory[1:]


def same_twice():
    return (floats(),) * 2


def halves_of_words():
    words = np.arange(N, dtype=np.int64)
    return words, words.view(np.int32)


def graph(nodes=N, degree=4):
    return np.arange(0, nodes * degree + 1, degree), keys(nodes, nodes * degree)


@numba.njit
def bump(counts, k):
    counts[k] += 1


# Histograms


@racing(lambda: (keys(),), counts="reduce")
def histogram(k):
    counts = np.zeros(16, np.int64)
    for i in prange(len(k)):
        counts[k[i]] += 1
    return counts


@racing(lambda: (floats(), floats(N + 1), np.zeros((8, 8))), grid="reduce")
def weighted_grid(x, y, grid):
    for i in numba.prange(len(x)):
        grid[int(x[i] * 8), int(y[i] * 8)] += x[i] * y[i]


@racing(lambda: (keys(256, 1200).astype(np.uint8).reshape(40, 30),), levels="reduce")
def image_levels(image):
    levels = np.zeros(256, np.int32)
    for row in prange(image.shape[0]):
        for column in range(image.shape[1]):
            levels[image[row, column]] += 1
    return levels


@racing(lambda: (floats(40, 6),), totals="reduce")
def column_sums(a):
    totals = np.zeros(a.shape[1])
    for i in prange(a.shape[0]):
        totals[:] += a[i]
    return totals


@racing(lambda: (floats(60),), force="reduce")
def pair_forces(x):
    force = np.zeros(len(x))
    for i in prange(len(x)):
        for j in range(i):
            pull = math.tanh(x[i] - x[j])
            force[i] -= pull
            force[j] += pull
    return force


@racing(lambda: (keys(), np.zeros(16, np.int64)), counts="reduce")
def histogram_in_a_helper(k, counts):
    for i in prange(len(k)):
        bump(counts, k[i])


@racing(lambda: (floats(), np.zeros(1)), total="reduce")
def total_in_an_element(x, total):
    for i in prange(len(x)):
        total[0] += x[i]


# Shared scratch


@racing(lambda: (floats(40, 20),), scratch="privatise")
def shared_scratch(a):
    scratch, out = np.empty(a.shape[1]), np.empty(a.shape[0])
    for i in prange(a.shape[0]):
        for j in range(a.shape[1]):
            scratch[j] = a[i, j] * a[i, j]
        total = 0.0
        for j in range(a.shape[1]):
            total += scratch[j] * scratch[-1 - j]
        out[i] = total
    return out


@racing(lambda: (keys(8, 800).reshape(40, 20), np.zeros(8, np.int64)), votes="privatise")
def scratch_counts(labels, votes):
    winners = np.empty(len(labels), np.int64)
    for i in prange(len(labels)):
        votes[:] = 0
        for label in labels[i]:
            votes[label] += 1
        winners[i] = votes.argmax()
    return winners


@racing(lambda: (floats(), np.zeros(2)), point="privatise")
def scratch_point(angles, point):
    out = np.empty(len(angles))
    for i in prange(len(angles)):
        point[0], point[1] = math.cos(angles[i]), math.sin(angles[i])
        out[i] = point[0] * point[1]
    return out


# Carried dependences


@racing(lambda: (keys(),), x="serial")
def running_sum(x):
    for i in prange(1, len(x)):
        x[i] += x[i - 1]


@racing(lambda: (floats(),), out="serial")
def heavy_then_recurrence(x):
    out = np.zeros(len(x))
    for i in prange(1, len(x)):
        drive = math.exp(math.sin(x[i])) + math.log1p(x[i])
        out[i] = abs(out[i - 1] - drive)
    return out


@racing(lambda: (floats(),), a="split")
def reads_the_one_before(x):
    a, b = np.zeros(len(x)), np.zeros(len(x))
    for i in prange(1, len(x)):
        a[i] = math.sqrt(x[i])
        b[i] = a[i] - a[i - 1]
    return b


@racing(lambda: (floats(),), x="split")
def reads_the_one_after(x):
    for i in prange(len(x) - 1):
        x[i] = math.exp(x[i + 1])


@racing(lambda: (floats(30, 30),), grid="serial")
def relaxes_in_place(grid):
    for i in prange(1, grid.shape[0] - 1):
        for j in range(1, grid.shape[1] - 1):
            grid[i, j] = (grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]) / 4


@racing(lambda: (floats(),), previous="serial")
def remembers_the_last(x):
    out, previous = np.empty(len(x)), 0.0
    for i in prange(len(x)):
        out[i] = x[i] - previous
        previous = x[i]
    return out


@racing(lambda: (floats(),), best="serial", where="last write wins")
def best_so_far(x):
    best, where = -1.0, -1
    for i in prange(len(x)):
        if x[i] > best:
            best, where = x[i], i
    return where


@racing(lambda: (floats(), keys(N) * np.arange(N) // N), depth="color")
def follows_parents(weight, parent):
    depth = np.zeros(len(weight))
    for i in prange(len(weight)):
        depth[i] = depth[parent[i]] * 0.5 + weight[i]
    return depth


# Aliased arguments


@racing(shifted_views, "compiled", source="guard")
def overlapping_views(source, target):
    for i in prange(len(source)):
        target[i] = source[i] * 0.5 + 1


@racing(same_twice, "compiled", source="guard")
def reverses_into_itself(source, target):
    for i in prange(len(source)):
        target[i] = source[len(source) - 1 - i]


@racing(halves_of_words, "compiled", halves="guard")
def views_of_two_widths(words, halves):
    for i in prange(len(words)):
        words[i] = halves[i] + 1


# The last write wins


@racing(lambda: (keys(), floats()), latest="last write wins")
def latest_for_each_key(k, x):
    latest = np.zeros(16)
    for i in prange(len(k)):
        latest[k[i]] = math.exp(x[i]) + i
    return latest


@racing(lambda: (floats(),), out="last write wins")
def halves_the_index(x):
    out = np.zeros(len(x))
    for i in prange(len(x)):
        out[i // 2] = math.sin(x[i])
    return out


@racing(lambda: (floats(),), found="last write wins")
def sets_a_flag(x):
    found = False
    for i in prange(len(x)):
        if x[i] > 0.9:
            found = True
    return found


@racing(lambda: (floats(), 6), out="last write wins")
def strides_around(x, step):
    out = np.zeros(len(x))
    for i in prange(len(x)):
        out[i * step % len(x)] = x[i]
    return out


# Frontiers


@racing(lambda: (*graph(), np.arange(40)), distance="color", size="serial")
def expands_a_frontier(starts, targets, frontier):
    distance = np.full(len(starts) - 1, -1)
    following, size = np.zeros(len(starts), np.int64), np.zeros(1, np.int64)
    for i in prange(len(frontier)):
        for edge in range(starts[frontier[i]], starts[frontier[i] + 1]):
            if distance[targets[edge]] < 0:
                distance[targets[edge]] = 1
                following[size[0]] = targets[edge]
                size[0] += 1
    return distance, following, size


@racing(lambda: (floats(),), count="serial")
def compacts(x):
    out, count = np.zeros(len(x)), 0
    for i in prange(len(x)):
        if x[i] > 0.5:
            out[count] = x[i]
            count += 1
    return out[:count]


@racing(lambda: (floats(),), kept="split")
def appends(x):
    kept = []
    for i in prange(len(x)):
        if x[i] > 0.5:
            kept.append(i)
    return kept


@racing(lambda: (keys(40), keys(41) % 40, floats()), distance="color")
def relaxes_edges(source, target, length):
    distance = np.arange(40.0)
    for e in prange(len(source)):
        if distance[source[e]] + length[e] < distance[target[e]]:
            distance[target[e]] = distance[source[e]] + length[e]
    return distance


@racing(lambda: (floats(20, 20),), out="reduce")
def every_axis_is_parallel(a):
    out = np.zeros(20)
    for i, j in numba.pndindex(a.shape):
        out[i] += a[i, j]
    return out


# Clean


@clean(lambda: (floats(), floats(N + 1)))
def elementwise(x, y):
    out = np.empty_like(x)
    for i in prange(len(x)):
        out[i] = 2 * x[i] + y[i + 1]
    return out


@clean(lambda: (floats(),))
def reductions(x):
    total, rest, product, least, most = 0.0, 9.0, 1.0, 9.0, 0.0
    for i in prange(len(x)):
        total += x[i]
        rest = rest - x[i]
        product *= 1 + x[i] / 100
        least = min(least, x[i])
        most = max(x[i], most)
    return total, rest, product, least, most


@clean(lambda: (floats(20, 20),))
def counts_in_an_inner_loop(a):
    count = 0
    for i in prange(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] > 0.5:
                count += 1
    return count


@clean(lambda: (floats(40, 6),))
def reduces_a_whole_array(a):
    totals = np.zeros(a.shape[1])
    for i in prange(a.shape[0]):
        totals += a[i, : len(totals)]
    return totals


@clean(lambda: (floats(40, 6),), "compiled")
def rebinds_a_reduced_array(a):
    totals = np.zeros(a.shape[1])
    for i in prange(a.shape[0]):
        totals = totals + a[i]
    return totals


@clean(lambda: (floats(40, 20),))
def scratch_inside(a):
    out = np.empty(len(a))
    for i in prange(len(a)):
        scratch = np.zeros(a.shape[1], np.float64)
        scratch += a[i]
        out[i] = (scratch * scratch[::-1]).sum()
    return out


@clean(lambda: (floats(),))
def private_scalars(x):
    out, term = np.empty(len(x)), 0.0
    for i in prange(len(x)):
        term, total = x[i], 0.0
        while term > 0.01:
            total += term
            term /= 2
        out[i] = total
    term = 1.0
    return out * term


@clean(lambda: (floats(20, 10), floats(10, 15)))
def nested_ranges(a, b):
    out = np.zeros((a.shape[0], b.shape[1]))
    for i in prange(a.shape[0]):
        for j in range(b.shape[1]):
            for k in prange(a.shape[1]):
                out[i, j] += a[i, k] * b[k, j]
    return out


@clean(lambda: (floats(),))
def swaps_buffers(old):
    new = old.copy()
    for _ in range(5):
        for i in prange(1, len(old) - 1):
            new[i] = (old[i - 1] + old[i + 1]) / 2
        old, new = new, old
    return old


@clean(lambda: (floats(),))
def red_then_black(x):
    for color in range(2):
        for k in prange((len(x) - 2) // 2):
            i = 1 + 2 * k + color
            x[i] = (x[i - 1] + x[i + 1]) / 2


@clean(lambda: (floats(), np.random.default_rng(0).permutation(N)))
def scatters_by_a_permutation(x, order):
    out = np.empty(len(x))
    for i in prange(len(x)):
        out[order[i]] = x[i]
    return out


@clean(lambda: (floats(), 7))
def strides_through_every_element(x, step):
    out = np.zeros(len(x))
    for i in prange(len(x)):
        out[i * step % len(x)] += x[i]
    return out


@clean(lambda: (*graph(), floats()))
def sparse_rows(starts, targets, x):
    out = np.zeros(len(x))
    for row in prange(len(x)):
        for edge in range(starts[row], starts[row + 1]):
            out[row] += x[targets[edge]]
    return out


@clean(lambda: (keys(),))
def histogram_by_chunk(k):
    counts = np.zeros((4, 16), np.int64)
    for chunk in prange(4):
        for i in range(chunk, len(k), 4):
            counts[chunk, k[i]] += 1
    return counts.sum(axis=0)


@clean(lambda: (keys(),), "same")
def histogram_by_thread(k):
    counts = np.zeros((numba.get_num_threads(), 16), np.int64)
    for i in prange(len(k)):
        own = counts[numba.get_thread_id()]
        own[k[i]] += 1
    return counts.sum(axis=0)


@clean(same_twice, "compiled")
def in_place_through_two_names(source, target):
    for i in prange(len(source)):
        target[i] = source[i] + 1


@clean(lambda: (lambda memory: (memory[::2], memory[1::2]))(floats()), "compiled")
def interleaved_views(even, odd):
    for i in prange(1, len(odd)):
        even[i] = odd[i - 1] + odd[i]


@clean(lambda: (floats(),))
def neighbouring_bytes(x):
    small, flags = np.zeros(len(x), np.uint8), np.zeros(len(x), np.bool_)
    for i in prange(len(x)):
        small[i], flags[i] = int(x[i] * 200), x[i] > 0.5
    return small, flags


@clean(lambda: (keys(),))
def marks_with_one_value(k):
    seen = np.zeros(20, np.bool_)
    for i in prange(len(k)):
        seen[k[i]] = True
    return seen


@clean(lambda: (floats(20, 20),))
def fills_a_triangle_and_its_mirror(points):
    out = np.zeros((len(points), len(points)))
    for i in prange(len(points)):
        for j in range(i):
            out[i, j] = out[j, i] = np.abs(points[i] - points[j]).sum()
    return out


@clean(lambda: (N,), "compiled")
def draws_from_each_threads_generator(n):
    hits = 0
    for _ in prange(n):
        hits += np.random.random() ** 2 + np.random.random() ** 2 < 1
    return hits


@clean(lambda: (floats(20, 20),))
def fills_by_position(a):
    out = np.empty_like(a)
    for place in numba.pndindex(a.shape):
        out[place] = a[place] ** 2
    return out


@clean(lambda: (floats(30, 10),), "same")
def lists_inside(a):
    out = np.zeros(len(a))
    for i in prange(len(a)):
        large, typed = [x for x in a[i] if x > 0.5], List()
        typed.append(a[i, 0])
        out[i] = len(large) + typed[0]
    return out


@clean(lambda: (np.zeros(N, np.int64),), "same")
def wraps_around(out):
    for i in prange(len(out)):
        state = i
        for _ in range(4):
            state = state * 6364136223846793005 + 1442695040888963407
        out[i] = state >> 40 & 255
