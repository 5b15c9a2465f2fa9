"""Candidate to machine code: lattices and iterators, the loop IR, passes, LLVM and the JIT."""
