"""A kernel as a C function: an object file or LLVM IR, and its header."""
