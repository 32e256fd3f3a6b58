"""Vectorisation of innermost loops: loop versioning, index-set splitting and speculation."""
