"""Times a sweep on a real Dask cluster, kills a worker under it, and models how far it scales."""

import argparse
import logging
import math
import os
import signal
import sys
import threading
import time
from functools import partial
from unittest import mock

import numpy as np
from distributed import Client, LocalCluster

from autopar import autopar, explain
from autopar.backends.cluster.partition import stretches_of
from autopar.targets.cluster.scheduler import LARGEST_MESSAGE
from benchmarks.harness.machine import describe_machine, print_machine

POINTS, BLOCKS = 4096, 256  # a loop with this much work is cut into 256 blocks
PROBES = [(tasks, 0) for tasks in (2, 8, 32, 96)] + [(32, mb) for mb in (16, 48, 96)]
WORKERS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


def sweep(rates, steps, rng):
    """The logistic map's Lyapunov exponent at each rate, from a random start, and their sum."""
    exponents, total = np.empty(len(rates)), 0.0
    for k in range(len(rates)):
        x, stretch = rng.random(), 0.0
        for _ in range(steps):
            x = rates[k] * x * (1.0 - x)
            stretch += math.log(abs(rates[k] * (1.0 - 2.0 * x)) + 1e-300)
        exponents[k] = stretch / steps
        total += exponents[k]
    return exponents, total


def copy(source, target):
    for i in range(len(source)):
        target[i] = source[i] + 1.0


def timed_sweep(function, steps):
    """Gives the bits of the result and of the generator's next draw, and the seconds."""
    rates, rng = np.linspace(3.5, 3.99, POINTS), np.random.default_rng(1)
    start = time.perf_counter()
    exponents, total = function(rates, steps, rng)
    seconds = time.perf_counter() - start
    return np.append(exponents, [total, rng.random()]).tobytes(), seconds


def steps_for(seconds):
    alone = autopar(sweep, parallel="never")
    return round(5000 * seconds / min(timed_sweep(alone, 5000)[1] for _ in range(3)))


def resize(client, workers):
    client.cluster.scale(workers)
    client.wait_for_workers(workers)


def measure_sweep(client, seconds):
    steps, on_cluster = steps_for(seconds), autopar(sweep, target="cluster")
    local, local_seconds = timed_sweep(autopar(sweep), steps)
    print(f"{'':<28}{'seconds':>8}{'vs one':>8}  local bits")
    times, verdicts = {}, []

    def row(name):
        bits, times[name] = timed_sweep(on_cluster, steps)
        verdicts.append(bits == local)
        gain = times["one worker"] / times[name]
        print(f"{name:<28}{times[name]:8.2f}{gain:7.2f}x  {'same' if bits == local else 'DIFFER'}")

    for workers, name in ((1, "one worker"), (2, "two workers")):
        resize(client, workers)
        timed_sweep(on_cluster, steps // 25)  # each worker compiles
        row(name)
    victim = min(client.run(os.getpid).values())
    killer = threading.Timer(times["two workers"] / 2, os.kill, (victim, signal.SIGKILL))
    killer.start()
    row("two, one killed midway")
    killer.join()
    print(f"{'threads, with no cluster':<28}{local_seconds:8.2f}\n")
    targets = {region["target"] for region in explain(on_cluster).to_dict()["regions"]}
    return all(verdicts) and "cluster" in targets


def fit_costs():
    """Least squares over calls with next to no work: seconds for a call, a task and a byte."""
    copying, sweeping = (autopar(f, target="cluster", parallel="always") for f in (copy, sweep))
    rows, times = [], []
    for tasks, megabytes in PROBES:

        def evenly(blocks, *_, tasks=tasks):
            ends = [blocks * k // tasks for k in range(tasks + 1)]
            return list(map(range, ends, ends[1:]))

        size = megabytes * 1_000_000 // 16
        call = partial(copying, np.ones(size), np.empty(size))
        call = call if size else partial(timed_sweep, sweeping, 25)
        with mock.patch("autopar.targets.cluster.kernel.stretches_of", evenly):
            times.append(min(_seconds(call) for _ in range(4)))
        rows.append((1, tasks, megabytes * 1e6))
    weights = 1 / np.array(times)  # so that each call's relative error counts alike
    costs = np.linalg.lstsq(np.array(rows) * weights[:, None], np.ones(len(times)))[0]
    return costs, np.abs(np.array(rows) @ costs * weights - 1).max()


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def predict(costs, work, size, workers):
    """Takes no credit for sending one task while another runs, so it errs on the slow side."""
    call, task, byte = costs
    most = int(LARGEST_MESSAGE // 2 * BLOCKS // size) if size else BLOCKS
    stretches = stretches_of(BLOCKS, workers, work, most)
    loads = [0.0] * workers
    for stretch in stretches:
        loads[loads.index(min(loads))] += work * len(stretch) / BLOCKS
    return call + max(loads) + len(stretches) * task + size * byte


def print_model(client, seconds):
    resize(client, 2)
    costs, error = fit_costs()
    print("T(p) = a + the busiest of p workers' share of W + n(p) * c + D / b")
    print("  for W seconds of work on one thread, n(p) tasks, and D bytes sent and returned")
    print(
        f"  a = {costs[0] * 1e3:.1f} ms a call, c = {costs[1] * 1e3:.2f} ms a task, "
        f"b = {1e-6 / costs[2]:.0f} MB/s; the worst probe is {error:.0%} off\n"
    )
    on_cluster, alone = autopar(sweep, target="cluster"), autopar(sweep, parallel="never")
    for steps in (steps_for(seconds / 50), steps_for(seconds / 10)):
        work = timed_sweep(alone, steps)[1]
        measured = min(timed_sweep(on_cluster, steps)[1] for _ in range(3))
        expected = predict(costs, work, 0, 2)
        print(f"  W = {work:.2f} s on two workers: {measured:.3f} s, predicted {expected:.3f} s")
    print(f"\n{'predicted speed-up':<22}{''.join(f'{p:>7}' for p in WORKERS)}  stops scaling at")
    for work, size in ((seconds / 10, 0), (seconds, 0), (seconds, 1e9), (60 * seconds, 0)):
        gains = [work / predict(costs, work, size, workers) for workers in WORKERS]
        limit = next(p for p, gain in zip(WORKERS, gains, strict=True) if gain > 0.85 * max(gains))
        name = f"W = {work:g} s, D = {size / 1e9:g} GB"
        print(f"{name:<22}{''.join(f'{gain:7.1f}' for gain in gains)}  {limit} workers")


def main():
    parser = argparse.ArgumentParser(prog="benchmarks.cluster", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of the sweep, on one thread")
    parser.add_argument("--only", choices=("sweep", "model"))
    options, is_right = parser.parse_args(), True
    print_machine(describe_machine("numpy", "distributed"))
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        if options.only != "model":
            is_right = measure_sweep(client, options.seconds)
        if options.only != "sweep":
            print_model(client, options.seconds)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
