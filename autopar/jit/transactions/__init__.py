"""Runs a kernel as a transaction: all of its effects appear at one moment, or none does."""
