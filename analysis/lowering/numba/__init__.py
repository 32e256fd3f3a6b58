"""Lowering of helpers that are written for Numba."""
