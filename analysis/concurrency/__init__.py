"""Concurrency analysis: which calls in code that stays in CPython may run out of order."""
