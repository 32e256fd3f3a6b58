"""Times single calls under the default options, each in a new process with an empty cache."""

import argparse
import subprocess
import sys
import tempfile
import time

import numpy as np

from autopar import autopar
from benchmarks import array_kernels, loop_kernels
from benchmarks.harness.contenders import SEED
from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.overheads import environment_for

ARRAYS = {kernel.name: kernel for kernel in array_kernels.KERNELS}
LOOPS = {kernel.name: kernel for kernel in loop_kernels.KERNELS}
LONG_LOOPS = ("matmul", "lu", "jacobi", "blur", "life")  # which take CPython half a minute or more
LIMIT_SECONDS = 300


def one_call(suite: str, name: str, side: str) -> float:
    """Plain Python gets a loop kernel's small input, and its time is scaled up."""
    scale = 1.0
    if suite == "arrays":
        plain = ARRAYS[name].plain
        arguments = ARRAYS[name].make(np.random.default_rng(SEED), *ARRAYS[name].full)
    elif side == "plain":
        plain, scale = LOOPS[name].plain, LOOPS[name].scale
        arguments = LOOPS[name].make(LOOPS[name].small_size)
    else:
        plain, arguments = LOOPS[name].plain, LOOPS[name].make(LOOPS[name].size)
    start = time.perf_counter()
    (plain if side == "plain" else autopar(plain))(*arguments)
    return (time.perf_counter() - start) * scale


def in_a_new_process(*words: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "benchmarks.cold_calls", "--child", *words]
        environment = environment_for(cache, "background")
        return float(subprocess.check_output(command, env=environment, timeout=LIMIT_SECONDS))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cold_calls", description=__doc__)
    parser.add_argument("-k", nargs="+", default=[*ARRAYS, *LONG_LOOPS], metavar="KERNEL")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(one_call(*options.child))
        return
    print_machine(describe_machine("numpy", "llvmlite"))
    print(f"{'seconds':32}{'plain':>9}{'autopar':>9}{'added':>9}")
    for suite, names in (("arrays", ARRAYS), ("loops", LONG_LOOPS)):
        for name in (name for name in names if name in options.k):
            rounds = [
                [in_a_new_process(suite, name, side) for side in ("plain", "autopar")]
                for _ in range(options.rounds)
            ]
            plain, ours = map(min, zip(*rounds, strict=True))
            print(f"{suite:8}{name:24}{plain:9.3f}{ours:9.3f}{ours - plain:9.3f}", flush=True)


if __name__ == "__main__":
    main()
