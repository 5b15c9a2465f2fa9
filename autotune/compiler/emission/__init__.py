"""The loop IR to LLVM IR."""
