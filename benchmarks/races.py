"""Times racing `prange` loops: in serial Numba, repaired by autopar, and under the detector."""

import io
import math
import sys
import timeit

import numba
import numpy as np
from numba import prange

from autopar import autopar
from autopar.racing.command import Checker

LENGTH, BINS, ROUNDS = 2_000_000, 1024, 7


def histogram(keys, x):
    totals = np.zeros(BINS)
    for i in prange(len(x)):
        totals[keys[i]] += x[i]
    return totals


def last_write_wins(keys, x):
    latest = np.zeros(BINS)
    for i in prange(len(x)):
        latest[keys[i]] = math.exp(math.sin(x[i]))
    return latest


def driven_recurrence(keys, x):
    out = np.zeros(len(x))
    for i in prange(1, len(x)):
        out[i] = abs(out[i - 1] / 2 - math.exp(math.sin(x[i])))
    return out


def reads_ahead(keys, x):
    out = x.copy()
    for i in prange(len(x) - 1):
        out[i] = math.exp(math.sin(out[i + 1]))
    return out


def milliseconds(call, rounds=ROUNDS):
    call()
    return 1e3 * min(timeit.repeat(call, number=1, repeat=rounds))


def measure(function, arguments):
    """Prints one row, and gives whether the race was found and the answer is the serial one."""
    serial, racing = numba.njit(function), numba.njit(parallel=True)(function)
    repaired, checker = autopar(racing), Checker(io.StringIO())
    times = (
        milliseconds(lambda: serial(*arguments)),
        milliseconds(lambda: repaired(*arguments)),
        milliseconds(lambda: checker.check(racing, arguments, {}), rounds=2),
    )
    print(f"{function.__name__:20}" + "".join(f"{time:11.1f} ms" for time in times))
    return checker.summarise() and np.allclose(serial(*arguments), repaired(*arguments))


def main():
    rng = np.random.default_rng(0)
    arguments = rng.integers(0, BINS, LENGTH), rng.random(LENGTH)
    print(f"{'':20}{'serial numba':>14}{'repaired':>14}{'watched':>14}")
    functions = histogram, last_write_wins, driven_recurrence, reads_ahead
    wrong = [function.__name__ for function in functions if not measure(function, arguments)]
    return f"wrong: {', '.join(wrong)}" if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
