"""The unmerged level: a nonunique compressed level whose equal coordinates are visited one by one.

That is right only for a sum over the entries, and saves finding where each run of equal coordinates ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from autotune.language import Format, formats
from autotune.levels.compressed import Compressed

if TYPE_CHECKING:
    from autotune.levels.tensor import Tensor


def tiled_format(dimensions: Sequence[int], rows: int, columns: int) -> Format:
    """Large tiles, each a list of entries with 16-bit coordinates."""
    outer, inner = dimensions
    levels = (
        formats.Level(outer, "dense", rows),
        formats.Level(inner, "dense", columns),
        formats.Level(outer, "unmerged", rows, within_block=True, unique=False),
        formats.Level(inner, "singleton", columns, within_block=True),
    )
    return Format(levels, coordinate_width=16)


class Unmerged(Compressed):
    def __init__(self, tensor: Tensor, depth: int) -> None:
        super().__init__(tensor, depth)
        self.repeats = False
