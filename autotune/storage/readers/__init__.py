"""Matrix and tensor files to SciPy and NumPy arrays, one module a format."""
