"""A kernel's result by NumPy and SciPy. It shares no code with the compiler, and densifies no operand."""
