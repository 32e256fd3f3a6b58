"""Dynamic race detection: runs loops in order over shadow memory, and proposes repairs."""
