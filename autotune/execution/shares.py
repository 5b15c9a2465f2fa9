"""Shares an outer loop out among threads, by entries."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from autotune.frozen import frozen
from autotune.language.formats import Format
from autotune.levels.tensor import kinds_of
from autotune.native.arrays import Array
from autotune.nests import walking
from autotune.nests.loop import Extent
from autotune.nests.tree import Nest, Tree
from autotune.storage.operands import Operands
from autotune.storage.unpack import to_entries

# An iteration of the outer loop costs about as much as this many entries, however empty it is.
_ROW_WEIGHT = 2
_SAMPLE = 2**16


@frozen
class Sharing:
    threads: int
    extent: Extent
    multiple: int
    """Each share but the last is a multiple of this many iterations."""
    guide: tuple[str, Format, int] | None
    """A sparse operand, its format, and its dimension that the loop runs over."""
    block: int
    """How many of that dimension's coordinates one iteration covers."""

    @staticmethod
    def of(tree: Tree, nest: Nest) -> Sharing:
        outer, kernel = walking.outer_loop(nest), tree.problem.kernel
        assert outer
        loop, reads = outer.divides or outer.loop, list(walking.reads(nest))
        within = next((own for own in walking.loops(nest).values() if own.blocks == loop), None)
        index = within.unsplit_index if within else loop.index
        guides = (
            (element.tensor, element.storage.format, element.subscripts.index(index))
            for element in reads
            if element.storage.format and index in element.subscripts
            if element.tensor in kernel.inputs and element.tensor not in kernel.views
        )
        multiple = max((element.lanes for element in reads), default=1)
        return Sharing(outer.threads, loop.extent, multiple, next(guides, None), loop.extent.block)

    @property
    def studied(self) -> set[str]:
        """The operands whose patterns decide the bounds."""
        return {self.guide[0]} if self.guide else set()

    def bounds(self, operands: Operands, symbols: Mapping[str, int]) -> Array:
        """Where each thread's range starts, and where the last one ends."""
        extent = self.extent.value(symbols)
        fractions = np.arange(self.threads + 1) / self.threads
        by_entries = self._by_entries(operands, fractions, extent)
        bounds = fractions * extent if by_entries is None else by_entries // self.block
        bounds = np.minimum(bounds, extent) // self.multiple * self.multiple
        bounds[0], bounds[-1] = 0, extent
        return bounds.astype(np.uint64)

    def _by_entries(self, operands: Operands, fractions: Array, extent: int) -> Array | None:
        if self.guide is None:
            return None
        tensor, format, dimension = self.guide
        is_first = format.dimensions[0] == dimension
        if format.indexing and not (is_first and format.is_csr_or_csc and self.block == 1):
            return None
        if format.is_csr_or_csc and is_first:
            indices = operands.index_arrays.get(tensor)
            packed = indices.packed(format, extent) if indices else operands.packed(tensor, format)
            positions = packed.arrays["pos1"]
            work = positions + _ROW_WEIGHT * np.arange(len(positions))
            return np.searchsorted(work, fractions * work[-1])
        if kinds_of(format)[0].lockstep and is_first:
            positions, height = operands.packed(tensor, format).arrays["pos1"], format.levels[0].group
            steps = positions[:: (len(positions) - 1) // max(1, -(-extent // height)) or 1]
            work = steps + _ROW_WEIGHT * np.arange(len(steps))
            return np.searchsorted(work, fractions * work[-1]) * height
        coordinates = to_entries(operands.sources[tensor]).coordinates[dimension]
        coordinates = coordinates[:: 1 + len(coordinates) // _SAMPLE]
        return (
            np.quantile(coordinates, fractions, method="lower").astype(np.int64) if len(coordinates) else None
        )
