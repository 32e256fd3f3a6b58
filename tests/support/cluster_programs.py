"""What the tests of a two-worker cluster share."""

import math
import threading
from functools import partial

import numpy as np

from autopar import autopar
from tests.support.clusters import (
    running_kernels,
    wait_until,
)

on_cluster = partial(autopar, target="cluster", parallel="always")


def paths(n, rng):
    total = 0.0
    for _ in range(n):
        price = 1.0
        for _ in range(20):
            price *= math.exp(0.1 * rng.normal())
        total += price
    return total


def seeded(n):
    return lambda: (n, np.random.default_rng(3))


RATES = np.linspace(3.6, 4.0, 64)


def once_a_kernel_runs(client, act):
    def watch():
        busy = []

        def look():
            busy.extend(worker for worker, count in client.run(running_kernels).items() if count)
            return busy

        wait_until(look)
        act(busy[0])

    watcher = threading.Thread(target=watch)
    watcher.start()
    return watcher
