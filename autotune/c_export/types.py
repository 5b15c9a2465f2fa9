"""The element types as C spells them, and the C for the few things that a packer does with a value."""

from __future__ import annotations

from autotune.errors import KernelError
from autotune.language.types import TYPES, ElementType

DOUBLE = TYPES["f64"]
HALVES = {"f16": "IEEE half-precision", "bf16": "bfloat16"}
_SPELLINGS = {
    **dict.fromkeys(HALVES, "uint16_t"),
    "f64": "double",
    "f32": "float",
    "c128": "autotune_c128",
    "c64": "autotune_c64",
    "bool": "bool",
}


def spelling(type: ElementType) -> str:
    return _SPELLINGS.get(type.name, f"{type.numpy_name}_t")


def is_zero(value: str, type: ElementType) -> str:
    return f"!({value} & 0x7fff)" if type.name in HALVES else f"{value} == ({spelling(type)})0"


def added(left: str, right: str, type: ElementType) -> str:
    _require_arithmetic(type)
    if type.kind == "bool":
        return f"{left} || {right}"
    # Unsigned, so that it wraps.
    return f"({spelling(type)})((uint64_t){left} + (uint64_t){right})" if type.exact else f"{left} + {right}"


def converted(variable: str, source: ElementType, target: ElementType) -> str:
    if source == target:
        return variable
    _require_arithmetic(source, target)
    if target.kind == "bool":
        return f"!({is_zero(variable, source)})"
    if source.kind == "complex" != target.kind:
        variable = f"*(const {'double' if source.name == 'c128' else 'float'} *)&{variable}"
    return f"({spelling(target)}){variable}"


def _require_arithmetic(*types: ElementType) -> None:
    if halves := [type for type in types if type.name in HALVES]:
        raise KernelError(
            f"C has no arithmetic in {halves[0]}, which this schedule needs to convert a sparse tensor. "
            "Leave out the knob values, choose an order that converts no result, or give it a wider type."
        )
