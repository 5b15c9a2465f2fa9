"""A tensor as generated code sees it, and the table of the kinds that its levels can have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from autotune.frozen import cached_property
from autotune.language.formats import Format
from autotune.levels.base import Level
from autotune.levels.bitmap import Bitmap
from autotune.levels.columns import Columns
from autotune.levels.compressed import Compressed
from autotune.levels.consecutive import Consecutive
from autotune.levels.dense import Dense
from autotune.levels.diagonals import Diagonals
from autotune.levels.grouped import Grouped
from autotune.levels.loose_compressed import LooseCompressed
from autotune.levels.main_diagonal import MainDiagonal
from autotune.levels.reordered import Reordered
from autotune.levels.singleton import Singleton
from autotune.levels.sliced import Sliced
from autotune.levels.structured import Structured
from autotune.levels.unmerged import Unmerged
from autotune.levels.wavefronts import Wavefronts, WholeWavefronts
from autotune.loops.arithmetic import add, multiply
from autotune.loops.ir import TRUE, Buffer, Const, Expr, Load

KINDS: dict[str, type[Level]] = {
    "dense": Dense,
    "batch": Dense,
    "compressed": Compressed,
    "loose_compressed": LooseCompressed,
    "singleton": Singleton,
    "structured": Structured,
    "grouped": Grouped,
    "sliced": Sliced,
    "consecutive": Consecutive,
    "reordered": Reordered,
    "diagonals": Diagonals,
    "columns": Columns,
    "unmerged": Unmerged,
    "bitmap": Bitmap,
    "main_diagonal": MainDiagonal,
    "wavefronts": Wavefronts,
    "whole_wavefronts": WholeWavefronts,
}


def kinds_of(format: Format | None) -> tuple[type[Level], ...]:
    """The kind of each level, to ask what it can do. A plain array has none."""
    return tuple(KINDS[kind] for kind in format.kinds) if format else ()


@dataclass(frozen=True, eq=False)
class Tensor:
    """The buffers of a tensor in one format. A plain array has a dense level for each dimension."""

    name: str
    format: Format
    shape: tuple[Expr, ...]
    buffers: Mapping[str, Buffer]
    offset: Expr = Const(0)
    """Where its values start in their buffer, which may hold a copy for each thread."""
    part: str = ""
    """Where the format marks the diagonal: the part of each row that is seen."""

    @property
    def flags(self) -> Buffer | None:
        """For a dense temporary, which of its elements are present."""
        return self.buffers.get("flags")

    def position_of(self, coordinates: Iterable[Expr]) -> Expr:
        """In the last of the dense levels that have these coordinates."""
        at: Expr = Const(0)
        for level, coordinate in zip(self.levels, coordinates):
            at = add(multiply(at, level.size), coordinate)
        return add(self.offset, at)

    @property
    def values(self) -> Buffer:
        return self.buffers["values"]

    @property
    def value_count(self) -> Expr:
        """How many different positions `value_at` can be given."""
        if self.format.values == "constant" or not self.levels:
            return Const(1)
        return self.levels[-1].value_count

    def value_at(self, at: Expr) -> Expr:
        """It is decoded, where a knob has stored the values in a smaller form."""
        if self.format.indexing:
            return TRUE
        if "table" in self.buffers:
            return Load(self.buffers["table"], Load(self.values, at))
        return Load(self.values, Const(0) if self.format.values == "constant" else at)

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        return tuple(kind(self, depth) for depth, kind in enumerate(kinds_of(self.format)))
