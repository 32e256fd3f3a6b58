"""Whole-program mode: `autopar run` and the IPython extension."""
