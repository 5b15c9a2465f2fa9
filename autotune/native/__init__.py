"""Arrays that generated code can use, and small routines on them that are written in the loop IR."""
