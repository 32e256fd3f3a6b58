"""Optimisation reports: collecting what became of each loop, and rendering it as text or data."""
