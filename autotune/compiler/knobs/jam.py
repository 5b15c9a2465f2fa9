"""The knob `jam`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.compiler.knobs.strips import Strip
from autotune.nests.tree import For


@dataclass(frozen=True)
class Jam(Strip):
    """Unroll-and-jam: several iterations of a dense loop share the loops inside it."""

    name = "jam"
    example = ("i", 4)

    def mark(self, loop: For) -> For:
        self.require(not loop.tile, "that loop is tiled")
        return replace(loop, jam=self.width)
