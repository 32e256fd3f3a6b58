"""Lowering of containers, strings and objects: those that a region makes, and its inputs."""
