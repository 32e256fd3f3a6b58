"""Runs the blocks of a parallel loop in other processes, on copies of the memory that they use."""
