"""Random draws: `np.random.Generator`, RandomState and its global functions, and `random`."""
