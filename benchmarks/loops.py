"""Times loop kernels in plain Python, Numba, hand-parallelised Numba and autopar."""

import argparse
import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path

from autopar import autopar, explain
from benchmarks.harness import numba_peer, table
from benchmarks.harness.contest import add_exact_option
from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.harness.measure import measure
from benchmarks.loop_kernels import KERNELS

CONTENDERS = {
    "numba": numba_peer.same_source,
    "by hand": lambda kernel: kernel.by_hand,
    "1 thread": lambda kernel, exact: autopar(kernel.plain, parallel="never", exact=exact),
    "autopar": lambda kernel, exact: autopar(kernel.plain, exact=exact),
}
OURS = ("1 thread", "autopar")
RATIOS = [
    table.Ratio("compiling", of="1 thread", over="python"),
    table.Ratio("threads", of="autopar", over="1 thread"),
    table.Ratio("vs by hand", of="autopar", over="by hand"),
]
LEGEND = """\
numba: njit on the same source.  by hand: an expert's port to parallel Numba.
1 thread: autopar with parallel="never".  autopar: its defaults.
compiling = python / 1 thread.  threads = 1 thread / autopar.  vs by hand = by hand / autopar."""


def option_parser(suite, description, rounds, *, has_exact=True):
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{suite}", description=description)
    parser.add_argument("-k", nargs="+", default=[""], metavar="TEXT", help="pick kernels by name")
    parser.add_argument("--rounds", type=int, default=rounds, help="timed calls of each contender")
    parser.add_argument("--json", type=Path, help="write every figure here")
    if has_exact:
        add_exact_option(parser)
    return parser


def parse_options(parser, kernels):
    options = parser.parse_args()
    options.kernels = [k for k in kernels if any(text in k.name for text in options.k)]
    if not options.kernels:
        parser.error(f"-k matches none of {', '.join(kernel.name for kernel in kernels)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def run_suite(options, contenders=CONTENDERS, ratios=RATIOS):
    """A last contender may give None for a kernel that it cannot do."""
    machine = describe_machine("numpy", "numba") | {"threading layer": numba_peer.start_threads()}
    machine["exact"] = str(options.exact)
    print_machine(machine)
    columns = ["python", *contenders]
    table.print_heading(columns, ratios)
    rows, records = [], {}
    for kernel in options.kernels:
        functions = {
            name: prepare(kernel, options.exact) if name in OURS else prepare(kernel)
            for name, prepare in contenders.items()
        }
        functions = {name: function for name, function in functions.items() if function}
        results = measure(kernel, functions, reference="numba", rounds=options.rounds)
        table.print_row(kernel, results, ratios, len(columns))
        rows.append((kernel, results))
        records[kernel.name] = {
            "size": kernel.size,
            "compute_bound": kernel.compute_bound,
            "contenders": {name: dataclasses.asdict(result) for name, result in results.items()},
            "ratios": {ratio.title: ratio.value(results) for ratio in ratios},
            "regions": explain(functions["autopar"]).to_dict()["regions"],
        }

    summary = table.summarise(rows, ratios)
    table.print_summary(summary, columns)
    print(LEGEND)
    if options.json:
        figures = {"machine": machine, "kernels": records, "summary": summary}
        options.json.write_text(json.dumps(figures, indent=1) + "\n")
    wrong = [kernel.name for kernel, results in rows if any(r.errors for r in results.values())]
    print(f"WRONG RESULTS: {', '.join(wrong)}" if wrong else "Every result was checked and agrees.")
    return 1 if wrong else 0


def with_empty_cache(run, options):
    """So that the figures depend on no earlier run."""
    with tempfile.TemporaryDirectory(prefix="autopar-cache-") as cache:
        os.environ["AUTOPAR_CACHE_DIR"] = cache
        return run(options)


def main():
    options = parse_options(option_parser("loops", __doc__, rounds=7), KERNELS)
    return with_empty_cache(run_suite, options)


if __name__ == "__main__":
    sys.exit(main())
