"""Target-independent optimisation passes, from IR to IR, and the pass manager."""
