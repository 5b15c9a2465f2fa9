"""Reads a linalg operation in a .mlir file as a Kernel, and finds MLIR's tools."""

from autotune.mlir.reading.reader import read_mlir

__all__ = ["read_mlir"]
