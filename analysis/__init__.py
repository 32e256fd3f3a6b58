"""What code means: source, regions, the typed IR, its graph, dependences and patterns."""
