"""Asks mlir-opt whether its sparsifier compiles a module."""

from __future__ import annotations

from autotune.mlir.reading.tools import MlirError, Tool

WITHOUT_CONSTANTS = "--mlir-elide-elementsattrs-if-larger=16"
SPARSIFIERS = ("--sparsifier", "--sparsifier=enable-runtime-library=false")


def compile_failure(mlir_opt: Tool, text: str, sparsifier: str) -> str:
    """What went wrong, or nothing if it compiles."""
    try:
        lowered = mlir_opt.run(text, sparsifier, WITHOUT_CONSTANTS).stdout
    except MlirError as error:
        return str(error)
    return "mlir-opt leaves a linalg operation uncompiled" if "linalg.generic" in lowered else ""
