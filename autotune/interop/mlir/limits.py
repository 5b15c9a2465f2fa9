"""What linalg can say but the sparsifier of MLIR 22 cannot compile.

An exported file must compile, so the writer refuses these. The back end asks the user's own MLIR instead.
"""

import re

from autotune.errors import KernelError
from autotune.interop.mlir.nests import Nest, NestOperand
from autotune.language import Kernel
from autotune.language.index import Index
from autotune.language.views import Slice


def require_sparsifiable(kernel: Kernel, nest: Nest) -> None:
    if any(operand.format for operand in (*nest.inputs, nest.output)):
        for operand in nest.inputs:
            if obstacle := _obstacle(kernel, operand):
                raise KernelError(
                    f"MLIR's sparsifier cannot compile {operand.access}: {obstacle}. "
                    "Export it as .o or .ll instead."
                )


def _obstacle(kernel: Kernel, operand: NestOperand) -> str | None:
    format = operand.format
    bare = [index.bare for index in operand.levels if index.bare]
    if len(set(bare)) < len(bare):
        return "one loop indexes two of its dimensions"
    if format is None:
        return None
    if operand.access.tensor in kernel.views and list(format.dimensions) != sorted(format.dimensions):
        return "it has a view, and in this order its levels are not in the order of its dimensions"
    for view in kernel.views.get(operand.access.tensor, ()):
        for level, (offset, _, _) in zip(format.levels, view.windows) if isinstance(view, Slice) else ():
            if offset > 1 and not level.dense:
                return "it loses entries of a slice that starts past 1 in a sparse level"
    windows = [
        index for level, index in zip(format.levels, operand.levels) if not (level.dense or index.bare)
    ]
    # One window makes MLIR walk the tensor's dense levels by windows too.
    for index in operand.levels if windows else ():
        if not (index.bare or _is_window(index)):
            return f"a sparse level is indexed by a loop or by a sum of two, which {index} is not"
    loops = [loop for index in operand.levels for loop in index.loops]
    if windows and len(set(loops)) < len(loops):
        return "a loop of a compound subscript indexes another of its levels too"
    if windows and re.search("wb+w", "".join("b" if index.bare else "w" for index in operand.levels)):
        return "it gives wrong results when another level lies between two with compound subscripts"
    return None


def _is_window(index: Index) -> bool:
    return len(index.terms) == 2 and not index.constant and all(stride > 0 for _, stride in index.terms)
