"""Vectorised NumPy as a scientist writes it, each kernel from its mathematical definition.

These modules import only NumPy, so that every peer's environment can load them.
"""

from benchmarks.array_kernels import applications, fluids, linear_algebra, solvers, stencils

KERNELS = [
    *linear_algebra.KERNELS,
    *solvers.KERNELS,
    *stencils.KERNELS,
    *fluids.KERNELS,
    *applications.KERNELS,
]
