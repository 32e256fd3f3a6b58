"""Dataflow analyses of one program: aliases, liveness, value ranges, write sets and cost."""
