"""Names a generic's loops, and joins the pairs into which blocks have split them."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from autotune.errors import KernelError
from autotune.frozen import frozen
from autotune.language.index import Index
from autotune.language.kernel import block_loops
from autotune.mlir.names import NAMES_ATTRIBUTE
from autotune.mlir.reading.affine import dimension
from autotune.mlir.reading.generic import Generic, strings
from autotune.mlir.reading.operands import Split


def identifier(word: str, taken: Collection[str], prefix: str) -> str:
    """A name that the kernel language accepts, and that is not taken. `prefix` goes before a digit."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", word)
    name = name if re.match(r"[A-Za-z_]", name) else prefix + name
    spellings = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(spelling for spelling in spellings if spelling not in taken)


@frozen
class Loops:
    names: dict[str, str]
    """By dimension. A joined pair is listed once, under its outer loop."""
    reductions: frozenset[str]
    splits: tuple[Split, ...]

    def order(self, count: int) -> list[str]:
        """The kernel's names for the generic's `count` loops, by dimension."""
        names = dict(self.names)
        for outer, inner, _ in self.splits:
            names[outer], names[inner] = block_loops(self.names[outer])
        return [names[dimension(number)] for number in range(count)]

    def subscript(self, index: Index) -> Index:
        for outer, inner, block in self.splits:
            stride = index.stride(inner) or 0
            if index.stride(outer) != stride * block:
                raise KernelError(
                    f"Blocks split the loop {self.names[outer]} in two, and a subscript uses the parts apart."
                )
            index += Index.of(inner) * -stride + Index.of(outer) * (stride - stride * block)
        return index.substituted({loop: Index.of(name) for loop, name in self.names.items()}, {})


def loops_of(generic: Generic, found: Sequence[Split]) -> Loops:
    splits = tuple(dict.fromkeys(found))
    kinds = {dimension(number): kind for number, kind in enumerate(generic.iterators)}
    parts = [loop for outer, inner, _ in splits for loop in (outer, inner)]
    if len(set(parts)) < len(parts) or any(kinds[outer] != kinds[inner] for outer, inner, _ in splits):
        raise KernelError("The operands' blocks do not split the loops into matching pairs.")
    written = strings(generic.operation, NAMES_ATTRIBUTE)
    names: dict[str, str] = {}
    for loop, word in zip(kinds, written if len(written) == len(kinds) else generic.maps[0].names):
        if loop not in parts[1::2]:
            names[loop] = identifier(word.removesuffix(".o"), names.values(), "d")
    reductions = frozenset(name for loop, name in names.items() if kinds[loop] == "reduction")
    return Loops(names, reductions, splits)
