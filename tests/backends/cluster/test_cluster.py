"""`target="cluster"` on two worker processes: the local bits, what travels, and lost workers."""

import math
import os
import platform
import random
import signal
import sys
from functools import partial

import numpy as np
import pytest

from autopar import autopar
from tests.support.agreement import assert_reproduces, assert_same, observe
from tests.support.cluster_programs import RATES, on_cluster, once_a_kernel_runs, paths, seeded
from tests.support.clusters import (
    assert_nothing_is_left,
    record_traffic,
    regions_of,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("client")


def cut_finely(monkeypatch):
    """As many tasks as long work would get."""
    for name in ("_SHORTEST_SECONDS", "_SECONDS_A_TASK"):
        monkeypatch.setattr(f"autopar.backends.cluster.partition.{name}", 1e-9)


def numbers(*shape):
    return np.random.default_rng(5).normal(size=shape)


def map_and_totals(x, weights):
    out = np.empty(len(x))
    total, best, at = 0.0, -math.inf, -1
    for i in range(len(x)):
        out[i] = math.exp(x[i]) * weights[i % 7]
        total += out[i]
        if out[i] > best:
            best, at = out[i], i
    return out, total, best, at


def row_sums(grid):
    return (grid * grid).sum(axis=1)


def some_neighbours(grid, out):
    for i in range(1, grid.shape[0] - 1):
        for j in range(1, grid.shape[1] - 1):
            if grid[i, j] > 0:
                out[i, j] = grid[i - 1, j] > grid[i + 1, j] + grid[i, j - 1]


def weighted_counts(x):
    bins = np.ones(16)
    for value in x:
        bins[int(abs(value) * 3) % 16] += value
    return bins


def kept_pairs(x):
    return [(i, 2 * x[i]) for i in range(len(x)) if x[i] > 1]


def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return None


def through_scratch(grid, scratch):
    out = np.empty(len(grid))
    for i in range(len(grid)):
        for j in range(len(scratch)):
            scratch[j] = grid[i, j] + 1
        out[i] = scratch[0] * scratch[-1] + scratch[i % 5]
    return out


def grid_sweep(xs, ys):
    return [(a, k, sweep_point(a * b, 30)) for a in xs for k, b in enumerate(ys)]


def sweep_point(rate, steps):
    x = 0.3
    for _ in range(steps):
        x = rate * x * (1 - x)
    return x


def darts(n, rng):
    inside = 0
    for _ in range(n):
        inside += rng.random() ** 2 + rng.random() ** 2 < 1
    return inside


def claims(n, rng):
    losses = np.zeros(n)
    for year in range(n):
        for _ in range(rng.poisson(4.0)):
            losses[year] += math.sqrt(rng.random())
    return losses


def standard_draws(n):
    return [math.sin(random.gauss(0.0, 1.0)) for _ in range(n)]


PROGRAMS = {
    map_and_totals: lambda: (numbers(40_001), numbers(7)),
    row_sums: lambda: (numbers(300, 500)[::-1],),
    # Tasks take turns along each row of `out`, whose elements are single bytes.
    some_neighbours: lambda: (numbers(203, 90), np.full((90, 203), 7, np.int8).T),
    weighted_counts: lambda: (numbers(60_000),),
    kept_pairs: lambda: (numbers(50_000),),
    first_above: lambda: (np.arange(90_000.0), 70_000.5),
    through_scratch: lambda: (numbers(900, 40), np.zeros(40)),
    grid_sweep: lambda: (np.linspace(3, 4, 200).tolist(), [1.0, 0.99, 0.98]),
    darts: seeded(20_000),
    paths: seeded(3_000),
    claims: seeded(9_000),
    standard_draws: lambda: (30_001,),
}


@pytest.mark.parametrize("fn", PROGRAMS, ids=lambda fn: fn.__name__)
def test_gives_the_bits_of_the_local_kernel_and_agrees_with_cpython(fn, client, monkeypatch):
    cut_finely(monkeypatch)
    exact = fn not in (map_and_totals, paths)  # which sum floats
    report = assert_same(fn, PROGRAMS[fn], target="cluster", exact=exact)
    assert any(r["target"] == "cluster" and r["parallel"] for r in report["regions"])

    local = observe(autopar(fn, parallel="always", exact=exact), PROGRAMS[fn], exact=exact)
    assert_reproduces(local, fn, PROGRAMS[fn], rtol=0, target="cluster", exact=exact)
    assert_nothing_is_left(client)


def test_exact_gives_the_bits_of_cpython():
    report = assert_same(row_sums, lambda: (numbers(300, 500),), target="cluster")
    assert report["regions"][0]["target"] == "cluster"


def doubled(source, target):
    for i in range(len(source)):
        target[i] = 2 * source[i] + 1


@pytest.mark.parametrize(
    "views",
    [lambda a: (a, a), lambda a: (a[1:], a[:-1]), lambda a: (a[::2], a[::-2])],
    ids=["same", "shifted", "interleaved"],
)
def test_arrays_that_overlap(views):
    assert_same(doubled, lambda: views(numbers(30_000)), target="cluster", expect="same")


def ratios(x, places):
    out = np.zeros(len(places))
    for i in range(len(places)):
        out[i] = 1 // int(x[places[i]])
    return out


def faulty(index_error_at, zero_at):
    places = np.ones(50_000, np.int64)
    places[[index_error_at, zero_at]] = 9, 0
    return np.arange(3.0), places


@pytest.mark.parametrize("places", [(20, 49_990), (49_990, 30_000)], ids=str)
def test_the_earliest_error_is_raised_as_cpython_raises_it(places, client):
    report = assert_same(ratios, partial(faulty, *places), target="cluster")
    assert report["regions"][0]["target"] == "cluster"
    assert_nothing_is_left(client)


def roots_so_far(x):
    try:
        for i in range(len(x)):
            x[i] = math.sqrt(x[i])
        return "all"
    except ValueError:
        return x.sum()


def test_a_handler_sees_what_cpython_would_leave():
    assert_same(
        roots_so_far, lambda: (np.arange(30_000, -9_000, -1.0),), expect="same", target="cluster"
    )


def test_an_int_that_outgrows_a_word_is_replayed():
    def cubes(n):
        return sum(k * k * k for k in range(n))

    assert_same(cubes, lambda: (100_000,), expect="same", target="cluster")


def lookups(x, table, rounds):
    out = np.empty(len(x))
    for _ in range(rounds):
        for i in range(len(x)):
            out[i] = x[i] + table[int(abs(x[i]) * 1e6) % len(table)]
        x = out + 1.0
    return out


def test_each_task_gets_its_slice_and_a_shared_table_travels_once(monkeypatch):
    cut_finely(monkeypatch)
    sizes, x, table = record_traffic(monkeypatch), numbers(100_000), numbers(200_000)

    assert np.array_equal(on_cluster(lookups)(x, table, 1), lookups(x, table, 1))
    assert len(sizes["task"]) > 10
    assert sum(sizes["task"]) < 2.2 * x.nbytes  # `x` for one loop and `out` for the other, at most

    sizes.clear()
    on_cluster(lookups)(x, table, 3)
    assert table.nbytes < sum(sizes["input"]) < 1.01 * table.nbytes
    assert len(sizes["code"]) == 1


def test_a_large_input_travels_in_chunks_and_is_sent_again_once_changed(monkeypatch):
    def shifts(table, out):
        for step in range(3):
            for i in range(len(out)):
                out[i] += table[(i * 7919) % len(table)]
            table[step * 7919] = out[-1]

    monkeypatch.setattr("autopar.targets.cluster.scheduler.LARGEST_MESSAGE", 50_000)
    sizes = record_traffic(monkeypatch)
    assert_same(shifts, lambda: (numbers(30_000), numbers(40_000)), target="cluster")
    assert sizes["chunk"] and max(size for sent in sizes.values() for size in sent) < 55_000


def test_rows_of_a_sparse_matrix_travel_as_slices(monkeypatch):
    def totals(starts, values):
        out = np.empty(len(starts) - 1)
        for row in range(len(out)):
            total = 0.0
            for k in range(starts[row], starts[row + 1]):
                total += values[k]
            out[row] = total
        return out

    sizes, values = record_traffic(monkeypatch), numbers(200_000)
    starts = np.arange(0, 200_001, 1000)
    assert np.allclose(on_cluster(totals)(starts, values), totals(starts, values))
    assert not sizes["input"] and sum(sizes["task"]) < 1.1 * values.nbytes


def test_a_worker_compiles_the_ir_for_itself_and_only_once(client, monkeypatch):
    def count_compiles():
        from autopar.targets.cluster import on_worker

        on_worker.compiles, plain = [], on_worker._object_code
        on_worker._object_code = lambda code: on_worker.compiles.append(code) or plain(code)

    def is_text(code):
        return b"define" in __import__("zlib").decompress(code.packed_text)

    cut_finely(monkeypatch)
    client.run(count_compiles)
    cubed = on_cluster(lambda x: x * x * x + 3)
    for size in (100_000, 200_000, 100_000):
        assert np.array_equal(cubed(np.arange(size)), np.arange(size) ** 3 + 3)
    seen = client.run(
        lambda: list(map(is_text, sys.modules["autopar.targets.cluster.on_worker"].compiles))
    )
    assert list(seen.values()) == [[True], [True]]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86-64 processor")
def test_workers_with_an_older_processor_give_the_same_bits(client):
    def with_processor(name):
        from autopar.backends.llvm import jit

        jit.own_host = getattr(jit, "own_host", jit._host)
        jit._host = (lambda: (jit.own_host()[0], name, "")) if name else jit.own_host
        jit._machine.cache_clear()

    def energy(x):
        return np.sum(np.exp(x) * x), (x.reshape(100, -1) ** 2).sum(axis=1)

    def make():
        return (numbers(100_000),)

    local = observe(autopar(energy, parallel="always", exact=False), make, exact=False)
    client.run(with_processor, "x86-64")  # no AVX, and no fused multiply-add
    try:
        report = assert_reproduces(local, energy, make, rtol=0, target="cluster", exact=False)
        hosts = client.run(lambda: sys.modules["autopar.backends.llvm.jit"]._host()[1])
        assert list(hosts.values()) == ["x86-64"] * 2  # neither has died and been replaced
    finally:
        client.run(with_processor, None)
    assert {region["target"] for region in report["regions"]} == {"cluster"}


def test_a_loop_that_cannot_be_distributed_runs_here_with_the_reason():
    def running_totals(x):
        total = 0
        for i in range(len(x)):
            total += x[i]
            x[i] = total

    report = assert_same(running_totals, lambda: (np.arange(9_000),), target="cluster", threads=2)
    (region,) = report["regions"]
    assert region["target"] == "cpu"
    assert "stayed on this machine: each chunk of a scan" in region["reason"]


@pytest.mark.parametrize(("size", "reason"), [(1000, "too little work"), (10**7, "its data")])
def test_by_default_light_work_stays_here(size, reason):
    decorated, x = autopar(doubled, target="cluster", strict=True), np.ones(size)
    decorated(x, out := np.zeros(size))
    assert out[0] == out[-1] == 3
    (region,) = regions_of(decorated)
    assert region["target"] == "cpu" and reason in region["reason"]


def test_a_killed_worker_costs_no_result(client):
    def noisy_sweep(rates, table, steps, rng):
        out, total = np.empty(len(rates)), 0.0
        for k in range(len(rates)):
            x = rng.random()
            for _ in range(steps):
                x = rates[k] * x * (1 - x)
            out[k] = x + table[int(x * (len(table) - 1))]
            total += out[k]
        return out, total

    def make():
        return RATES, numbers(9_000), 5_000_000, np.random.Generator(np.random.SFC64(2))

    want = observe(autopar(noisy_sweep, parallel="always", exact=False), make, exact=False)
    pids, killed = client.run(os.getpid), []

    def kill(worker):
        os.kill(pids[worker], signal.SIGKILL)
        killed.append(worker)

    watcher = once_a_kernel_runs(client, kill)
    try:
        assert_reproduces(want, noisy_sweep, make, rtol=0, target="cluster", exact=False)
    finally:
        watcher.join()
    assert killed
    wait_until(lambda: len(set(client.nthreads()) - set(killed)) == 2)
