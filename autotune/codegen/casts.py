"""Conversions between any two types, with the results of NumPy's `astype`."""

from __future__ import annotations

from autotune.codegen import complexes
from autotune.codegen.values import HALVES, PART_TYPES, Value, vector_type
from autotune.language.types import TYPES
from autotune.loops.ir import element

# The bits of f16 and f32 are laid out alike, but for these.
_FRACTION_GAP, _BIAS_GAP = 23 - 10, 127 - 15
_F16_INFINITY = 0x7C00


def cast(x: Value, type: str) -> Value:
    if x.type == type:
        return x
    if x.type in HALVES:
        return cast(_from_f16(x) if x.type == "f16" else _from_bf16(x), type)
    if type == "bool":
        return ~complexes.equal(x, x.like(0)) if x.type in PART_TYPES else x.test("!=", 0)
    if x.type in PART_TYPES and type not in PART_TYPES:
        return cast(complexes.split(x)[0], type)
    if type in PART_TYPES and x.type not in PART_TYPES:
        return complexes.of_real(cast(x, PART_TYPES[type]))
    if type in HALVES:
        single = _rounded_to_odd(x) if x.type == "f64" else cast(x, "f32")
        return _to_f16(single) if type == "f16" else _to_bf16(single)
    source, target = element(x.type), element(type)
    if not source.exact and not target.exact:
        return x.converted("fpext" if source.size < target.size else "fptrunc", type)
    if not source.exact:
        through = "i32" if TYPES["i32"].holds(target) else "i64"
        whole = x.converted("fptoui", type) if type == "u64" else x.converted("fptosi", through)
        # Out of range, LLVM's result is poison, which would spread.
        return cast(whole.derived(f"freeze {whole}"), type)
    if not target.exact:
        if x.type == "index" and x.lanes > 1:
            return cast(_index_as_f64(x), type)
        return x.converted("sitofp" if source.kind == "signed" else "uitofp", type)
    if source.size < target.size or x.type == "bool":
        return x.converted("sext" if source.kind == "signed" else "zext", type)
    return x.converted("trunc", type) if source.size > target.size else x.named(x.name, type)


def _index_as_f64(x: Value) -> Value:
    """AVX2 cannot convert a vector of i64. An index is far below 2 ** 51, so it fits in a fraction's bits."""
    offset = x.named("", "f64").like(1.5 * 2**52)
    return (x + offset.converted("bitcast", "index")).converted("bitcast", "f64") - offset


def _rounded_to_odd(x: Value) -> Value:
    """An f32 that rounds to the same half as the f64 does: a last bit of 1 stands for what was cut off."""
    nearest = x.converted("fptrunc", "f32")
    back = nearest.converted("fpext", "f64")
    truncated = nearest.converted("bitcast", "i32") - cast(abs(back).test(">", abs(x)), "i32")
    return (truncated | cast(back.test("!=", x), "i32")).converted("bitcast", "f32")


def _from_bf16(x: Value) -> Value:
    return (x.converted("zext", "i32") << 16).converted("bitcast", "f32")


def _to_bf16(x: Value) -> Value:
    bits = x.converted("bitcast", "i32")
    quiet = (bits >> 16) | 0x40
    return quiet.where(x.is_nan(), _shifted_to_nearest(bits, 16)).converted("trunc", "bf16")


def _from_f16(x: Value) -> Value:
    if x.function.converts_halves:
        halves = vector_type("half", x.lanes)
        return x.derived(f"bitcast {x} to {halves}", "half").converted("fpext", "f32")
    bits = x.converted("zext", "i32")
    size = bits & 0x7FFF
    moved = size << _FRACTION_GAP
    finite = (moved.converted("bitcast", "f32") * 2.0**_BIAS_GAP).converted("bitcast", "i32")
    unsigned = finite.where(size.test("<", _F16_INFINITY), moved | 0x7F800000)
    return (unsigned | ((bits & 0x8000) << 16)).converted("bitcast", "f32")


def _to_f16(x: Value) -> Value:
    if x.function.converts_halves:
        return x.converted("fptrunc", "half").converted("bitcast", "f16")
    size = abs(x)
    normal = _shifted_to_nearest(size.converted("bitcast", "i32") - (_BIAS_GAP << 23), _FRACTION_GAP)
    # In a sum with 0.5, the last place is that of a subnormal f16.
    subnormal = (size + 0.5).converted("bitcast", "i32") & 0xFFFF
    finite = subnormal.where(size.test("<", 2.0**-14), normal.intrinsic("umin", _F16_INFINITY))
    unsigned = finite.like(_F16_INFINITY | 0x200).where(x.is_nan(), finite)
    return (unsigned | ((x.converted("bitcast", "i32") >> 16) & 0x8000)).converted("trunc", "f16")


def _shifted_to_nearest(bits: Value, count: int) -> Value:
    """Ties go to the even neighbour."""
    return (bits + (2 ** (count - 1) - 1) + ((bits >> count) & 1)) >> count
