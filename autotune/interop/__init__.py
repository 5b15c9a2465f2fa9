"""Kernels out to other toolchains: MLIR as a file and as a back end; object files and headers."""
