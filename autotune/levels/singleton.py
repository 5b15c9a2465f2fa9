"""The singleton level: each parent has one child, at the parent's own position."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy

import numpy as np

from autotune.errors import MisfitError
from autotune.levels.base import Position
from autotune.levels.listed import Listed
from autotune.levels.packing import Packing
from autotune.loops.arithmetic import add
from autotune.loops.ir import Expr
from autotune.native.arrays import Array


class Singleton(Listed):
    def position_count(self, parents: int, stored: int) -> int:
        return parents

    def pack(self, packing: Packing) -> None:
        if self.format.region(self.depth).start < self.depth:
            return  # The first level of a COO region has packed all of it.
        above = copy(packing)
        if (crowded := np.bincount(self._pack_region(packing)) > 1).any():
            place = above.place_of(int(np.argmax(crowded)), self.depth)
            raise MisfitError(f"A singleton level holds one entry for each parent, but {place} has more.")

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        return 1, parents, self._stored_coordinates(arrays, parents)

    @property
    def positions(self) -> Expr:
        return self.parents

    def children(self, parent: Position) -> tuple[Expr, Expr]:
        return parent.at, parent.end or add(parent.at, 1)
