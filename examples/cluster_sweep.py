"""A parameter sweep on a cluster: how a driven Duffing oscillator responds, from random starts.

python cluster_sweep.py                       on a local cluster, which starts and stops itself
python cluster_sweep.py tcp://scheduler:8786  on yours
"""

import contextlib
import math
import sys
import time

import numpy as np
from distributed import Client

from autopar import autopar, explain

DT = 0.01
TURN = math.cos(1.2 * DT), math.sin(1.2 * DT)


def mean_square(damping, force, x, steps):
    turn_cos, turn_sin = TURN
    v, drive, lag, total = 0.0, 1.0, 0.0, 0.0
    for _ in range(steps):
        v += DT * (x - x * x * x - damping * v + force * drive)
        x += DT * v
        drive, lag = drive * turn_cos - lag * turn_sin, lag * turn_cos + drive * turn_sin
        total += x * x
    return total / steps


@autopar(target="cluster")
def sweep(dampings, forces, steps, rng):
    response = np.empty((len(dampings), len(forces)))
    for i, damping in enumerate(dampings):
        for j, force in enumerate(forces):
            response[i, j] = mean_square(damping, force, rng.uniform(-1.0, 1.0), steps)
    return response


def timed(function, dampings):
    start = time.perf_counter()
    result = function(dampings, np.linspace(0.2, 0.65, 24), 20_000, np.random.default_rng(7))
    return result, time.perf_counter() - start


def main():
    dampings = np.linspace(0.1, 0.5, 96)
    with Client(sys.argv[1]) if sys.argv[1:] else contextlib.nullcontext():
        timed(sweep, dampings)  # compiles, here and on the workers
        response, seconds = timed(sweep, dampings)
    # The motion is chaotic, so one wrong bit or draw would show. Plain Python gets one row.
    first_row, plain_seconds = timed(sweep.__wrapped__, dampings[:1])
    local, _ = timed(autopar(sweep.__wrapped__, target="cpu"), dampings)
    same = np.array_equal(response, local) and np.array_equal(response[:1], first_row)
    report = explain(sweep)
    is_distributed = any(region["target"] == "cluster" for region in report.to_dict()["regions"])

    print(report)
    print(f"speed-up:      {plain_seconds * len(dampings) / seconds:.1f}x")
    print(f"same result:   {'yes' if same else 'NO'}")
    print(f"several cores: {'yes' if is_distributed else 'no'}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
