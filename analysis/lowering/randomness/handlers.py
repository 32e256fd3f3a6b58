"""Importing this fills the library's tables with every random draw that has a lowering."""

from autopar.analysis.lowering.randomness import (
    families,
    numpy_distributions,
    numpy_integers,
    numpy_vectors,
    seeding,
    standard,
)

__all__ = [
    "families",
    "numpy_distributions",
    "numpy_integers",
    "numpy_vectors",
    "seeding",
    "standard",
]
