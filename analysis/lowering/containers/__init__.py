"""Python's containers, strings and objects: those that a region makes, and those it is given."""
