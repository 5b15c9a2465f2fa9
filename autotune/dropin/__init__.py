"""The one-line forms, such as `einsum` and `operator`, which take formats and types from the operands."""
