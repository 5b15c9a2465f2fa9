"""The knob `tile`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.compiler.knobs.strips import Strip
from autotune.nests.tree import For


@dataclass(frozen=True)
class Tile(Strip):
    """Keeps a strip of the output in vector registers while the reductions around it run."""

    name = "tile"
    example = ("j", 32)

    def mark(self, loop: For) -> For:
        return replace(loop, tile=self.width, jam=0)
