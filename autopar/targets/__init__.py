"""Targets: the CPU, CUDA and clusters, each behind the `Target` interface."""
