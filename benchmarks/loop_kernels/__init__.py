"""Loops as a scientist writes them, each beside its port to parallel Numba.

The ports index row views from zero wherever they can: Numba then drops its test for a negative
index, and the inner loop vectorises. Large outputs come from NumPy, whose allocator is faster.
"""

from benchmarks.loop_kernels import linear_algebra, scans, searches, simulations, stencils

KERNELS = [
    *linear_algebra.KERNELS,
    *simulations.KERNELS,
    *stencils.KERNELS,
    *scans.KERNELS,
    *searches.KERNELS,
]
