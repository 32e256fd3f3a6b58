"""Lowering of the parts of SciPy that are written in Python, through models of them."""
