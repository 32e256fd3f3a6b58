"""Times the corpus's 60 classic problems and its irregular ones: plain, in Numba and in autopar."""

import contextlib
import importlib.util
import inspect
import json
import pickle
import statistics
import sys
import time
from functools import cache
from typing import NamedTuple

from benchmarks import loops
from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.harness.worker import ROOT, Failure, Worker

CORPUS = ROOT / "tests" / "corpus"
GROUPS = {
    "classic": (
        *("dense", "fourier", "geometry", "graphs_dense", "histograms", "reductions"),
        *("scans", "searches", "sorting", "sparse", "stencils", "transforms"),
    ),
    "irregular": ("irregular",),
}
# A contender has no more turns once they have taken this long.
ENOUGH_SECONDS = 0.5
LIMIT_SECONDS = 60
LEGEND = """\
Times are in ms, without compiling. Numba runs the same source on one thread. A dash marks a program
that it rejects or gets wrong, and its means are over the others."""


class Program(NamedTuple):
    name: str
    stem: str  # of its file
    position: int  # among the file's cases


@cache
def load(stem):
    path = CORPUS / "workloads" / f"{stem}.py"
    spec = importlib.util.spec_from_file_location(f"corpus_{stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Runner:
    """Runs in a worker, as Numba checks no index and may crash or hang."""

    def __init__(self):
        sys.path.insert(0, str(CORPUS))
        self.compare = importlib.import_module("compare")

    def plain(self, stem, position):
        self.module = load(stem)
        self.case = self.module.CASES[position]
        self.inputs = pickle.dumps(self.case.make(True), protocol=5)
        self.want, seconds = self._call(self.case.fn)
        return seconds

    def autopar(self, rounds, exact):
        from autopar import autopar

        function = autopar(self.case.fn, **{"exact": exact, **self.case.options})
        return self._best(function, rounds, lambda seen: seen)

    def numba(self, rounds):
        import numba.extending

        for value in vars(self.module).values():
            if inspect.isfunction(value) and value.__module__ == self.module.__name__:
                with contextlib.suppress(Exception):
                    numba.extending.register_jitable(value)
        # Numba gives Python's numbers for NumPy's, which is not held against it.
        return self._best(numba.njit(self.case.fn), rounds, self.compare.unboxed)

    def _call(self, function):
        arguments = pickle.loads(self.inputs)
        start = time.perf_counter()
        result = function(*arguments)
        return (result, arguments), time.perf_counter() - start

    def _best(self, function, rounds, normalised):
        self._call(function)
        times = []
        while len(times) < rounds and sum(times) < ENOUGH_SECONDS:
            got, seconds = self._call(function)
            times.append(seconds)
        want, got = normalised(self.want), normalised(got)
        if found := self.compare.difference(want, got, self.case.rtol, "result"):
            raise ValueError(found)
        return min(times)


def measure(worker, program, rounds, exact):
    """The seconds of each contender, and why any has none."""
    row = {"python": worker.ask("plain", program.stem, program.position, limit=LIMIT_SECONDS)}
    for name in ("autopar", "numba"):
        try:
            row[name] = worker.ask(
                name, rounds, *[exact] * (name == "autopar"), limit=LIMIT_SECONDS
            )
        except Failure as failure:
            row[f"{name} failed"] = str(failure)
    return row


def gains(rows, over):
    return [row[over] / row["autopar"] for row in rows if over in row and "autopar" in row]


def print_row(name, row):
    cells = [f"{row[c] * 1e3:.2f}" if c in row else "-" for c in ("python", "numba", "autopar")]
    cells += [f"{g[0]:.2f}x" if (g := gains([row], c)) else "-" for c in ("python", "numba")]
    print(f"{name:44}" + "".join(f"{cell:>11}" for cell in cells), flush=True)
    if "autopar failed" in row:
        print(f"  WRONG: {row['autopar failed']}", flush=True)


def print_means(group, rows):
    for over in ("python", "numba"):
        if found := gains(rows, over):
            mean, least = statistics.geometric_mean(found), min(found)
            print(f"{group}: {mean:.2f}x {over} over {len(found)} programs, at least {least:.2f}x")


def run_suite(options):
    machine = describe_machine("numpy", "numba")
    print_machine(machine)
    titles = ("python", "numba", "autopar", "vs python", "vs numba")
    print(" " * 44 + "".join(f"{title:>11}" for title in titles))
    rows = {}
    with contextlib.closing(Worker("benchmarks.corpus:Runner")) as worker:
        for program in options.kernels:
            rows[program.name] = measure(worker, program, options.rounds, options.exact)
            print_row(program.name, rows[program.name])
    print("\nGeometric means")
    for group, stems in GROUPS.items():
        print_means(group, [rows[p.name] for p in options.kernels if p.stem in stems])
    print(f"\n{LEGEND}")
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "programs": rows}, indent=1) + "\n")
    return int(any("autopar failed" in row for row in rows.values()))


def main():
    sys.path.insert(0, str(CORPUS))
    programs = [
        Program(f"{stem}:{case.name}", stem, position)
        for stems in GROUPS.values()
        for stem in stems
        for position, case in enumerate(load(stem).CASES)
    ]
    options = loops.parse_options(loops.option_parser("corpus", __doc__, rounds=7), programs)
    return loops.with_empty_cache(run_suite, options)


if __name__ == "__main__":
    sys.exit(main())
