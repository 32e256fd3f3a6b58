"""Parallel plans: chunking, reductions, scans, privatisation, fork-join and parallel RNG."""
