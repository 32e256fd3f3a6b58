"""Prices a barrier option by simulation. All threads share one generator, in the serial order."""

import math
import os
import sys
import time

import numpy as np

from autopar import autopar, explain

# By default, calls run in CPython until a helper process has compiled them. This script times its
# first few calls, so it has the first one wait for the kernel.
os.environ.setdefault("AUTOPAR_COMPILE", "wait")


@autopar
def knock_out_call(spot, strike, barrier, rate, volatility, paths, days, rng):
    drift, spread = (rate - volatility**2 / 2) / days, volatility / math.sqrt(days)
    payoffs = np.zeros(paths)
    for path in range(paths):
        price = highest = spot
        for _ in range(days):
            price *= math.exp(rng.normal(drift, spread))
            highest = max(highest, price)
        if highest < barrier:
            payoffs[path] = math.exp(-rate) * max(price - strike, 0.0)
    return payoffs.mean(), payoffs.std(ddof=1) / math.sqrt(paths)


def timed(function):
    """The price with its standard error, the generator's state afterwards, and the seconds."""
    rng = np.random.default_rng(1)
    started = time.perf_counter()
    estimate = function(100.0, 100.0, 140.0, 0.03, 0.2, 3000, 252, rng)
    return estimate, rng.bit_generator.state, time.perf_counter() - started


def main():
    expected, expected_state, plain_seconds = timed(knock_out_call.__wrapped__)
    runs = [timed(knock_out_call) for _ in range(4)]
    same = all(estimate == expected and state == expected_state for estimate, state, _ in runs)
    report = explain(knock_out_call)
    parallel = any(region["parallel"] for region in report.to_dict()["regions"])

    print(report)
    print(f"price:         {expected[0]:.2f} +- {expected[1]:.2f}")
    print(f"speed-up:      {plain_seconds / min(seconds for *_, seconds in runs):.1f}x")
    print(f"same result:   {'yes' if same else 'NO'}")
    print(f"several cores: {'yes' if parallel else 'no'}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
