"""CPU code generation: from the planned IR to LLVM IR, for each kernel."""
