"""The knob `restore`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from autotune.compiler.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Step
from autotune.language import Format, formats
from autotune.language.expression import Stored, walk
from autotune.levels.aligned import OFFSETS, aligned_format
from autotune.levels.sliced import sliced_format
from autotune.levels.unmerged import tiled_format
from autotune.nests import walking
from autotune.nests.tree import Nest, Tree
from autotune.nests.values import Element, needed_elements

_SPELLING = re.compile(
    r"(dcsr|reordered)|(bsr)\(([1-8]),([1-8])\)|(sliced|diagonals|columns)\((1|2|4|8|16|32)\)"
    r"|(tiles)\(([1-9]\d{0,4}),([1-9]\d{0,4})\)"
)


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
            _SPELLING.fullmatch(self.storage) and max(self._parts[1], default=0) <= OFFSETS,
            "it takes dcsr; bsr(r,c) up to 8 by 8; sliced(h), diagonals(h) or columns(h) with h a "
            "power of two up to 32; reordered; or tiles(r,c) up to 65536 by 65536",
        )
        tensor = kernel.sparse_inputs[0]
        found = [None if tensor in kernel.views else _matrix(nest, tensor) for nest in tree.nests]
        self.require(any(found), "it needs an unblocked matrix with two bare subscripts, and a dense output")
        nests = [self._restored(nest, matrix) if matrix else None for nest, matrix in zip(tree.nests, found)]
        self.require(
            any(nests),
            "all but dcsr and bsr need one sparse input, in a product, with its rows outermost; "
            "a matrix that is a condition cannot be filled up with zeros",
        )
        return replace(tree, nests=tuple(new or old for old, new in zip(tree.nests, nests)))

    @property
    def _parts(self) -> tuple[str, list[int]]:
        name, *numbers = re.findall(r"[a-z]+|\d+", self.storage)
        return name, list(map(int, numbers))

    def _restored(self, nest: Nest, matrix: Element) -> Nest | None:
        assert matrix.storage.format
        name, numbers = self._parts
        format = _format(name, numbers, matrix.storage.format.dimensions)
        padded = name in ("bsr", "diagonals", "columns")
        if padded and Stored(matrix) in walk(walking.perfect(nest)[1].value):
            return None
        if name not in ("dcsr", "bsr") and not _walks_only(nest, matrix):
            return None
        storage = replace(matrix.storage, format=format, padded=padded)
        nest = walking.map_reads(nest, lambda e: e.stored_in(storage) if e == matrix else e)
        return _in_blocks(nest, matrix, format) if format.blocked else nest


def _format(name: str, numbers: list[int], dimensions: tuple[int, ...]) -> Format:
    match name:
        case "dcsr":
            return formats.DCSR.permuted(dimensions)
        case "bsr":
            return formats.bsr(*numbers).permuted(dimensions * 2)
        case "sliced":
            return sliced_format(dimensions, numbers[0])
        case "reordered":
            return sliced_format(dimensions, 1, name)
        case "tiles":
            return tiled_format(dimensions, *numbers)
    return aligned_format(dimensions, name, *numbers)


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


def _in_blocks(nest: Nest, matrix: Element, format: Format) -> Nest:
    """The rows within a block go inside the loop over the blocks of columns."""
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
