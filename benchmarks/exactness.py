"""Times the loop, array and irregular kernels by default and under exact=False, side by side."""

import copy
import json
import statistics
import sys
import time
from functools import partial

import numpy as np

from autopar import autopar, explain
from benchmarks import array_kernels, irregular_kernels, loop_kernels, loops
from benchmarks.harness.contenders import SEED, SINGLE_TOLERANCE
from benchmarks.harness.kernel import ArrayKernel
from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.harness.measure import agree

SUITES = {
    "loops": loop_kernels.KERNELS,
    "arrays": array_kernels.KERNELS,
    "irregular": irregular_kernels.KERNELS,
}
# The reasons for which the default may be slower: it keeps an order, or leaves a call to NumPy.
EXCUSES = {"exact-order", "exact-bits"}


def makers(kernel):
    """Of its small arguments and of its full ones."""
    if isinstance(kernel, ArrayKernel):
        sizes = kernel.small, kernel.full
        return [partial(kernel.make, np.random.default_rng(SEED), *size) for size in sizes]
    return [partial(kernel.make, size) for size in (kernel.small_size, kernel.size)]


def call(function, arguments):
    """The result and the arguments afterwards, and the seconds that the call took."""
    arguments = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = function(*arguments)
    return (result, tuple(arguments)), time.perf_counter() - start


def compare(kernel, rounds):
    small, full = (make() for make in makers(kernel))
    functions = {"default": autopar(kernel.plain), "loose": autopar(kernel.plain, exact=False)}
    is_right = agree(*(call(f, full)[0] for f in functions.values()), SINGLE_TOLERANCE)
    times = {name: [] for name in functions}
    for turn in range(rounds):
        for name in list(functions)[:: -1 if turn % 2 else 1]:
            times[name].append(call(functions[name], full)[1])
    # Last, or the kernel that is timed would have been specialised for the small input.
    is_right &= agree(*(call(f, small)[0] for f in (kernel.plain, functions["default"])), 0)
    regions = explain(functions["default"]).to_dict()["regions"]
    codes = {part["code"] for region in regions for part in (region, *region["loops"])}
    best = {name: min(seconds) for name, seconds in times.items()}
    speed = best["loose"] / best["default"]
    return {**best, "speed": speed, "excuses": sorted(codes & EXCUSES), "is_right": bool(is_right)}


def run_suite(options):
    print_machine(describe_machine("numpy"))
    print(f"{'ms, best of the rounds':34}{'default':>10}{'exact=False':>13}{'speed':>8}")
    rows = {}
    for suite in options.suites:
        for kernel in (k for k in SUITES[suite] if any(k is chosen for chosen in options.kernels)):
            name = f"{suite}: {kernel.name}"
            row = rows[name] = compare(kernel, options.rounds)
            remarks = [*row["excuses"], *["WRONG"] * (not row["is_right"])]
            figures = f"{row['default'] * 1e3:10.1f}{row['loose'] * 1e3:13.1f}{row['speed']:7.2f}x"
            print(f"{name:34}{figures}  {', '.join(remarks)}", flush=True)
    if speeds := [row["speed"] for row in rows.values() if not row["excuses"]]:
        mean, least = statistics.geometric_mean(speeds), min(speeds)
        print(f"\nOf those with no reason code: geometric mean {mean:.2f}x, least {least:.2f}x")
    print("speed = exact=False / default. The default must give plain Python's very bits.")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
    return int(not all(row["is_right"] for row in rows.values()))


def main():
    parser = loops.option_parser("exactness", __doc__, rounds=7, has_exact=False)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    options = loops.parse_options(parser, [k for kernels in SUITES.values() for k in kernels])
    return loops.with_empty_cache(run_suite, options)


if __name__ == "__main__":
    sys.exit(main())
