"""Writes a candidate as an MLIR function."""
