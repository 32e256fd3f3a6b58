"""Lowering of random draws: `np.random.Generator`, RandomState and its functions, and `random`."""
