"""Distributed execution: runs a parallel loop's chunks in other processes, on copied memory."""
