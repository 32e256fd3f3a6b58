"""Importing this fills the library's tables with every random draw that has a lowering."""

from autopar.analysis.lowering.randomness import (
    numpy_distributions,
    numpy_integers,
    seeding,
    standard,
)

__all__ = ["numpy_distributions", "numpy_integers", "seeding", "standard"]
