"""The compiler driver: IR in, loaded kernel out."""
