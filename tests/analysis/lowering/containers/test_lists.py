"""Lists: nested, given as inputs and changed in place, sorted, searched and used as heaps."""

import bisect
import heapq
from collections import deque

import numpy as np
import pytest

from tests.support.agreement import assert_native, assert_same


def grid(rows=7, columns=9):
    return np.random.default_rng(0).random((rows, columns)).tolist()


def numbers(count=200):
    return np.random.default_rng(1).integers(0, 50, count).tolist()


def ragged():
    return [[float(k * j) for j in range(k % 5)] for k in range(12)]


def product(a, b):
    out = [[0.0] * len(b[0]) for _ in range(len(a))]
    for i in range(len(a)):
        for j in range(len(b[0])):
            for k in range(len(b)):
                out[i][j] += a[i][k] * b[k][j]
    return out


def product_by_comprehension(a, b):
    return [[sum(x * b[k][j] for k, x in enumerate(row)) for j in range(len(b[0]))] for row in a]


def smoothed(cells, steps):
    for _ in range(steps):
        new = [row[:] for row in cells]
        for i in range(1, len(cells) - 1):
            for j in range(1, len(cells[0]) - 1):
                new[i][j] = (cells[i - 1][j] + cells[i + 1][j] + cells[i][j - 1]) / 3
        cells = new
    return cells


def scale_in_place(rows, factor):
    for i in range(len(rows)):
        for j in range(len(rows[i])):
            rows[i][j] *= factor


def fill(values, source):
    for i in range(len(values)):
        values[i] = source[i] * 2


def row_by_row(n):
    table = []
    for i in range(n):
        row = []
        for j in range(i % 4):
            row.append(i * j)
        table.append(row)
    return table, row


def trajectories(starts, steps):
    results = []
    for x in starts:
        path = np.empty(steps)
        for t in range(steps):
            x = 3.7 * x * (1 - x)
            path[t] = x
        results.append((x, path))
    return results


def distances(arrays):
    out = np.zeros((len(arrays), len(arrays)))
    for i, first in enumerate(arrays):
        for j, second in enumerate(arrays):
            out[i, j] = abs(first.sum() - second[-1]) + len(second)
    return out


def closest(points):
    best = float("inf")
    for i, (_, x1, y1) in enumerate(points):
        for _, x2, y2 in points[i + 1 :]:
            best = min(best, abs(x2 - x1) + abs(y2 - y1))
    return best


def skip_missing(readings):
    total = 0
    for reading in readings:
        if reading is not None:
            total += reading
    return total


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (product, lambda: (grid(), grid(9, 5))),
        (product_by_comprehension, lambda: (grid(), grid(9, 5))),
        (smoothed, lambda: (grid(), 3)),
        (scale_in_place, lambda: (grid(), 1.5)),
        (scale_in_place, lambda: (ragged(), np.float32(1.5))),
        (fill, lambda: ([0] * 50, np.arange(50.0))),
        (fill, lambda: ([None, 1.5] * 25, numbers(50))),
        (row_by_row, lambda: (30,)),
        (trajectories, lambda: (grid()[0], 20)),
        (distances, lambda: ([np.arange(k + 1.0) for k in range(9)],)),
        (distances, lambda: (list(np.array(grid())),)),
        (closest, lambda: ([(f"p{k}", x, y) for k, (x, y) in enumerate(grid(40, 2))],)),
    ],
)
def test_loops_over_lists_run_in_parallel(function, make):
    assert_native(function, make, expect="parallel")


def pascal(n):
    rows = [[1]]
    for _ in range(n):
        last = rows[-1]
        rows.append([1] + [last[k] + last[k + 1] for k in range(len(last) - 1)] + [1])
    return rows


def adjacency(edges, n):
    neighbours = [[] for _ in range(n)]
    for u, v in edges:
        neighbours[u].append(v)
        neighbours[v].append(u)
    return neighbours, sum(max(row) for row in neighbours if row)


def add_edges(neighbours, edges):
    for u, v in edges:
        neighbours[u].append(v)


def eliminate(rows):
    for c in range(len(rows)):
        best = max(range(c, len(rows)), key=lambda r: abs(rows[r][c]))
        rows[c], rows[best] = rows[best], rows[c]
        for r in range(c + 1, len(rows)):
            factor = rows[r][c] / rows[c][c]
            for k in range(c, len(rows[r])):
                rows[r][k] -= factor * rows[c][k]


def cube(n):
    cells = [[[i + j + k for k in range(n)] for j in range(n)] for i in range(n)]
    for i in range(1, n):
        cells[i][0][1] += cells[i - 1][1][0]
    return cells, np.array(cells)


def methods(values):
    kept, log = [], []
    for k, value in enumerate(values):
        if value in kept:
            log.append((kept.index(value), kept.count(value)))
            kept.remove(value)
        kept.insert(k % 7 - 3, value)
        if k % 11 == 0:
            kept.reverse()
        if len(kept) > 20:
            log.append((kept.pop(0), kept.pop(-3)))
            del kept[2:4]
            del kept[1]
        kept[:1] = [k]
    return kept, log, kept == values


def sorts(values):
    out = []
    for k in range(3):
        pairs = [(value % 7, position) for position, value in enumerate(values)]
        pairs.sort(key=lambda pair: pair[0] + k, reverse=True)
        out.append(sorted(pairs)[k] + pairs[k] + (sorted(values, reverse=True)[k],))
    values.sort()
    return out, pairs


