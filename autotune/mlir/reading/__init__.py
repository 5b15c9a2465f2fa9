"""Reads a linalg operation in a .mlir file as a Kernel."""
