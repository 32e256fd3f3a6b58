"""Times graph, mesh and sparse kernels in Numba, parallel Numba, scipy.sparse and autopar."""

import dataclasses
import sys

from autopar import autopar
from benchmarks import loops
from benchmarks.harness import table
from benchmarks.harness.measure import agree
from benchmarks.irregular_kernels import IN_SCIPY, KERNELS

CONTENDERS = {**loops.CONTENDERS, "scipy": lambda kernel: IN_SCIPY.get(kernel.plain)}
RATIOS = [table.Ratio("vs numba", of="autopar", over="numba"), *loops.RATIOS[1:]]
THREAD_COUNTS = (1, 2, 7, 32)


def keeps_its_bits(kernel, repeats, exact):
    """The repeats are shared among the thread counts. No kernel here changes its arguments."""
    arguments = kernel.make(kernel.size)
    functions = [autopar(kernel.plain, threads=threads, exact=exact) for threads in THREAD_COUNTS]
    first = functions[0](*arguments)
    return all(
        agree(first, functions[k % len(functions)](*arguments), tolerance=0)
        for k in range(1, repeats + 1)
    )


def run_suite(options):
    options.kernels = [
        dataclasses.replace(kernel, size=max(int(kernel.size * options.size), kernel.small_size))
        for kernel in options.kernels
    ]
    if not options.bits:
        return loops.run_suite(options, CONTENDERS, RATIOS)
    status = 0
    for kernel in options.kernels:
        is_steady = keeps_its_bits(kernel, options.bits, options.exact)
        print(f"{kernel.name}: {'the same bits' if is_steady else 'DIFFERENT BITS'}", flush=True)
        status |= not is_steady
    return status


def main():
    parser = loops.option_parser("irregular", __doc__, rounds=5)
    parser.add_argument("--size", type=float, default=1.0, help="as a share of ten million edges")
    parser.add_argument(
        "--bits",
        type=int,
        default=0,
        metavar="REPEATS",
        help="time nothing, but compare the results of so many calls on 1, 2, 7 and 32 threads",
    )
    return loops.with_empty_cache(run_suite, loops.parse_options(parser, KERNELS))


if __name__ == "__main__":
    sys.exit(main())
