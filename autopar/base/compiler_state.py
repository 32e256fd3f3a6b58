"""Whether the compiler has been imported, for cost models that must not import it to find out."""

is_loaded = False  # set by `jit.specialise`
