"""A stand-in for CuPy and a GPU, which runs autopar's CUDA C on the host. It needs `c++`."""
