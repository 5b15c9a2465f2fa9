"""A loop of the nest tree, and its extent."""

from __future__ import annotations

from collections.abc import Mapping

from autotune.frozen import frozen, replace
from autotune.language.index import Index


@frozen
class Extent:
    """A loop's length or a dimension's size: fixed, or read in each call."""

    sample: int
    """The value for the operands that the kernel was compiled with."""
    symbol: str | None = None
    """The name of the number that each call passes in. None if the extent is fixed."""
    block: int = 1
    """The extent is the symbol's value divided by this, rounded up."""

    def in_blocks(self, size: int) -> Extent:
        return replace(self, sample=-(-self.sample // size), block=self.block * size)

    def value(self, symbols: Mapping[str, int]) -> int:
        return self.sample if self.symbol is None else -(-symbols[self.symbol] // self.block)

    def __str__(self) -> str:
        if self.symbol is None:
            return str(self.sample)
        return f"|{self.symbol}|" if self.block == 1 else f"ceil(|{self.symbol}| / {self.block})"


@frozen
class NestLoop:
    name: str
    """Subscripts and knobs refer to the loop by this name. Nothing else is read from it."""
    extent: Extent
    whole: NestLoop | None = None
    """The loop that this one was split from."""
    blocks: NestLoop | None = None
    """For a loop within a block, its partner that runs over the blocks."""

    def split(self, size: int) -> tuple[NestLoop, NestLoop]:
        blocks = NestLoop(f"{self.name}.o", self.extent.in_blocks(size), self)
        return blocks, NestLoop(f"{self.name}.i", Extent(size), self, blocks)

    @property
    def index(self) -> Index:
        return Index.of(self.name)

    @property
    def unsplit_index(self) -> Index:
        """For a loop within a block, the value of the loop that it was split from."""
        assert self.blocks
        return self.blocks.index * self.extent.sample + self.index

    def __str__(self) -> str:
        return self.name
