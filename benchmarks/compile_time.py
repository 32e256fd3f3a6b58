"""Times first calls with an empty cache: of the array kernels, and of ever longer functions."""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from autopar import autopar, explain
from benchmarks.array_kernels import KERNELS
from benchmarks.harness.contenders import SEED
from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.overheads import environment_for

LENGTHS = (15, 30, 60, 120)
LIMIT_SECONDS = 300


def stencil_step(length):
    """A time loop of so many statements. Each has its own factor, so that they share no code."""
    lines = ["def step(u, v, w):", "    for t in range(4):"]
    for k in range(length):
        a, b, c = ("uvw"[(k + j) % 3] for j in range(3))
        around = f"{b}[2:, 1:-1] + {b}[:-2, 1:-1] + {c}[1:-1, 2:] + {a}[1:-1, :-2]"
        lines.append(f"        {a}[1:-1, 1:-1] = {0.25 - k / 4096} * ({around})")
    return "\n".join([*lines, "    return u.sum()", ""])


def case_named(name):
    rng = np.random.default_rng(SEED)
    if not name.isdigit():
        kernel = next(kernel for kernel in KERNELS if kernel.name == name)
        return kernel.plain, kernel.make(rng, *kernel.small)
    path = Path(os.environ["AUTOPAR_CACHE_DIR"], "model.py")
    path.write_text(stencil_step(int(name)))
    return runpy.run_path(str(path))["step"], [rng.random((50, 50)) for _ in range(3)]


def first_call(name):
    """The calling thread's processor seconds, and whether any region was compiled."""
    plain, arguments = case_named(name)
    start = time.thread_time()
    function = autopar(plain, parallel="always")
    function(*arguments)
    seconds = time.thread_time() - start
    regions = explain(function).to_dict()["regions"]
    return seconds, any(region["target"] == "cpu" for region in regions)


def in_a_new_process(name):
    with tempfile.TemporaryDirectory() as cache:
        output = subprocess.check_output(
            [sys.executable, "-m", "benchmarks.compile_time", "--child", name],
            env=environment_for(cache),
            timeout=LIMIT_SECONDS,
        )
    return json.loads(output)


def time_kernels(names):
    rows = {}
    for name in names:
        seconds, is_compiled = rows[name] = in_a_new_process(name)
        print(f"{name:24}{seconds:6.2f}{'' if is_compiled else '  left to NumPy'}", flush=True)
    compiled = [seconds for seconds, is_compiled in rows.values() if is_compiled]
    print(f"{'median':24}{statistics.median(seconds for seconds, _ in rows.values()):6.2f}")
    if compiled:
        print(f"{'median of those compiled':24}{statistics.median(compiled):6.2f}")
    return rows


def time_lengths(lengths):
    rows = {}
    for length in lengths:
        seconds = rows[length] = in_a_new_process(str(length))[0]
        growth = f"  {seconds / rows[length / 2]:.2f}x half as many" if length / 2 in rows else ""
        print(f"{f'{length} statements':24}{seconds:6.2f}{growth}", flush=True)
    return rows


def main():
    names = [kernel.name for kernel in KERNELS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compile_time", description=__doc__)
    parser.add_argument("-k", nargs="+", choices=names, default=names, metavar="KERNEL")
    parser.add_argument("--lengths", nargs="*", type=int, default=LENGTHS, help="in statements")
    parser.add_argument("--json", type=Path, help="write every figure here")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(first_call(options.child)))
        return
    print_machine(describe_machine("numpy", "llvmlite"))
    in_a_new_process("1")  # writes the package's bytecode
    print("Processor seconds of a first call, with imports and the native runtime's compile")
    figures = {"kernels": time_kernels(options.k), "lengths": time_lengths(options.lengths)}
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
