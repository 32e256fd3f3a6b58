"""Measures the most that this machine's memory and arithmetic units deliver, on every core."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

STREAM_BYTES = 2**29  # far beyond any cache
MATRIX_SIDE = 2000


class Ceilings:
    def measure(self):
        return {"bytes a second": _bandwidth(), "flops a second": _arithmetic()}


def _bandwidth():
    """The best of three ways to stream: reading, updating in place, and BLAS's gemv."""
    data = np.ones(STREAM_BYTES // 8)
    parts = np.array_split(data, os.cpu_count())
    with ThreadPoolExecutor(len(parts)) as pool:
        read = _best(lambda: list(pool.map(np.max, parts)))
        update = _best(lambda: list(pool.map(lambda part: np.negative(part, out=part), parts)))
    matrix = data.reshape(-1, 4096)
    return STREAM_BYTES / min(read, update / 2, _best(lambda: matrix @ matrix[0]))


def _arithmetic():
    """BLAS's float64 product of large matrices, which comes close to the hardware's peak."""
    a, b, out = np.ones((3, MATRIX_SIDE, MATRIX_SIDE))
    return 2 * MATRIX_SIDE**3 / _best(lambda: np.matmul(a, b, out=out))


def _best(function):
    times = []
    for _ in range(4):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)
