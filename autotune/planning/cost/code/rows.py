"""Stands in for the index arrays of sparse operands, by sample rows of likely lengths."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from statistics import NormalDist

import numpy as np

from autotune.compiler.lowering.arrays import Arrays
from autotune.levels.base import Level
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer
from autotune.native.arrays import Array
from autotune.nests.tree import Tree
from autotune.planning.cost.estimate import Estimate, Operand

SAMPLES = 32
# Pairs each row with an unrelated one. It shares no factor with SAMPLES.
_SHUFFLE = np.arange(SAMPLES) * 13 % SAMPLES


@dataclass(frozen=True)
class IndexArray:
    level: Level
    name: str
    extent: int
    mean: float
    """How many positions the level has under one parent."""
    skew: float
    """The mean square of that number, over the square of its mean."""
    run: float
    """In a COO region, how many positions one coordinate fills."""

    @property
    def holds_coordinates(self) -> bool:
        return not self.name.startswith(("pos", "end", "skip"))

    def load(self, index: Array | int, picked: bool) -> Array | int:
        """A row that another matrix's entry `picked` is more likely a long one."""
        if self.holds_coordinates:
            return self.extent // 2
        if self.level.depth == 0:
            return index * round(self.mean)
        lengths = row_lengths(self.mean * (self.skew if picked else 1), self.skew)
        return self.level.typical_position(self.name, index, lengths[_SHUFFLE] if picked else lengths)


def index_arrays(tree: Tree, estimates: Iterable[Estimate]) -> dict[Buffer, IndexArray]:
    arrays, found = Arrays(Builder(), tree), dict[Buffer, IndexArray]()
    for operand in {o.element.storage: o for e in estimates for o in e.sparse}.values():
        tensor = arrays.tensor(operand.element.storage)
        listed = (level for level in tensor.levels if not level.spec.dense)
        for level, listing in zip(listed, operand.listings):
            assert operand.statistics
            extent, skew = level.spec.size(operand.statistics.shape), _skew(operand, level)
            for name in level.array_types(np.dtype(int), np.dtype(int)):
                array = IndexArray(
                    level, name, extent, listing.length * max(1.0, listing.run), skew, listing.run
                )
                found.setdefault(tensor.buffers[name], array)
    return found


def _skew(operand: Operand, level: Level) -> float:
    """It is known for the rows of the first level."""
    assert operand.statistics and operand.format
    known = operand.statistics.skew if level.depth < 2 and not operand.format.blocked else ()
    if not known:
        return 1.2
    first = operand.format.dimensions[0]
    if operand.format.levels[0].dense or operand.element.lockstep:
        return known[first]
    # The empty rows are not stored.
    return max(1.0, known[first] * operand.statistics.prefixes([first]) / operand.statistics.shape[first])


@lru_cache(maxsize=256)
def row_lengths(mean: float, skew: float) -> Array:
    """Whole numbers, spread log-normally."""
    lengths = np.exp(math.sqrt(math.log(skew)) * _quantiles())
    ends = np.ceil(np.cumsum(lengths) * (mean * SAMPLES / lengths.sum()) - 1e-6)
    return np.diff(ends, prepend=0).astype(np.int64)


@cache
def _quantiles() -> Array:
    return np.array([NormalDist().inv_cdf((number + 0.5) / SAMPLES) for number in range(SAMPLES)])
