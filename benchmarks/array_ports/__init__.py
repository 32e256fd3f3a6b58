"""The array kernels ported to each peer. A port has its kernel's name, arguments and results."""
