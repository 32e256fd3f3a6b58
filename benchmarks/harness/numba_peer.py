"""Numba as a peer: on the plain source, and with the settings that an expert would choose."""

import ctypes
import sys
from pathlib import Path

import numba
import numpy as np
from numba.extending import register_jitable

# The "numpy" error model drops the test for a zero divisor, which would stop vectorisation.
serial = numba.njit(error_model="numpy")
parallel = numba.njit(error_model="numpy", parallel=True)
parallel_sums = numba.njit(error_model="numpy", parallel=True, fastmath={"reassoc", "nsz"})


def same_source(kernel):
    for helper in kernel.helpers:
        register_jitable(helper)
    return numba.njit(kernel.plain)


def start_threads():
    """Starts Numba's threading layer, TBB where it is installed, and returns its name."""
    # The tbb wheel puts its library where the dynamic loader does not look.
    tbb = Path(sys.prefix, "lib", "libtbb.so.12")
    if tbb.exists():
        ctypes.CDLL(str(tbb), mode=ctypes.RTLD_GLOBAL)
    numba.get_num_threads()
    return numba.threading_layer()


def block_edges(length, blocks_a_thread=4):
    """Where to cut `range(length)` into equal blocks; block b is edges[b]:edges[b + 1]."""
    count = blocks_a_thread * numba.get_num_threads()
    return np.arange(count + 1) * length // count
