"""The growth of time and memory with the size of an object graph, and the cost of converting it."""

import argparse
import json
import random
import sys
import tempfile
import time
from pathlib import Path

from autopar import autopar, explain
from benchmarks.harness.array_table import figure, print_figures
from benchmarks.harness.footprint import memory_status, reset_peak_memory
from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.harness.worker import Failure, Worker

GROWTH, MOST_GROWTH = 10, 12
PASSES = 50
WARM_UP_OBJECTS = 2000


class Node:
    def __init__(self, weight, left, right):
        self.weight, self.left, self.right = weight, left, right

    def weight_above(self, least):
        total = self.weight if self.weight > least else 0.0
        if self.left is not None:
            total += self.left.weight_above(least)
        if self.right is not None:
            total += self.right.weight_above(least)
        return total


def make_tree(count, chance):
    if not count:
        return None
    left, right = make_tree(count // 2, chance), make_tree((count - 1) // 2, chance)
    return Node(chance.random(), left, right)


def tree_walk(root, passes):
    return [root.weight_above(k / passes) for k in range(passes)]


class Particle:
    def __init__(self, place, leader):
        self.place, self.speed, self.leader = place, 0.0, leader


def make_particles(count, chance):
    particles = []
    for _ in range(count):
        particles.append(Particle(chance.random(), particles[-1] if particles else None))
    return particles


def particle_steps(particles, passes):
    for _ in range(passes):
        for particle in particles:
            goal = particle.leader.place if particle.leader else 0.0
            particle.speed += 0.01 * (goal - particle.place)
        for particle in particles:
            particle.place += 0.01 * particle.speed


# The function, what makes its graph, and what it may change there.
KERNELS = {
    "tree_walk": (tree_walk, make_tree, lambda root: None),
    "particle_steps": (particle_steps, make_particles, lambda ps: [(p.place, p.speed) for p in ps]),
}


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


class Scaling:
    def measure(self, name, count, rounds):
        plain, make, state_of = KERNELS[name]
        function = autopar(plain, parallel="always")
        function(make(WARM_UP_OBJECTS, random.Random(0)), PASSES)
        if not any(r["target"] == "cpu" for r in explain(function).to_dict()["regions"]):
            raise AssertionError("it was not compiled")
        graph = make(count, random.Random(1))
        baseline = reset_peak_memory()
        result = function(graph, PASSES)
        peak = memory_status("VmHWM") - baseline
        twin = make(count, random.Random(1))
        wanted, plain_seconds = timed(plain, twin, PASSES)
        if (result, state_of(graph)) != (wanted, state_of(twin)):
            raise AssertionError("the result differs from plain Python's")
        return {
            "plain seconds": plain_seconds,
            "seconds": min(timed(function, graph, PASSES)[1] for _ in range(rounds)),
            "seconds of one pass": min(timed(function, graph, 1)[1] for _ in range(rounds)),
            "peak bytes": peak,
        }


def in_a_new_process(name, count, rounds):
    with tempfile.TemporaryDirectory(prefix="autopar-cache-") as cache:
        environment = {"AUTOPAR_CACHE_DIR": cache, "AUTOPAR_COMPILE": "wait"}
        worker = Worker("benchmarks.objects:Scaling", environment=environment)
        try:
            return worker.ask("measure", name, count, rounds, limit=600)
        finally:
            worker.close()


def figures_of(name, runs):
    figures = []
    for count, run in runs.items():
        title = f"{name}, {count:,} objects"
        note = f"{run['seconds'] * 1e3:.1f} ms; {run['peak bytes'] / count:.0f} bytes an object"
        figures += [
            figure(f"{title}: vs python", run["plain seconds"] / run["seconds"], note),
            figure(f"{title}: conversion", run["seconds of one pass"] / count * 1e9, unit=" ns"),
        ]
    base, large = runs.values()
    for title, key in (("time", "seconds"), ("memory", "peak bytes")):
        # A small graph may fit in memory that the process already has.
        growth = large[key] / base[key] if base[key] else float("nan")
        figures.append(figure(f"{name} x {GROWTH}: growth of {title}", growth, most=MOST_GROWTH))
    return figures


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.objects", description=__doc__)
    parser.add_argument("-k", nargs="+", choices=KERNELS, default=list(KERNELS), metavar="KERNEL")
    parser.add_argument("--objects", type=int, default=100_000, help="in the smaller graph")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="write every figure here")
    options = parser.parse_args()
    machine = describe_machine("numpy", "llvmlite")
    print_machine(machine)
    records, status = {}, 0
    for name in options.k:
        try:
            counts = options.objects, GROWTH * options.objects
            records[name] = {n: in_a_new_process(name, n, options.rounds) for n in counts}
        except Failure as failure:
            print(f"{name} FAILED: {failure}")
            status = 1
        else:
            print_figures(figures_of(name, records[name]))
    if options.json:
        figures = {"machine": machine, "measurements": records}
        options.json.write_text(json.dumps(figures, indent=1) + "\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
