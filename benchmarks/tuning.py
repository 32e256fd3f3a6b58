"""Measures what `tune` gains on fifteen kernels, against the default and against other searches."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

# Fixed ahead of any search, so that the mean gain is not that of a lucky selection.
ARRAY_KERNELS = (
    *("covariance", "vertical_advection", "trmm", "gram_schmidt", "durbin", "spmv", "trisolv"),
    *("heat_3d", "floyd_warshall"),
)
LOOP_KERNELS = ("matmul", "lu", "jacobi", "kmeans_assign")
IRREGULAR_KERNELS = ("histogram", "coo_product")
# One of each suite, for the long search and the random one.
COMPARED = ("covariance", "matmul", "coo_product")

SUITES = {
    **dict.fromkeys(ARRAY_KERNELS, "arrays"),
    **dict.fromkeys(LOOP_KERNELS, "loops"),
    **dict.fromkeys(IRREGULAR_KERNELS, "irregular"),
}
SITTINGS = 3
ROOT = Path(__file__).resolve().parent.parent


class Lab:
    """Each contender has a cache of its own, and is timed in a process that did not tune it."""

    def __init__(self, folder, options):
        self.folder, self.options, self.faults = folder, options, 0

    def tune(self, name, contender, budget, *, seed=0, search="evolution"):
        words = ["tune", SUITES[name], name, str(budget), str(seed), search]
        process = self._start(name, contender, words)
        output = process.communicate()[0]
        if process.returncode:
            sys.exit(f"tuning {name} failed")
        summary = json.loads(output)
        self.faults += summary["faults"]
        return summary

    def time(self, name, contenders):
        """The best milliseconds of each. Where its memory lies can move a process by a tenth."""
        sittings = [self._sitting(name, contenders) for _ in range(SITTINGS)]
        return [min(times) for times in zip(*sittings, strict=True)]

    def _sitting(self, name, contenders):
        """They take turns, so that all see the same machine."""
        with ExitStack() as stack:
            processes = []
            for contender in contenders:
                process = self._start(name, contender, ["time", SUITES[name], name])
                processes.append(stack.enter_context(process))
                if process.stdout.readline().strip() != "ready":
                    sys.exit(f"{name} failed as {contender!r}")
            times = {process: [] for process in processes}
            for number in range(self.options.rounds):
                first = number % len(processes)
                for process in processes[first:] + processes[:first]:
                    print(file=process.stdin, flush=True)
                    times[process].append(float(process.stdout.readline()))
        return [1e3 * min(times[process]) for process in processes]

    def _start(self, name, contender, words):
        settings = {
            "PYTHONPATH": str(ROOT),
            "AUTOPAR_CACHE_DIR": str(self.folder / name / contender),
        }
        return subprocess.Popen(
            [sys.executable, "-m", "benchmarks.harness.tuning_worker", *words],
            cwd=ROOT,
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def gain(lab, names, options):
    """The default schedule, and the tuned one."""
    heading("Kernel", "Default", "Tuned", "Gain", "Trials", "Seconds")
    gains, changes = [], []
    for name in names:
        summary = lab.tune(name, "tuned", options.budget)
        default, tuned = lab.time(name, ["default", "tuned"])
        gains.append(default / tuned)
        cells = f"{default:.2f}", f"{tuned:.2f}", f"{gains[-1]:.2f}x"
        row(name, *cells, summary["trials"], f"{summary['seconds']:.1f}")
        changes += summary["changes"]
    row("Geometric mean", "", "", f"{statistics.geometric_mean(gains):.2f}x", "", "")
    print("", *changes, sep="\n")


def long(lab, names, options):
    """The usual search, and one ten times as long."""
    heading("Kernel", "Default", "Tuned", "Ten times as long", "Behind by")
    for name in names:
        lab.tune(name, "short", options.budget)
        lab.tune(name, "long", 10 * options.budget, seed=1)
        times = lab.time(name, ["default", "short", "long"])
        row(name, *(f"{time:.2f}" for time in times), f"{times[1] / times[2] - 1:.1%}")


def random(lab, names, options):
    """Evolution and random search, at one budget and over several seeds."""
    heading("Kernel", "Search", *(f"Seed {seed}" for seed in range(options.seeds)), "Mean gain")
    for name in names:
        runs = [
            (search, seed) for search in ("evolution", "random") for seed in range(options.seeds)
        ]
        for search, seed in runs:
            lab.tune(name, f"{search}{seed}", options.budget, seed=seed, search=search)
        default, *times = lab.time(name, ["default", *(f"{search}{seed}" for search, seed in runs)])
        for search in ("evolution", "random"):
            gains = [default / t for t, run in zip(times, runs, strict=True) if run[0] == search]
            row(name, search, *(f"{g:.2f}x" for g in (*gains, statistics.geometric_mean(gains))))


def budget(lab, names, options):
    """How long `tune` really takes, with an empty cache."""
    heading("Kernel", "Budget", "Taken", "Longest trial", "Within 10% and a trial")
    for name in names:
        for seconds in (options.budget / 10, options.budget / 3):
            summary = lab.tune(name, f"in{seconds}", seconds)
            taken, longest = summary["seconds"], summary["longest"]
            verdict = "yes" if taken <= 1.1 * seconds + longest else "NO"
            row(name, f"{seconds:.1f}", f"{taken:.2f}", f"{longest:.2f}", verdict)


def main():
    parser = argparse.ArgumentParser(prog="bench tuning", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for run in (gain, long, random, budget):
        command = commands.add_parser(run.__name__, help=run.__doc__)
        command.add_argument("kernels", nargs="*", metavar="KERNEL", help=", ".join(SUITES))
        command.add_argument("--budget", type=float, default=30.0, help="seconds for each search")
        command.add_argument("--rounds", type=int, default=12, help="in each timing afterwards")
        command.set_defaults(run=run, usual=SUITES if run is gain else COMPARED)
        if run is random:
            command.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if unknown := [name for name in options.kernels if name not in SUITES]:
        parser.error(f"there is no kernel {unknown[0]!r}; choose from {', '.join(SUITES)}")
    with tempfile.TemporaryDirectory(prefix="autopar-tuning-") as folder:
        lab = Lab(Path(folder), options)
        options.run(lab, options.kernels or options.usual, options)
    if lab.faults:
        print(f"{lab.faults} trials crashed, failed or gave a wrong answer", file=sys.stderr)
    return int(bool(lab.faults))


if __name__ == "__main__":
    sys.exit(main())
