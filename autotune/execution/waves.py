"""Finds from the matrices' patterns how far each nest of a wave may run in each step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from autotune.frozen import frozen
from autotune.language import formats
from autotune.storage.checking import values_of
from autotune.storage.pack import pack

if TYPE_CHECKING:
    from autotune.native.arrays import Array
    from autotune.nests.loop import Extent
    from autotune.storage.operands import Operands


@frozen
class WaveSteps:
    extent: Extent
    rows: int
    """In a block. The first nest takes one in each step."""
    guides: tuple[frozenset[tuple[str, int]], ...]
    """For each trailing nest: the matrices that pick what it reads, each with the dimension of its rows."""

    @property
    def studied(self) -> set[str]:
        return {tensor for own in self.guides for tensor, _ in own}

    def bounds(self, operands: Operands, symbols: Mapping[str, int]) -> Array:
        """The rows that are done, for each nest in turn: before each step, and after the last."""
        extent = self.extent.value(symbols)
        ends = np.minimum(np.arange(-(-extent // self.rows) + 1) * self.rows, extent)
        reaches = {guide: self._reach(operands, *guide, ends) for guide in frozenset().union(*self.guides)}
        done = [ends]
        for own in self.guides:
            needed = np.maximum.accumulate(np.max([ends, *(reaches[guide] for guide in own)], axis=0))
            done.append(ends[np.searchsorted(needed, done[-1], "right") - 1])
        return np.stack(done, axis=1).astype(np.uint64).ravel()

    def _reach(self, operands: Operands, tensor: str, rows: int, ends: Array) -> Array:
        """For each of the `ends`: how many columns it takes to hold the entries of the block before it."""
        source = operands.sources[tensor]
        matrix = pack(source, formats.CSC if rows else formats.CSR, values_of(source).dtype, copy=False)
        positions = matrix.arrays["pos1"][ends].astype(np.int64)
        reach, filled = np.zeros_like(ends), np.flatnonzero(np.diff(positions))
        if len(filled):
            columns = matrix.arrays["crd1"][: positions[-1]]
            reach[filled + 1] = np.maximum.reduceat(columns, positions[filled]).astype(np.int64) + 1
        return reach
