"""The native runtime, which is compiled once for each machine."""
