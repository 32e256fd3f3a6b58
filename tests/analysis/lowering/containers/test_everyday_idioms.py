"""Enumerations, histories, transposes, sets in order, nested tables and rows of frames."""

import enum
import heapq
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from autopar import autopar
from tests.support.agreement import assert_native, assert_same, kernel_calls


def rng():
    return np.random.default_rng(0)


class Phase(enum.Enum):
    SOLID, LIQUID, GAS = 2.5, 4.0, 1.0
    VAPOUR = 1.0

    def is_fluid(self):
        return self is not Phase.SOLID


class Level(enum.IntEnum):
    LOW, MIDDLE, HIGH = 0, 3, 1


class Other(enum.Enum):
    FIRST = 2.5


@dataclass
class Cell:
    heat: float
    phase: Phase = Phase.SOLID


def melt(cells, target):
    tally, energy = Counter(), 0
    for cell in cells:
        if cell.phase == target or cell.phase is Other.FIRST:
            continue
        if cell.heat > 0.5:
            cell.phase = Phase.VAPOUR if cell.phase.is_fluid() else Phase.LIQUID
        if cell.phase in (Phase.GAS, Phase.SOLID) and cell.phase.name != "GAS":
            energy += 1
        for phase in Phase:
            energy += phase.value > cell.phase.value
        tally[cell.phase] += 1
    return tally, energy


def cells():
    return [Cell(heat, list(Phase)[k % 3]) for k, heat in enumerate(rng().random(40).tolist())]


def levels(grid, table, given):
    seen, total = [], 0
    for i in range(len(grid)):
        level = Level.HIGH if grid[i] == Level.LOW else given
        grid[i] = level
        total += table[level] + level * 2 + int(level) + bool(level) + (level < Level.MIDDLE)
        seen.append(level)
    return seen, total


def small_sums(grid):
    return [v + Level.MIDDLE for v in grid]


@pytest.mark.parametrize("target", Phase)
def test_members_of_an_enumeration(target):
    assert_native(melt, lambda: (cells(), target))


def test_members_that_are_ints():
    assert_native(levels, lambda: (np.arange(9, dtype=np.int8) % 3, [5, 6, 7, 8], Level.MIDDLE))
    assert_same(small_sums, lambda: (np.array([126, 3], np.int8),), expect="same")


def list_history(y, n):
    path = [y]
    for _ in range(n):
        y = [a + 0.1 * b for a, b in zip(y, [y[1], -y[0]], strict=True)]
        path.append(y)
        if y[0] > 9:
            break
    return path


def array_history(y, n):
    path = []
    for _ in range(n):
        path.append(y)
        y = y + 0.1 * y[::-1]
    return np.array(path)


def looks_back(y, n):
    path = [y]
    for _ in range(n):
        path.append(path[-1] * 0.5 + path[0][1])
    return np.array(path)


def changed_in_place(y, n):
    path = []
    for _ in range(n):
        path.append(y)
        y[0] += 1
    return np.array(path)


def changed_a_step_later(y, n):
    path = []
    for _ in range(n):
        y[0] += 1
        y = y * 2
        path.append(y)
    return np.array(path)


def changed_through_the_list(y, n):
    path = [y * 1]
    for _ in range(n):
        path[-1][0] += 1
        path.append(path[-1] * 2)
    return np.array(path)


def repeats_itself(y, n):
    path = []
    for k in range(n):
        if k % 2:
            y = y * 2
        path.append(y)
    return path


def has_two_names(y, n):
    path = []
    for _ in range(n):
        y = y * 2
        path.append(y)
    return path, y


def gives_one_back(y, n):
    path = [y]
    for _ in range(n):
        path.append(path[-1] * 2)
    return path[0]


def scratch_is_reused(y, n):
    path, scratch = [], [0.0, 0.0]
    for k in range(n):
        scratch[0] = y[0] * k
        path.append(scratch)
    return np.array(path)


def test_histories_compile():
    assert_native(list_history, lambda: ([1.0, 0.0], 20))
    for function in (array_history, looks_back):
        assert_native(function, lambda: (np.array([1.0, 2.0]), 20))


@pytest.mark.parametrize(
    "function",
    [
        changed_in_place,
        changed_a_step_later,
        changed_through_the_list,
        repeats_itself,
        has_two_names,
        gives_one_back,
        scratch_is_reused,
    ],
)
@pytest.mark.parametrize("make", [np.array, list])
def test_a_copy_never_shows(function, make):
    assert_same(function, lambda: (make([1.0, 2.0]), 5), expect="same")


def product(a, b):
    return [[sum(x * y for x, y in zip(r, c, strict=True)) for c in zip(*b)] for r in a]  # noqa: B905


def bounds(points):
    found = []
    for k in range(1, 4):
        xs, ys = zip(*points[:k])  # noqa: B905
        found.append(max(xs) - min(ys) + math.dist(xs, ys))
    return found


def swaps_rows_meanwhile(rows):
    total = 0
    for column in zip(*rows):  # noqa: B905
        rows[0], rows[1] = rows[1], rows[0]
        total = total * 2 + column[0]
    return total


def test_transposes():
    assert_native(product, lambda: (rng().random((3, 40)).tolist(), [[1, 2, 3]] * 39 + [[4, 5]]))
    assert_native(bounds, lambda: ([(1.5, 2.0), (0.5, 7.0), (3.0, 1.0)],))
    assert_same(swaps_rows_meanwhile, lambda: ([[1, 2, 3], [4, 5, 6]],), expect="same")


def distances(points):
    return [math.dist(p, points[0]) for p in points]


