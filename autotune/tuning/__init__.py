"""A kernel and its operands to a fast callable: compile, tune, and campaigns."""
