"""Heat spreading through a plate: a serial time loop around a parallel stencil."""

import os
import sys
import time

import numpy as np

from autopar import autopar, explain

# By default, calls run in CPython until a helper process has compiled them. This script times its
# first few calls, so it has the first one wait for the kernel.
os.environ.setdefault("AUTOPAR_COMPILE", "wait")


@autopar
def diffuse(plate, rate, steps):
    rows, columns = plate.shape
    now, after = plate.copy(), plate.copy()
    for _ in range(steps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
                after[i, j] = now[i, j] + rate * (around - 4.0 * now[i, j])
        now, after = after, now
    return now


def timed(function, plate):
    start = time.perf_counter()
    result = function(plate, 0.2, 6)
    return result, time.perf_counter() - start


def main():
    plate = np.zeros((500, 500))
    plate[200:300, 200:300] = 100.0
    expected, plain_seconds = timed(diffuse.__wrapped__, plate)
    runs = [timed(diffuse, plate) for _ in range(4)]
    best_seconds = min(seconds for _, seconds in runs)
    same = all(np.array_equal(result, expected) for result, _ in runs)
    report = explain(diffuse)
    parallel = any(region["parallel"] for region in report.to_dict()["regions"])

    print(report)
    print(f"speed-up:      {plain_seconds / best_seconds:.1f}x")
    print(f"same result:   {'yes' if same else 'NO'}")
    print(f"several cores: {'yes' if parallel else 'no'}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
