"""The CPU target: multicore kernels, written as LLVM IR and compiled by llvmlite."""
