"""The formats and loop orders with which MLIR 22 computes a wrong result, or another than in its own order.

The plug-in has the same rules for orders, in its `Nest`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import pairwise

from autotune.frozen import replace
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.nests.values import Storage
from autotune.ordering.admissible import converted_uses

Order = Sequence[str]


def keeps_result(
    kernel: Kernel, order: Order, default: Order | None, sums: bool = True, whole_bytes: bool = True
) -> bool:
    """Whether the order may stand in for `default`, MLIR's own.

    `sums` says that the reduction is a sum, and `whole_bytes` that no element is the like of an i1.
    """
    if order == default:
        return True
    output = kernel.formats.get(kernel.output.tensor)
    reductions = [loop for loop in order if loop not in kernel.parallel]
    if output and corrupts_output(output, order, kernel.parallel):
        return False
    if default is None:
        return True
    # The vectoriser takes narrower elements to be packed, and interleaved coordinates to have no stride.
    if order[-1] != default[-1] and (not whole_bytes or _walks_interleaved_innermost(kernel, order)):
        return False
    # Under several reductions, their places decide which zeros a sparse result stores.
    stores_alike = len(reductions) < 2 or not (output and output.sparse)
    return (sums and stores_alike) or all(order.index(loop) == default.index(loop) for loop in reductions)


def corrupts_output(format: Format, order: Order, parallel: Collection[str]) -> bool:
    """A reduction outside a parallel loop takes a workspace, which the runtime library misfiles in COO."""
    return "singleton" in format.kinds and any(
        a not in parallel and b in parallel for a, b in pairwise(order)
    )


def without_duplicates(format: Format) -> Format:
    """Unique in each level that no singleton follows. There MLIR reads only the first of any duplicates."""
    following = (*format.kinds[1:], None)
    levels = (
        level if kind == "singleton" else replace(level, unique=True)
        for level, kind in zip(format.levels, following)
    )
    return replace(format, levels=tuple(levels))


def defeats_vectoriser(storage: Storage) -> bool:
    """Whether it would be misread in some order."""
    format = storage.format
    interleaved = format is not None and len(format.interleaved(len(format.levels) - 1)) > 1
    return interleaved or storage.type.kind == "bool"


def _walks_interleaved_innermost(kernel: Kernel, order: Order) -> bool:
    return any(
        order[-1] in level.loops and len(use.format.interleaved(depth)) > 1
        for use in converted_uses(kernel, order)
        if use.format and not use.is_output
        for depth, level in enumerate(use.levels)
    )
