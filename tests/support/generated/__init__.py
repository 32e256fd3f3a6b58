"""Random programs and their arguments, for comparing compiled code with CPython."""
