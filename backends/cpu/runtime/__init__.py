"""The native runtime library of the CPU target, compiled once for each machine."""
