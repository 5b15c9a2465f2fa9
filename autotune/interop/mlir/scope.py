"""Which kernels the MLIR writer takes: one sum of products, in f32 or f64."""

from __future__ import annotations

from autotune.errors import MisfitError
from autotune.language import Kernel
from autotune.language.expression import Access, Number, Product, Sum, walk


def require_writable(kernel: Kernel) -> None:
    if feature := _first_unwritable(kernel):
        raise MisfitError(
            f"autotune writes MLIR only for one sum of products in f32 or f64, but this kernel has {feature}."
        )


def _first_unwritable(kernel: Kernel) -> str:
    if kernel.is_program:
        return "several statements"
    if kernel.adds:
        return "a +="
    if kernel.dtype not in ("f32", "f64"):
        return f"the type {kernel.dtype}"
    for tensor, type in kernel.types.items():
        if type != kernel.dtype:
            return f"{tensor} in {type}"
    other = (part for part in walk(kernel.right) if not isinstance(part, Access | Number | Product | Sum))
    return str(next(other, ""))
