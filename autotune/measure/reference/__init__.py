"""A kernel's result by NumPy and SciPy. It shares no code with the compiler, and densifies no operand."""

from autotune.measure.reference.check import Check, check_for
from autotune.measure.reference.expected import Expected
from autotune.measure.reference.statements import expected_result

__all__ = ["Check", "Expected", "check_for", "expected_result"]
