"""The names on which reading and writing must agree. Those of operations are in the rows of `OPERATORS`."""

from autotune.language.types import ElementType

ENCODING = "#sparse_tensor.encoding"
LOOPS_ATTRIBUTE = "autotune.loops"
"""The kernel's loops by number, which pinning an order would otherwise lose."""
NAMES_ATTRIBUTE = "autotune.names"
"""The names of one generic's loops, which mlir-opt would otherwise print as d0, d1 and so on."""
MATRIX_ATTRIBUTE = "autotune.matrix"
_SCALAR_TYPES = {"c128": "complex<f64>", "c64": "complex<f32>", "bool": "i1"}


def scalar_type(type: ElementType) -> str:
    """MLIR's integers have no sign."""
    return f"i{8 * type.size}" if type.kind == "unsigned" else _SCALAR_TYPES.get(type.name, type.name)
