"""The one-line forms: `einsum`, `evaluate` and `operator`, which take formats and types from the operands."""
