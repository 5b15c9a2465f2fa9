"""Reads a linalg operation in a .mlir file as a Kernel, and finds MLIR's tools."""

from autotune.language.mlir.reader import read_mlir

__all__ = ["read_mlir"]
