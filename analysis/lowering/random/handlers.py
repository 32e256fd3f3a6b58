"""Importing this fills the library's tables with every random draw that has a lowering."""

from autopar.analysis.lowering.random import (
    numpy_distributions,
    numpy_integers,
    numpy_vectors,
    seeding,
    spawn,
    stdlib_random,
)

__all__ = [
    "numpy_distributions",
    "numpy_integers",
    "numpy_vectors",
    "seeding",
    "spawn",
    "stdlib_random",
]
