"""Finds races by running loops in order over shadow memory, and says how to mend them."""
