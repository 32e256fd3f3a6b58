"""A process of the tuning benchmark. It tunes one kernel, or times it whenever it reads a line."""

import copy
import json
import sys
import time
from unittest import mock

import numpy as np

import autopar
from autopar.tuning import session
from autopar.tuning.measures import DEFAULT, genome_of
from autopar.tuning.mutation import Mutator, values_for
from benchmarks.harness.measure import PAUSE_SECONDS, agree

_MOST_RANDOM_GENES = 4


def problem(suite, name):
    """The plain function, and its arguments."""
    if suite == "arrays":
        from benchmarks.array_kernels import KERNELS

        kernel = next(kernel for kernel in KERNELS if kernel.name == name)
        return kernel.plain, kernel.make(np.random.default_rng(0), *kernel.full)
    from benchmarks import irregular_kernels, loop_kernels

    kernels = (loop_kernels if suite == "loops" else irregular_kernels).KERNELS
    kernel = next(kernel for kernel in kernels if kernel.name == name)
    return kernel.plain, kernel.make(kernel.size)


def random_mutator():
    """It has the same genes, values, timing and duels, but no parents and no feedback."""

    class RandomMutator(Mutator):
        def __init__(self, rng, threads):
            self.rng, self.threads, self.values = rng, threads, {}

        def child(self, ranked, *, may_compile):
            count = min(self.rng.randint(1, _MOST_RANDOM_GENES), len(self.values))
            loci = self.rng.sample(sorted(self.values), count)
            genes = {locus: self.rng.choice(self.values[locus]) for locus in loci}
            return "mutation", genome_of(genes), DEFAULT

        def learn(self, genome, parent, measure, slowdown):
            for locus, offered in measure.offers.items():
                if values := values_for(locus, offered, self.threads):
                    self.values.setdefault(locus, values)

    return RandomMutator


def tune(suite, name, budget, seed, search):
    plain, arguments = problem(suite, name)
    mutator = random_mutator() if search == "random" else session.Mutator
    with mock.patch.object(session, "Mutator", mutator):
        started = time.perf_counter()
        result = autopar.tune(
            autopar.autopar(plain), arguments, budget=float(budget), seed=int(seed), quiet=True
        )
        seconds = time.perf_counter() - started
    ends = [0.0, *(trial.elapsed for trial in result.trials)]
    summary = {
        "seconds": seconds,
        "trials": len(result.trials),
        "longest": float(np.diff(ends).max(initial=0)),
        "claimed": result.speedup,
        "changes": result.changes,
        "faults": sum(t.outcome in ("wrong", "failed", "crashed") for t in result.trials),
    }
    print(json.dumps(summary))


def serve(suite, name):
    plain, arguments = problem(suite, name)
    function = autopar.autopar(plain)

    def call(function):
        given = copy.deepcopy(arguments)
        time.sleep(PAUSE_SECONDS)
        started = time.perf_counter()
        result = function(*given)
        return time.perf_counter() - started, (result, given)

    # On one thread no tuned schedule applies, so this is the default's answer.
    wanted = call(autopar.autopar(plain, parallel="never"))[1]
    if not agree(wanted, call(function)[1]):
        sys.exit(f"{name} gives another answer than on one thread")
    del wanted
    print("ready", flush=True)
    for _ in sys.stdin:
        print(call(function)[0], flush=True)


if __name__ == "__main__":
    {"tune": tune, "time": serve}[sys.argv[1]](*sys.argv[2:])
