"""Runs the parallel loops of a region as CUDA kernels, and the rest of it natively on the host."""
