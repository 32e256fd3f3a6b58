"""Packages, so that `tests.analysis` and `tests.analysis.lowering.numpy` shadow nothing."""
