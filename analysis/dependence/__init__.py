"""Dependence analysis: the semantic graph, its coloring, and the patterns of loops."""
