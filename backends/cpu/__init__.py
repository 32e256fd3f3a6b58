"""Multicore kernels, written as LLVM IR and compiled by llvmlite."""
