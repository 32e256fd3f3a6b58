"""LLVM: a builder of its textual IR, the JIT, and vector maths."""
