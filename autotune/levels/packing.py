"""Sorted entries on their way down the levels of a format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from autotune.language.formats import Format
from autotune.native.arrays import Array


@dataclass
class Packing:
    format: Format
    columns: list[Array]
    """For each level, the coordinate of each entry."""
    position: Array
    """Of each entry, in the last level that has been packed."""
    count: int = 1
    """How many positions that level has."""
    arrays: dict[str, Array] = field(default_factory=dict)

    def place_of(self, parent: int, depth: int) -> str:
        """For a message: where the entries under this parent start, as in "(3, :)"."""
        entry = int(np.argmax(self.position == parent))
        known: dict[int, int] = {}
        for level, column in zip(self.format.levels[:depth], self.columns):
            scale = 1 if level.within_block else level.block or 1
            known[level.dimension] = known.get(level.dimension, 0) + scale * int(column[entry])
        return f"({', '.join(str(known.get(dimension, ':')) for dimension in range(self.format.rank))})"


def starts_of_runs(columns: Sequence[Array], count: int) -> Array:
    """True where a row of sorted columns differs from the one before."""
    starts = np.zeros(count, bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts
