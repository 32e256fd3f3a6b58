"""Starts the contenders of the array suite, and has them take turns on a kernel."""

import argparse
import contextlib
import math
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.worker import ROOT, Failure, Worker

PEERS = {
    "numba": "benchmarks.array_ports.numba_ports:Numba",
    "dace": "benchmarks.array_ports.dace_ports:Dace",
    "jax": "benchmarks.array_ports.jax_ports:Jax",
}
NUMPY = "benchmarks.harness.contenders:NumPy"
AUTOPAR = "benchmarks.harness.contenders:Autopar"
PEER_CACHE = ROOT / "build" / "peers"
# Small calls come in bursts: the first one after a pause finds cold caches and sleeping threads.
SMALL_CALLS_A_TURN = 5
# A contender this many times slower than the best has lost, and further rounds only cost time.
HOPELESS = 10


@dataclass
class Timing:
    """One contender on one kernel at one size."""

    seconds: float = math.inf
    first_call_seconds: float | None = None
    same_bits: bool = True
    missing: str = ""  # the reason, if there is no time to show


def add_exact_option(parser):
    parser.add_argument(
        "--exact",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="--no-exact runs autopar with exact=False",
    )


def parse_options(parser, choices):
    """Adds the options of every contest. `chosen` has the values of `choices` that -k picks."""
    parser.add_argument("-k", nargs="+", default=[""], metavar="TEXT", help="pick kernels by name")
    parser.add_argument("--rounds", type=int, default=4, help="timed turns of each contender")
    parser.add_argument("--json", type=Path, help="write every figure here")
    parser.add_argument(
        "--peer-cache",
        type=Path,
        default=PEER_CACHE,
        metavar="FOLDER",
        help="where the peers' builds are kept between runs (build/peers)",
    )
    parser.add_argument(
        "--limit", type=float, default=240, metavar="SECONDS", help="for one build or one turn"
    )
    add_exact_option(parser)
    options = parser.parse_args()
    options.chosen = [choices[name] for name in choices if any(text in name for text in options.k)]
    if not options.chosen:
        parser.error(f"-k matches none of {', '.join(choices)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 0 < options.limit < math.inf:
        parser.error("--limit must be a positive number of seconds")
    return options


class Contest(contextlib.AbstractContextManager):
    """NumPy, autopar, and those of `peers` that start. `peers` maps a name to its interpreter."""

    def __init__(self, peers, options):
        self.rounds, self.limit, self.exact = options.rounds, options.limit, options.exact
        self.folder = tempfile.TemporaryDirectory(prefix="autopar-bench-")
        self.workers = {"numpy": Worker(NUMPY)}
        self.versions = {}
        cache = options.peer_cache.absolute()
        environment = {"PEER_CACHE": str(cache), "NUMBA_CACHE_DIR": str(cache / "numba")}
        for name, python in peers.items():
            worker = Worker(PEERS[name], os.path.abspath(python or sys.executable), environment)
            try:
                self.versions[name] = worker.ask("version")
                self.workers[name] = worker
            except Failure as failure:
                worker.close()
                print(f"{name} is skipped: {failure}", flush=True)
        self.workers["autopar"] = Worker(AUTOPAR)

    def __exit__(self, *_):
        for worker in self.workers.values():
            worker.close()
        self.folder.cleanup()

    def measure(self, kernel, sizes):
        """For each of `sizes`, by title: the timings, the least traffic and autopar's regions."""
        # A fresh process and an empty cache make autopar's first call a cold one.
        self.workers["autopar"].close()
        self.workers["autopar"].ask("use_cache", tempfile.mkdtemp(dir=self.folder.name))
        self.workers["autopar"].ask("use_arithmetic", self.exact)
        selection = {name: Timing() for name in self.workers}
        for name, timing in selection.items():
            self._ask(name, timing, "select", kernel.name)
        results = {}
        for title, size in sizes.items():
            timings = {name: Timing(missing=timing.missing) for name, timing in selection.items()}
            calls = SMALL_CALLS_A_TURN if size == kernel.small else 1
            results[title] = self._measure_size(size, timings, calls)
            selection = timings
        return results

    def _measure_size(self, size, timings, calls):
        answer_file = os.path.join(self.folder.name, "answer")
        traffic = self.workers["numpy"].ask("publish", size, answer_file, limit=self.limit)
        for name, timing in timings.items():
            if name != "numpy":
                self._ask(name, timing, "load", size, answer_file)
                timing.first_call_seconds = self._turn(name, timing, 1)
        order = list(timings)
        for _ in range(self.rounds):
            for name in order:
                timing = timings[name]
                best = min(other.seconds for other in timings.values())
                if name in PEERS and math.inf > timing.seconds > max(HOPELESS * best, 0.2):
                    continue
                if (seconds := self._turn(name, timing, calls)) is not None:
                    timing.seconds = min(timing.seconds, seconds)
            order = order[1:] + order[:1]
        regions = self._ask("autopar", timings["autopar"], "regions") or []
        for name, timing in timings.items():
            self._ask(name, timing, "unload")
        return {"size": size, **traffic, "timings": timings, "regions": regions}

    def _turn(self, name, timing, calls):
        seconds, verdict = self._ask(name, timing, "time", calls) or (None, None)
        timing.same_bits &= verdict == "same bits"
        if verdict == "wrong":
            timing.missing, timing.seconds = "WRONG: differs from NumPy", math.inf
        return None if timing.missing else seconds

    def _ask(self, name, timing, method, *arguments):
        if not timing.missing:
            try:
                return self.workers[name].ask(method, *arguments, limit=self.limit)
            except Failure as failure:
                timing.missing, timing.seconds = str(failure) or "failed", math.inf
        return None


def as_json(timing):
    """JSON has no infinity."""
    return vars(timing) | {"seconds": None if timing.missing else timing.seconds}
