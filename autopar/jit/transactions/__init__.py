"""Transactions: all of a kernel's effects appear at one moment, or none does."""
