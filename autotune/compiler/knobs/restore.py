"""The knob `restore`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from autotune.compiler.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Step
from autotune.language import Format, formats
from autotune.language.expression import Stored, walk
from autotune.levels.sliced import sliced_format
from autotune.nests import walking
from autotune.nests.tree import Nest, Tree
from autotune.nests.values import Element, needed_elements

_SPELLING = re.compile(r"dcsr|bsr\(([1-8]),([1-8])\)|sliced\((1|2|4|8|16|32)\)")


@dataclass(frozen=True)
class Restore(Knob):
    """Re-stores the first sparse input when it is bound, for each nest that can use the new format."""

    storage: str

    name = "restore"
    example = "sliced(8)"
    unset = ""
    step = Step.FORMATS

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        kernel = tree.problem.kernel
        self.require(kernel.sparse_inputs, "the kernel has no sparse input")
        self.require(
            _SPELLING.fullmatch(self.storage),
            "it takes dcsr, bsr(r,c) up to 8 by 8, or sliced(h) with h a power of two up to 32",
        )
        tensor = kernel.sparse_inputs[0]
        found = [None if tensor in kernel.views else _matrix(nest, tensor) for nest in tree.nests]
        self.require(any(found), "it needs an unblocked matrix with two bare subscripts, and a dense output")
        nests = [self._restored(nest, matrix) if matrix else None for nest, matrix in zip(tree.nests, found)]
        self.require(
            any(nests),
            "slices need one sparse input, in a product, with its rows outermost; "
            "blocks cannot be a condition",
        )
        return replace(tree, nests=tuple(new or old for old, new in zip(tree.nests, nests)))

    def _restored(self, nest: Nest, matrix: Element) -> Nest | None:
        match = _SPELLING.fullmatch(self.storage)
        assert match and matrix.storage.format
        outer, inner = matrix.storage.format.dimensions
        if match[1]:
            blocks = formats.bsr(int(match[1]), int(match[2])).permuted((outer, inner, outer, inner))
            return _in_blocks(nest, matrix, blocks)
        if match[3] and not _walks_only(nest, matrix):
            return None
        format = (
            sliced_format((outer, inner), int(match[3]))
            if match[3]
            else formats.DCSR.permuted((outer, inner))
        )
        new = matrix.stored_in(replace(matrix.storage, format=format))
        return walking.map_reads(nest, lambda element: new if element == matrix else element)


def _matrix(nest: Nest, tensor: str) -> Element | None:
    """The nest's first access to the tensor, if it is a plain matrix and the nest's result is dense."""
    element = next((element for element in walking.reads(nest) if element.tensor == tensor), None)
    if element is None or walking.block_extents(nest) or walking.perfect(nest)[1].target.storage.format:
        return None
    plain = len(element.levels) == len(element.loops) == 2 and all(index.bare for index in element.levels)
    return element if plain else None


def _walks_only(nest: Nest, matrix: Element) -> bool:
    around, update = walking.perfect(nest)
    alone = all(element == matrix for element in walking.reads(nest) if element.storage.format)
    return alone and matrix in needed_elements(update.value) and matrix.levels[0] == around[0].loop.index


def _in_blocks(nest: Nest, matrix: Element, format: Format) -> Nest | None:
    """The rows within a block go inside the loop over the blocks of columns."""
    if Stored(matrix) in walk(walking.perfect(nest)[1].value):
        return None
    storage = replace(matrix.storage, format=format, padded=True)
    nest = walking.map_reads(nest, lambda e: e.stored_in(storage) if e == matrix else e)
    for index, level in zip(matrix.levels, format.levels):
        nest = walking.with_split(nest, index.loops[0], level.block or 1)
    around, update = walking.perfect(nest)
    rows, columns = (
        next(o for o in around if o.loop.blocks and o.loop.whole and o.loop.whole.index == index)
        for index in matrix.levels
    )
    around.remove(rows)
    around.insert(around.index(columns), rows)
    return walking.nested(around, update)
