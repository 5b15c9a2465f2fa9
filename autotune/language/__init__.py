"""Text to Kernel: expressions, types, operators, formats and views."""
