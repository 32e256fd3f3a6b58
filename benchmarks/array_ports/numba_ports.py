"""Numba as a peer.

The ports index row views from zero wherever they can: Numba then drops its test for a negative
index, and the inner loop vectorises. Large outputs come from NumPy, whose allocator is faster.
"""

import numba

from benchmarks.array_ports import numba_algebra, numba_applications, numba_stencils
from benchmarks.harness.contenders import Contender
from benchmarks.harness.numba_peer import start_threads

MODULES = (numba_algebra, numba_applications, numba_stencils)


class Numba(Contender):
    def __init__(self):
        self.layer = start_threads()

    def version(self):
        return f"{numba.__version__} on {self.layer}"

    def port(self, kernel):
        return next(getattr(each, kernel.name) for each in MODULES if hasattr(each, kernel.name))
