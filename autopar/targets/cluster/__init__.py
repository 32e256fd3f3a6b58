"""`target="cluster"`: parallel loops and `@independent` calls as tasks on Dask distributed."""
