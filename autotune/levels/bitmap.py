"""The bitmap level: a dense level that also records which of its positions hold an entry.

It lets a knob fill a block up with zeros, and still tell those from explicit ones. Each parent has one word,
with a bit for each coordinate.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from autotune.frozen import replace
from autotune.language import formats
from autotune.language.formats import Format
from autotune.levels.base import Position
from autotune.levels.dense import Dense
from autotune.loops.arithmetic import binary
from autotune.loops.ir import Expr, Load
from autotune.native.arrays import Array, DType


def blocked_format(rows: int, columns: int) -> Format:
    """BSR whose blocks know their entries."""
    *outer, last = formats.bsr(rows, columns).levels
    return Format((*outer, replace(last, kind="bitmap")))


def word_type(width: int) -> DType:
    return np.min_scalar_type(2**width - 1)


def are_entries(words: Array, positions: Array, width: int) -> Array:
    group, bit = np.divmod(positions, width)
    return (words[group] >> bit & 1).astype(bool)


class Bitmap(Dense):
    """It is a last level, within a block. `blocks` packs it."""

    has_gaps = True

    @property
    def _words(self) -> str:
        return f"bits{self.depth}"

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {self._words: word_type(self.extent)}

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {self._words: parents}

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        _, positions, coordinates = super().unpack(arrays, parents)
        kept = are_entries(arrays[self._words], positions, self.extent)
        return kept.reshape(-1, self.extent).sum(axis=1), positions[kept], coordinates[kept]

    def locate(self, parent: Position, coordinate: Expr) -> Position:
        is_entry = binary("bit", Load(self.tensor.buffers[self._words], parent.at), coordinate)
        return replace(super().locate(parent, coordinate), is_entry=is_entry)
