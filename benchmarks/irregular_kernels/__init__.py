"""Graphs with power-law degrees, a mesh and histograms, each beside its port to parallel Numba.

A kernel's size is its number of edges or updates. Where no `prange` gives the serial answer, the
port is serial. `IN_SCIPY` has those that scipy.sparse can do, building of the matrix included.
"""

from benchmarks.irregular_kernels import graphs, scatters, solvers

KERNELS = [*graphs.KERNELS, *scatters.KERNELS, *solvers.KERNELS]
IN_SCIPY = graphs.IN_SCIPY | scatters.IN_SCIPY | solvers.IN_SCIPY
