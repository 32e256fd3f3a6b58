"""Lowering of NumPy: ufuncs, indexing, reductions and library functions."""
