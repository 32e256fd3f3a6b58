"""Level schedules, reservations and speculation, for indirect loops, give CPython's answer."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from autopar import autopar, explain
from tests.support.agreement import assert_same
from tests.support.irregular_loops import (
    assert_strategy,
    both_ends,
    floats,
    keys,
    smoothed_by_key,
    threaded_patterns,
)


def graph(n=600, degree=5, seed=2, lower=False):
    rng = np.random.default_rng(seed)
    rows = np.sort((n * rng.random(n * degree) ** 2).astype(int))
    columns = rng.integers(0, np.maximum(rows, 1) if lower else n, len(rows))
    return np.searchsorted(rows, np.arange(n + 1)), columns.astype(np.int32)


def solve(indptr, indices, x):
    for row in range(len(x)):
        rest = x[row]
        for k in range(indptr[row], indptr[row + 1]):
            rest -= 0.25 * x[indices[k]]
        x[row] = rest


def relax(indptr, indices, x, sweeps):
    for _ in range(sweeps):
        worst, where, total = 0.0, -1, 0.0
        for i in range(len(x) - 1, -1, -1):
            value = 1.0
            for j in indices[indptr[i] : indptr[i + 1]]:
                if x[j] > 0:
                    value += 0.01 * x[j]
            if abs(value - x[i]) > worst:
                worst, where = abs(value - x[i]), i
            total += value
            x[i] = value
    return worst, where, total


def tree_sums(parent, total):
    for node in range(len(parent) - 1, 0, -1):
        total[parent[node]] += total[node]


def factorise(users, items, ratings, p, q):
    for k in range(len(ratings)):
        u, i = users[k], items[k]
        error = ratings[k] - np.dot(p[u], q[i])
        p[u] += 0.01 * error * q[i]
        q[i] += 0.01 * error * p[u]


def rewired(source, x, rounds):
    for step in range(rounds):
        for i in range(len(x)):
            x[i] = x[i] * 3 % 1009 + x[source[i]]
        source[step * 7 % len(x)] = step
        source[:] = source[::-1].copy()


def _tree():
    return (np.arange(2000) * np.random.default_rng(6).random(2000)).astype(int), keys(2000)


def _ratings():
    return keys(), keys(seed=3), floats(), *floats(4800).reshape(2, 200, 12)


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (solve, lambda: (*graph(lower=True), floats(600))),
        (relax, lambda: (*graph(), floats(600), 3)),
        (tree_sums, _tree),
        (factorise, _ratings),
        (rewired, lambda: (keys(500, 500), keys(500), 6)),
    ],
)
def test_colors_keep_the_order_of_what_meets(fn, make):
    assert_strategy("colors", fn, make, exact=fn not in (relax, factorise))  # they hold a sum


def test_colors_give_the_very_bits():
    assert_strategy("colors", solve, lambda: (*graph(), floats(600)), exact=True)


def test_indices_changed_in_place_are_colored_again():
    fast, (indptr, indices) = autopar(parallel="always", threads=2)(solve), graph()
    for seed in range(6):
        if seed % 2:
            indptr[:], indices[:] = graph(seed=seed)
        indices[-1 - seed] = seed
        want, got = floats(600), floats(600)
        solve(indptr, indices, want)
        fast(indptr, indices, got)
        np.testing.assert_allclose(got, want, rtol=1e-9)


def shifted(source, x, shift):
    for i in range(len(x)):
        x[i] = x[i] * 3 % 1009 + x[(source[i] + shift) % len(x)]


def test_callers_with_other_indices_or_scalars_never_share_colors():
    fast = autopar(parallel="always", threads=2)(shifted)

    def agrees(seed):
        source, want, got = keys(900, seed=seed % 2), keys(900), keys(900)
        shifted(source, want, seed // 2 % 3)
        fast(source, got, seed // 2 % 3)
        return np.array_equal(want, got)

    assert all(map(agrees, range(12)))
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(agrees, range(60)))


def roots(source, x):
    for i in range(len(x)):
        x[i] = x[i] + x[source[i]]
        if x[i] > 1000:
            raise ValueError(f"row {i}")


def test_an_early_error_in_a_late_color_wins():
    def make():
        source, x = np.arange(400), np.ones(400)
        source[1:50], x[49], x[300] = np.arange(49), 990, 5000
        return source, x

    assert_same(roots, make, expect="compiled")


def search(indptr, indices, frontier, depth, parent):
    reached = []
    for u in frontier:
        here = depth[u]
        for v in indices[indptr[u] : indptr[u + 1]]:
            if depth[v] >= 0:
                continue
            depth[v], parent[v] = here + 1, u
            reached.append(v)
    return reached


def nearest(at, values, best, which):
    changes = 0
    for i in range(len(at)):
        if values[i] < best[at[i]]:
            best[at[i]], which[at[i]] = values[i], i
            changes += 1
    return changes


def highest_by_key(at, values, best):
    for k, value in zip(at, values, strict=True):
        best[k] = max(best[k], value)


def _frontier(known=150, parents=600):
    depth = np.full(600, -1)
    depth[:known] = np.arange(known) % 3
    return *graph(), np.arange(150), depth, np.zeros(parents, int)


def _awkward_floats():
    values = floats().round(1)
    values[::37] = np.nan
    return values


def test_the_lowest_iteration_wins_a_claim():
    assert_strategy("claims", search, _frontier)
    for fn, tables in ((nearest, lambda: (np.zeros(200, int),)), (highest_by_key, tuple)):
        assert_strategy(
            "claims", fn, lambda t=tables: (keys(), _awkward_floats(), np.zeros(200), *t()), rtol=0
        )


def test_claims_that_read_what_others_claim_or_that_fail():
    assert_same(search, partial(_frontier, known=40), expect="compiled")
    assert_same(search, partial(_frontier, parents=500), expect="compiled")


def not_monotone(at, values, best):
    for i in range(len(at)):
        if values[i] < best[at[i]]:
            best[at[i]] = values[i] + 1.5


def releases_a_neighbour(at, taken, log):
    for i in range(len(at)):
        if not taken[at[i]]:
            taken[at[i]], taken[at[i] // 2] = True, False
            log[i] = 1


def test_a_test_that_can_hold_again_is_no_claim():
    for fn, make in (
        (not_monotone, lambda: (keys(), floats(), np.zeros(200))),
        (releases_a_neighbour, lambda: (keys(), keys(200) > 0, np.zeros(3000))),
    ):
        assert "claims" not in threaded_patterns(assert_same(fn, make, expect="compiled"))


def chase(starts, link, visits):
    ends, total = [], 0.0
    for i in range(len(starts)):
        node = starts[i]
        while link[node] >= 0:
            link[node], node = -1, link[node]
            total += math.sqrt(i)
        visits[i] += node
        ends.append(node)
    return ends, total


def _chains(crossing=None):
    link = np.arange(1, 2001)
    link[9::10] = -1
    if crossing is not None:
        link[15] = crossing
    return np.arange(0, 2000, 10), link, np.ones(200)


@pytest.mark.parametrize("crossing", [None, 1985, 5000])
def test_speculation_holds_or_is_undone(crossing):
    options = {"concurrency": crossing or 7, "exact": False}
    assert_strategy("speculation", chase, partial(_chains, crossing), **options)


def test_speculation_has_the_same_bits_whether_or_not_it_is_tried():
    fast = autopar(parallel="always", threads=2)(chase)
    first = fast(*_chains())
    assert len({fast(*_chains(1985))[1] for _ in range(12)}) == 1
    assert fast(*_chains()) == first


def push(indptr, indices, x):
    out, total = np.zeros(len(x)), 0.0
    for u in range(len(x)):
        total += x[u]
        for k in range(indptr[u], indptr[u + 1]):
            out[indices[k]] += x[u]
    return out, total


def test_chunks_cover_the_rows_whatever_the_row_pointers_hold():
    indptr, indices = graph()
    one_hub = np.r_[np.zeros(300, int), np.full(301, 3000)]
    for pointers in (indptr, indptr[::-1], one_hub, keys(601, 3000), indptr[:400]):
        assert_same(push, lambda p=pointers: (p.copy(), indices, floats(600)), expect="compiled")


@pytest.mark.parametrize("fn", [push, partial(relax, sweeps=2)], ids=["push", "relax"])
def test_the_bits_depend_on_neither_threads_nor_history(fn):
    indptr, indices = graph(40_000, 12)
    plain, options = getattr(fn, "func", fn), getattr(fn, "keywords", {})
    seen = set()
    for threads in (1, 2, 7, 32):
        fast = autopar(threads=threads)(plain)
        for _ in range(13):
            x = floats(40_000)
            result = fast(indptr, indices, x, **options)
            seen.add(b"".join(np.asarray(part).tobytes() for part in (x, *result)))
        assert any(region["target"] == "cpu" for region in explain(fast).to_dict()["regions"])
    assert len(seen) == 1


def levels(indptr, indices, depth):
    frontier, level = [0], 0
    while frontier:
        level, reached = level + 1, []
        for u in frontier:
            for v in indices[indptr[u] : indptr[u + 1]]:
                if depth[v] < 0:
                    depth[v] = level
                    reached.append(v)
        frontier = reached


def feeds_itself(items, same):
    for _ in range(2):
        fresh = []
        target = items if same else fresh
        for item in items:
            if item > 0:
                target.append(item - 1)
        items = target
    return items


def test_a_frontier_is_shared_unless_it_grows_itself():
    report = assert_same(levels, lambda: (*graph(), np.full(600, -1)))
    outer = levels.__code__.co_firstlineno + 4
    assert any(x["parallel"] for r in report["regions"] for x in r["loops"] if x["line"] == outer)
    for same in (False, True):
        assert_same(feeds_itself, lambda s=same: ([3, 1, 4], s), expect="compiled")


def two_hops(first, second, table, out):
    for i in range(len(out)):
        if first[i] < len(second):
            table[second[first[i]]] += 1
            out[i] = table[first[i]]


def test_prefetching_follows_no_index_that_the_loop_would_skip():
    def make():
        first = keys(900, 300_000)
        first[::3] = 2**40
        return first, keys(300_000, 300_000), np.zeros(300_000, int), np.zeros(900, int)

    assert_same(two_hops, make, expect="compiled", parallel="always", threads=1)


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (solve, lambda: (*graph(), floats(600))),
        (nearest, lambda: (keys(), floats(), np.zeros(200), np.zeros(200, int))),
        (search, _frontier),
        (chase, _chains),
        (smoothed_by_key, lambda: (keys(), floats(), np.zeros(200))),
        (both_ends, lambda: (keys(), keys(seed=3), floats(), np.zeros(200))),
    ],
    ids=["colors", "claims", "frontier", "speculation", "owners", "copies"],
)
def test_each_strategy_repeats_its_bits_and_raises_for_a_bad_index(fn, make):
    seen = set()
    for threads in (1, 2, 7, 32):
        fast = autopar(parallel="always", threads=threads)(fn)
        for _ in range(50):
            arguments = make()
            seen.add((repr(fast(*arguments)), *(array.tobytes() for array in arguments)))
    assert len(seen) == 1

    indices = 1 if fn in (solve, search) else 0

    def spoilt():
        arguments = make()
        arguments[indices][[70, 150]] = 9000, -9001
        return arguments

    with pytest.raises(IndexError):
        fn(*spoilt())
    assert_same(fn, spoilt, expect="compiled")


def test_timed_claims_give_the_same_answer_either_way():
    at, values, want = keys(200_000, 5000), floats(200_000), np.zeros(5000)
    which = np.zeros(5000, int)
    changes, fast = nearest(at, values, want, which), autopar(threads=2, strict=True)(nearest)
    for _ in range(7):
        got = np.zeros(5000), np.zeros(5000, int)
        assert fast(at, values, *got) == changes
        np.testing.assert_array_equal(got, (want, which))
    assert "claims" in threaded_patterns(explain(fast).to_dict())
