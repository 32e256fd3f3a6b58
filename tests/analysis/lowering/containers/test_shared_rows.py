"""Inner lists that go from one container to another stay the same lists in both."""

import gc
import heapq
import random
from collections import defaultdict, deque

import numpy as np
import pytest

from autopar import autopar
from autopar.analysis.host import bulk
from tests.support.agreement import assert_native, assert_same


def diaries(n):
    rows = []
    for repeat in range(n):
        year, diary = 0, [[repeat, 0]]
        while year < 3:
            year += 1
            diary.append([repeat, year, 0.5])
        rows.extend(diary)
    return rows


def changed_through_either(n):
    rows, last, seen = [], [[0], [1]], 0
    for i in range(n):
        batch = [[i, j] for j in range(3)]
        rows += batch
        rows.append(batch[0])
        last[i % 2] = batch[1]
        batch[0][1] -= 7
        last[0].append(i)
        seen += rows[-1][1] + len(rows[1])
    return rows, last, seen


def selected(n):
    rows = [[i * 7 % 5, i] + [0] * (i % 2) for i in range(n)]
    rows.reverse()
    best = sorted(rows, key=lambda row: row[0])[:3]
    odd = [row for row in rows if row[1] % 2]
    for row in best + odd:
        row[1] += 100
    return rows, best, odd


def tuples_that_hold_lists(n):
    heap, kept = [], []
    for i in range(n):
        batch = [(i * 7 % 11, i, [i]), (11, -i - 1, [])]
        kept.extend(batch)
        heapq.heappush(heap, batch[0])
        heap[0][2].append(i)
    return heap, kept, heap[0]


def lists_of_tuples(n):
    paths, groups = [], defaultdict(list)
    for i in range(n):
        batch = [[(i, j)] * j for j in range(3)]
        paths.extend(batch)
        groups[i % 3].append(batch[2])
        paths[-1].append((0, 0))
    return paths, groups


def three_deep(n):
    books = []
    for i in range(n):
        book = [[i]]
        book.append([i, i])
        book.append(book[0])
        books.append(book)
        books[-1][0].append(1)
    return books


def slice_of_a_shared_row(n):
    rows, total = [[i, 1, 2, 3] for i in range(n)], 0
    rows.reverse()
    others = rows[:]
    for i in range(n):
        for x in rows[i][1:]:
            others[i][3] += 10
            total += x
    return total, others


@pytest.mark.parametrize(
    "function",
    [
        diaries,
        changed_through_either,
        selected,
        tuples_that_hold_lists,
        lists_of_tuples,
        three_deep,
        slice_of_a_shared_row,
    ],
)
def test_rows_keep_their_identity(function):
    assert_native(function, lambda: (200,))


def test_an_earlier_loop_that_makes_the_rows_stays_parallel():
    def best_few(values):
        rows = [[value * value, value] for value in values]
        best = sorted(rows, key=sum)[:3]
        return rows, best

    assert_same(best_few, lambda: (np.arange(50.0) % 7,))


def drained(todo, done):
    while len(todo) > 2:
        done.append(todo.pop())
    return todo


def shortened_elsewhere(rows):
    rows.reverse()
    picked = [row for row in rows if row[0] % 2]
    for row in picked:
        row.pop()
    return picked


def regrouped(table, queue):
    for i in range(9):
        batch = [[i], [i, i]]
        table[i % 4] = batch[0]
        queue.extend(batch)
        queue[-2].append(7)


def exchanged(first, second):
    for i in range(len(first)):
        first.append(second.pop())
        first[i], second[0] = second[0], first[i]
        first.append([i])
        second.append([i])


def into_an_empty_queue(queue, rows):
    queue.clear()
    while rows:
        queue.appendleft(rows.pop())


def pairs():
    return [[k, k + 1] for k in range(9)]


def test_the_rows_of_an_input_move_as_themselves():
    def twice(rows):
        return rows, rows[:]

    def shortened(rows, before):
        return shortened_elsewhere(rows), before

    assert_native(drained, lambda: (pairs(), [[5]]))
    assert_native(shortened, lambda: twice(pairs()))
    queue, (rows, before) = deque(), twice(pairs())
    autopar(parallel="always", strict=True)(into_an_empty_queue)(queue, rows)
    assert list(map(id, queue)) == list(map(id, before))


def evolved(population, generations):
    for generation in range(generations):
        survivors = sorted(population, key=sum)[:2]
        while len(survivors) < 6:
            child = population[random.randrange(6)][:]
            child[generation % 3] += 1
            survivors += [child, random.choice(population)]
        population = survivors
        population[0][0] += 1
    return population


def test_given_rows_lie_beside_new_ones():
    assert_native(evolved, lambda: ([[k, 1, 2] for k in range(6)], 3))


def test_new_rows_go_into_two_inputs():
    assert_native(regrouped, lambda: ({0: [1], 8: [2]}, deque()))


def test_the_rows_of_two_rearranged_inputs_are_not_confused():
    assert_same(exchanged, lambda: (pairs(), pairs()), expect="same")


def test_a_pool_of_dead_rows_is_bounded(monkeypatch):
    def forgetful(n):
        total = 0
        for i in range(n):
            rows = [[i, j] for j in range(i % 3 + 1)]
            total += rows[::-1][0][1]
        return total

    monkeypatch.setattr("autopar.analysis.lowering.core.nested_lists._MOST_DROPPED_ITEMS", 100)
    report = assert_same(forgetful, lambda: (500,), expect="same")
    assert "dropped too many" in str(report)


@pytest.mark.parametrize("is_on", [True, False])
def test_rows_are_built_without_collections_and_leave_the_collector_alone(is_on):
    phases = []
    gc.callbacks.append(note := lambda phase, _: phases.append(phase))
    (gc.enable if is_on else gc.disable)()
    try:
        rows = bulk.rows_end_to_end(np.arange(60_000), np.full(20_000, 3))
        assert gc.isenabled() == is_on
    finally:
        gc.enable()
        gc.callbacks.remove(note)
    assert phases.count("start") <= 2
    assert rows == np.arange(60_000).reshape(-1, 3).tolist()


@pytest.mark.parametrize(("step", "width"), [(3, 3), (4, 3), (-3, 3), (0, 0), (1, 0), (0, 2)])
def test_even_rows_are_cut_wherever_they_lie(step, width):
    starts, data = 3000 + step * np.arange(600), np.arange(6000.0)
    rows = bulk.rows_at(data, starts, np.full(600, width))
    assert rows == [data[start : start + width].tolist() for start in starts]
    assert len(set(map(id, rows))) == 600