@pytest.mark.parametrize("scale", [1.0, 1e-200, 1e200, math.inf])
def test_distances_at_any_scale(scale):
    assert_same(distances, lambda: ((rng().random((5, 50)) * scale).tolist(),), expect="same")


def in_set_order(keys, counts):
    found = []
    for count in counts:
        for key in {k for k in keys[:count]}:
            found.append(key)
    return found


def spreads(given, steps):
    for _ in range(steps):
        given = {k * 7 % 101 for k in given if k % 5} or {3}
    return list(given)


def grows_then_is_read(given):
    for k in range(50):
        given.add(k * 64)
    return [k for k in given]


def thinned():
    given = set(range(0, 4000, 8))
    given -= set(range(80, 4000))
    return given


def test_sets_keep_cpythons_order():
    numbers = [-1, -2, 0, *rng().integers(-(2**40), 2**40, 90_000).tolist()]
    counts = [0, 1, 4, 5, 6, 18, 19, 20, 76, 77, 308, 90_000]
    assert_native(in_set_order, lambda: (numbers, counts))
    pairs = [(a - 9, (b, True)) for a, b in rng().integers(0, 30, (400, 2)).tolist()]
    assert_native(in_set_order, lambda: (pairs, counts))
    assert_native(spreads, lambda: (thinned(), 3))
    assert_same(grows_then_is_read, lambda: (thinned(),), expect="same")


def shortest(graph, start):
    best, heap = dict.fromkeys(graph, math.inf), [(0.0, start)]
    while heap:
        far, node = heapq.heappop(heap)
        for other, step in graph[node].items():
            if far + step < best[other] and graph[other].get(node, 1.0) > 0.1:
                best[other] = far + step
                heapq.heappush(heap, (far + step, other))
    return best


def triangles(graph):
    return Counter(
        u for u in graph for v in graph[u] for w in graph[v] if u in graph[w]
    ).most_common(4)


def edits_what_it_reads(records):
    total = 0
    for record in records:
        record["a"] += 1
        total += sum(record.values())
    return total


def graph(name):
    r = rng()
    return {
        name(u): {name(int(v)): float(r.random()) for v in r.integers(0, 30, 5)} for u in range(30)
    }


@pytest.mark.parametrize("name", [int, "node {}".format], ids=["numbers", "names"])
def test_graphs_as_dicts_of_dicts(name):
    assert_native(shortest, lambda: (graph(name), name(0)))


def test_other_inner_tables():
    assert_native(triangles, lambda: ({u: set(near) for u, near in graph(int).items()},))
    assert_same(edits_what_it_reads, lambda: ([{"a": 1, "b": 2}, {"a": 5, "b": 0}],), expect="same")


def by_rows(frame):
    return [(i, row["a"], row.b) for i, row in frame.iterrows()]


@pytest.mark.parametrize("extra", [1, 0.5, "word", True])
def test_rows_of_a_frame_take_its_common_dtype(extra):
    columns = {"a": np.arange(5), "b": np.arange(5, dtype=np.float32 if extra == 0.5 else np.int8)}
    assert_native(by_rows, lambda: (pd.DataFrame({**columns, "c": extra}),))


def total(items):
    result = 0
    for item in items:
        result = max(result, item)
    return result


@pytest.mark.parametrize("last", [7, 2**70, 1e9, np.int64(10**9), True], ids=repr)
def test_a_long_list_is_checked_to_its_end(last):
    fast = autopar(total, parallel="always")
    assert fast([*range(500)]) == 499
    got, want = fast([*range(499), last]), total([*range(499), last])
    assert (got, type(got)) == (want, type(want))


def listed(table):
    return [sum(row) + max(table[0].tolist()) for row in table.tolist()]


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, bool])
def test_tolist_gives_pythons_numbers(dtype):
    assert_native(listed, lambda: (np.arange(120, 126).reshape(2, 3).astype(dtype),))


def rotated(items, take, put, look_up):
    for k in range(1, len(items)):
        put(k, take(0) + look_up(k, 0))
    return items[0]


def test_bound_methods_of_containers_are_inputs():
    def arguments(is_own=True):
        items, other = [5, 6, 7, 8], [1, 2, 3, 4, 5]
        return items, items.pop if is_own else other.pop, items.insert, {1: 10, 3: 30}.get

    def lists_after(function, *given):
        return function(*given), given[0], given[1].__self__

    decorated = autopar(parallel="always")(rotated)
    for is_own in (True, False):
        assert lists_after(decorated, *arguments(is_own)) == lists_after(
            rotated, *arguments(is_own)
        )
    assert kernel_calls(decorated) == 2


def tally_between_opaque_calls(keys, totals):
    for key in keys:
        repr(totals)
        totals[key] += 1
    return totals


def test_a_lone_lookup_is_no_region():
    report = assert_same(tally_between_opaque_calls, lambda: ([1, 2, 1], Counter()), expect="same")
    assert {region["target"] for region in report["regions"]} == {"python"}


def logistic(rates, steps):
    last = np.empty(len(rates))
    for i, rate in enumerate(rates):
        x = 0.5
        for _ in range(steps):
            x = rate * x * (1 - x)
        last[i] = x
    return last


def test_an_unrolled_map_is_no_stencil():
    report = assert_native(logistic, lambda: (np.linspace(2.5, 4, 99), 50), expect="parallel")
    assert report["regions"][0]["pattern"] == "map"


def counts_beside_slices(a, b):
    count = 0

    def bump():
        nonlocal count
        count += 1

    for i in range(len(a)):
        if a[i] > 2:
            bump()
    a[1:] = b[1:] + b[:-1]
    return count


def test_array_statements_carry_no_nonlocal():
    assert_native(counts_beside_slices, lambda: (np.arange(9.0), np.ones(9)))
