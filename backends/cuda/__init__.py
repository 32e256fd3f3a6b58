"""The CUDA target: a region's parallel loops run as CUDA kernels, and the rest on the host."""
