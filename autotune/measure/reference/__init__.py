"""A kernel's result by NumPy and SciPy. It shares no code with the compiler, and densifies no operand."""

from autotune.measure.reference.expected import Expected, expected_result

__all__ = ["Expected", "expected_result"]
