"""Dicts, sets, strings and bytes in compiled loops."""

import heapq
from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.support.agreement import assert_native, assert_same


def numbers(count=400):
    return np.random.default_rng(1).integers(0, 60, count)


def strand(length=150):
    return "".join(np.random.default_rng(length).choice(list("ACGT"), length))


def counts(values):
    seen = {}
    for value in values:
        seen[value] = seen.get(value, 0) + 1
    return seen


def counts_into(values, seen):
    for value in values:
        seen[value] += 1


def groups(values):
    members, totals = defaultdict(list), defaultdict(float)
    for k, value in enumerate(values):
        members[value % 7, value % 2].append(k)
        totals[int(value) % 5] += 0.5 * k
    return members, totals, {key: len(found) for key, found in members.items()}


def comes_and_goes(values):
    live, out = {}, []
    for k, value in enumerate(values):
        if value in live:
            out.append(live.pop(value))
        else:
            live[value] = k
        if k % 50 == 0:
            out.append(sum(live.values()) + len(live))
        if k % 7 == 0 and value in live:
            del live[value]
    return live, out


def sets(values, known):
    seen, window, fresh = set(), set(), 0
    for value in values:
        fresh += value not in seen and value not in known and value not in {1, 2, 3}
        seen.add(int(value) * 8)
        window.add(value)
        window.discard(value - 1)
        known.add(value // 2)
    return list(seen), fresh, sorted(window), list(known)


def shortest_paths(graph, start):
    best, heap = {start: 0.0}, [(0.0, start)]
    while heap:
        distance, u = heapq.heappop(heap)
        for v, weight in graph.get(u, []):
            if distance + weight < best.get(v, float("inf")):
                best[v] = distance + weight
                heapq.heappush(heap, (distance + weight, v))
    return best


def graph():
    links = {}
    for u, v, weight in numbers(300).reshape(-1, 3).tolist():
        links.setdefault(u % 30, []).append((v % 33, weight / 7))
    return links, 3


def equal_keys(values):
    table = {}
    for value in values:
        table[value // 2] = table.get(value / 2, 0) + 1
        table[value / 4] = True
    return table


def tallies(values, statistics):
    for value in values:
        statistics["odd" if value % 2 else "even"] += 1


def updates_settings(values, state):
    for value in values:
        state["total"] += value * state["rate"]


def words_of(text, k):
    found = Counter()
    for start in range(len(text) - k + 1):
        found[text[start : start + k]] += 1
    return found


def edits(source, target):
    above = list(range(len(target) + 1))
    for i, a in enumerate(source, start=1):
        row = [i]
        for j, b in enumerate(target, start=1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (a != b)))
        above = row
    return above[-1]


def letters(text):
    out, pairs = [], {"A": "T", "C": "G", "G": "C", "T": "A"}
    for letter in text:
        if letter.isalpha() and letter not in "xyz":
            out.append(pairs.get(letter.upper(), "?"))
        elif letter.isdigit():
            out.append(chr(ord("a") + int(letter)))
    return out


def states(values):
    state, log = "idle", []
    for value in values:
        if state == "idle" and value > 30:
            state = "busy"
        elif state != "idle":
            state = "cooling" if value % 2 else "idle"
        log.append(state)
    return log


def spreads(cells):
    for k in range(1, len(cells)):
        if cells[k - 1] == "ill" and cells[k] != "immune":
            cells[k] = "ill" if k % 5 else "recovered"


def word_list(words):
    lengths = {}
    for word in sorted(words):
        if word.startswith("A") or "GG" in word:
            lengths[word] = lengths.get(word, 0) + len(word)
    return lengths, max(words)


def sieve(flags):
    for k in range(2, len(flags)):
        if flags[k]:
            for multiple in range(k * k, len(flags), k):
                flags[multiple] = 0


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (counts, lambda: (numbers(),)),
        (counts, lambda: (strand(),)),
        (counts, lambda: (numbers() / 8 - 2,)),
        (counts_into, lambda: (numbers().tolist(), Counter({3: 2, 99: 1}))),
        (counts_into, lambda: (strand(), dict.fromkeys("TGCA", 0))),
        (groups, lambda: (numbers(),)),
        (comes_and_goes, lambda: (numbers(),)),
        (shortest_paths, graph),
        (equal_keys, lambda: (numbers().tolist(),)),
        (tallies, lambda: (numbers(), {"even": 0, "odd": 0})),
        (words_of, lambda: (strand(), 3)),
        (edits, lambda: (strand(30), strand(70))),
        (letters, lambda: ("acgt 12 Nx" * 9,)),
        (states, lambda: (numbers(),)),
        (word_list, lambda: ([strand(k % 5 + 1) + strand(k % 3 + 1) for k in range(40)],)),
        (spreads, lambda: (["ill", "well", "well", "well", "well", "well", "immune"] * 9,)),
        (sieve, lambda: (bytearray([1] * 200),)),
    ],
)
def test_compiles(function, make):
    assert_native(function, make)


def test_sets_keep_their_order():
    assert_same(sets, lambda: (numbers(), {np.int64(5), np.int64(77)}), expect="compiled")


def looks_up(values, prices):
    return [prices[value] * 2 for value in values]


def checksum(data):
    total = 0
    for k, byte in enumerate(data):
        total += byte * (k % 5)
    return total


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (looks_up, lambda: (numbers(), {k: k / 3 for k in range(60)})),
        (checksum, lambda: (strand().encode(),)),
    ],
)
def test_runs_in_parallel(function, make):
    assert_native(function, make, expect="parallel")


def test_a_sum_into_a_dict_of_settings_is_regrouped():
    def make():
        return numbers(), {"total": 0, "rate": 0.5, "name": "run"}

    assert_native(updates_settings, make, expect="parallel", exact=False)


def grows_under_the_loop(table):
    for key in table:
        table[key + 100] = 1


def shares_a_list(values):
    table, empty = {}, []
    for value in values:
        table.setdefault(value % 3, empty).append(value)
    return table


def iterates_a_set(values):
    return [k for k in {int(value) * 9 for value in values}]


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (looks_up, lambda: (numbers(), {k: k / 3 for k in range(50)})),
        (counts_into, lambda: ("ACGU", dict.fromkeys("TGCA", 0))),
        (lambda values: len(counts(values)), lambda: ([float("nan"), 1.0, np.nan, np.nan],)),
        (grows_under_the_loop, lambda: ({1: 2},)),
        (shares_a_list, lambda: (numbers(),)),
        (iterates_a_set, lambda: (numbers(),)),
        (letters, lambda: ("straße ٣",)),
        (edits, lambda: ("", "naïve \U0001f600\ud800")),
    ],
)
def test_hard_cases_agree(function, make):
    assert_same(function, make, expect="same")
