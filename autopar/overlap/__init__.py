"""Runs `@independent` calls ahead of their turn: as tasks, on threads or in other processes."""
