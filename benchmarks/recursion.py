"""Times recursive functions in plain Python, Numba and autopar."""

import math
import sys
from types import FunctionType

import numba
import numpy as np

from benchmarks import loops
from benchmarks.harness import table
from benchmarks.harness.kernel import Kernel


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def quicksort(values, lo, hi):
    if lo < hi:
        pivot, place = values[hi], lo
        for k in range(lo, hi):
            if values[k] < pivot:
                values[place], values[k] = values[k], values[place]
                place += 1
        values[place], values[hi] = values[hi], values[place]
        quicksort(values, lo, place - 1)
        quicksort(values, place + 1, hi)


def adaptive_area(a, b, fa, fb, tolerance):
    middle = (a + b) / 2
    fm = math.sqrt(middle) / (1 + middle * middle)
    fine = (fa + 2 * fm + fb) * (b - a) / 4
    if abs(fine - (fa + fb) * (b - a) / 2) < tolerance:
        return fine
    left = adaptive_area(a, middle, fa, fm, tolerance)
    return left + adaptive_area(middle, b, fm, fb, tolerance)


def in_numba(function):
    """Compiles a copy whose own name means the compiled function, as it does under `@njit`."""
    namespace = dict(function.__globals__)
    compiled = numba.njit(FunctionType(function.__code__, namespace))
    namespace[function.__name__] = compiled
    return compiled


def kernel(function, make, size, small_size, work=float):
    return Kernel(function, in_numba(function), make, size, small_size, work, compute_bound=True)


KERNELS = [
    kernel(fibonacci, lambda n: (n,), 36, 26, lambda n: ((1 + math.sqrt(5)) / 2) ** n),
    kernel(
        quicksort,
        lambda n: (np.random.default_rng(14).random(n), 0, n - 1),
        1_000_000,
        20_000,
        lambda n: n * math.log(n),
    ),
    kernel(adaptive_area, lambda n: (0.0, 1.0, 0.0, 0.5, float(n) ** -3), 6_000_000, 200_000),
]
CONTENDERS = {
    "numba": lambda kernel: kernel.by_hand,
    "1 thread": loops.CONTENDERS["1 thread"],
    "autopar": loops.CONTENDERS["autopar"],
}
RATIOS = [*loops.RATIOS[:2], table.Ratio("vs numba", of="autopar", over="numba")]


def main():
    options = loops.parse_options(loops.option_parser("recursion", __doc__, rounds=7), KERNELS)
    return loops.with_empty_cache(lambda o: loops.run_suite(o, CONTENDERS, RATIOS), options)


if __name__ == "__main__":
    sys.exit(main())
