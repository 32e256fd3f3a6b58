"""The core of lowering: the builder, abstract values and the registry of library calls."""