def heaps(values, heap):
    out = []
    for k, value in enumerate(values):
        heapq.heappush(heap, (value, k))
        if k % 3 == 0:
            out.append(heapq.heappop(heap))
        if k % 5 == 4:
            out.append(heapq.heapreplace(heap, (k % 13, 0)))
        out.append(heapq.heappushpop(heap, (value + 1, -k)))
    copy = list(values)
    heapq.heapify(copy)
    return out, copy


def searches(values, edges):
    ordered, places = [], []
    for value in values:
        bisect.insort(ordered, value)
        places.append((bisect.bisect(edges, value), bisect.bisect_left(ordered, value, 0)))
    return ordered, places


def queues(values, given):
    queue, window, out = deque([1, 2]), deque(maxlen=5), []
    for k, value in enumerate(values):
        window.append(value)
        given.append(value)
        queue.appendleft(value) if k % 3 else queue.append(-value)
        if k % 4 == 0:
            window.appendleft(queue.pop())
        out.append(sum(window) + given.popleft() + queue[len(queue) // 2])
    while len(queue) > 3:
        out.append(queue.popleft())
    return queue, window, out


def grows_as_it_goes(n):
    todo = [1]
    for k in todo:
        if 2 * k < n:
            todo += [2 * k, 2 * k + 1]
    return todo


def reads_what_it_appends(series, n):
    for _ in range(n):
        series.append((series[-1] + series[-2]) % 1000)
    return series


def swaps_buffers(old, new, steps):
    for _ in range(steps):
        for i in range(len(old)):
            new[i] = (old[i - 1] + old[i]) / 2
        old, new = new, old
    return old


def slice_then_change(values):
    for k, value in enumerate(values[1:]):
        values[min(k + 2, len(values) - 1)] += value


def normalise(arrays):
    for array in arrays:
        array -= array.max()


def edges():
    return list(zip(numbers()[:100], numbers()[100:], strict=True))


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (pascal, lambda: (12,)),
        (adjacency, lambda: (edges(), 60)),
        (add_edges, lambda: ([[] for _ in range(50)], edges())),
        (eliminate, lambda: (grid(6, 7),)),
        (skip_missing, lambda: ([1, None, 2.5, 4] * 20,)),
        (cube, lambda: (4,)),
        (methods, lambda: (numbers(),)),
        (sorts, lambda: (numbers(),)),
        (heaps, lambda: (numbers(), [])),
        (searches, lambda: (numbers(), np.arange(0, 50, 7))),
        (queues, lambda: (numbers(), deque([7, 8]))),
        (grows_as_it_goes, lambda: (100,)),
        (reads_what_it_appends, lambda: ([1, 1], 50)),
        (swaps_buffers, lambda: (grid()[0], grid()[1], 3)),
        (slice_then_change, lambda: (numbers(),)),
        (normalise, lambda: ([np.arange(k + 1.0) for k in range(9)],)),
    ],
)
def test_list_operations_compile(function, make):
    assert_native(function, make)


def one_row_many_times(n):
    row, table = [0] * 3, []
    for k in range(n):
        table.append(row)
        row[0] += k
    return table


def changes_it_after_storing(n):
    table = []
    for k in range(n):
        row = [k]
        alias = row if k % 2 else [0]
        table.append(row)
        row.append(1)
        alias.append(2)
    return table


def stores_it_twice(n):
    first, second = [], []
    for k in range(n):
        row = [k, k]
        first.append(row)
        second.append(row)
    first[0][0] = -1
    return first, second


def keeps_the_last_array(n):
    state, history = np.zeros(3), []
    for _ in range(n):
        state = state + 1
        history.append(state)
    return history, state


def copies_between(source, target):
    for i in range(1, len(source)):
        target[i] = source[i - 1] + 1


def adds_to_rows(rows, extra):
    for row in rows:
        for k in range(len(row)):
            row[k] += extra[k]


def twice(make):
    thing = make()
    return thing, thing


def with_its_first(rows):
    return rows, rows[0]


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (one_row_many_times, lambda: (5,)),
        (changes_it_after_storing, lambda: (5,)),
        (stores_it_twice, lambda: (5,)),
        (keeps_the_last_array, lambda: (5,)),
        (scale_in_place, lambda: ([[1.0, 2.0]] * 4, 3.0)),
        (copies_between, lambda: twice(numbers)),
        (adds_to_rows, lambda: with_its_first(grid())),
        (adds_to_rows, lambda: with_its_first(list(np.array(grid())))),
        (normalise, lambda: ([np.arange(9.0)[k:] for k in (0,)] * 2,)),
        (swaps_buffers, lambda: (*twice(numbers), 3)),
        (fill, lambda: ([2**70, 1], [1, 2])),
        (skip_missing, lambda: ([2**60 + 1, 0.5],)),
        (smoothed, lambda: (grid(), 0)),
    ],
)
def test_a_list_with_two_names_keeps_them(function, make):
    assert_same(function, make, expect="same")


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("function", "make"),
    [
        (adds_to_rows, lambda: (ragged(), [1.0, 2.0])),
        (fill, lambda: ((1, 2) * 20, numbers())),
        (add_edges, lambda: ([[], []], edges())),
        (queues, lambda: (numbers(), deque(maxlen=0))),
    ],
)
def test_errors_are_pythons(function, make, exact):
    assert_same(function, make, expect="same", exact=exact)
