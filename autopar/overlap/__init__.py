"""Out-of-order execution of `@independent` calls: as tasks, on threads or in other processes."""
