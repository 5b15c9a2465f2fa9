"""The structured level, n out of m: each parent has exactly n children, of which some may be padding."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from autotune.errors import MisfitError
from autotune.levels.base import Position, equal_ranges
from autotune.levels.listed import Listed
from autotune.levels.packing import Packing
from autotune.loops.arithmetic import add, multiply
from autotune.loops.ir import Expr
from autotune.memory import require_memory
from autotune.native.arrays import Array


class Structured(Listed):
    keeps_zeros = False

    def position_count(self, parents: int, stored: int) -> int:
        return parents * self.group

    def pack(self, packing: Packing) -> None:
        """A group with fewer than n entries is padded with its lowest unused coordinates."""
        n, m, parent, coordinate = self.group, self.extent, packing.position, packing.columns[self.depth]
        children = np.bincount(parent, minlength=packing.count)
        if (children > n).any():
            crowded = int(np.argmax(children > n))
            raise MisfitError(
                f"The group of {m} that starts at {packing.place_of(crowded, self.depth)} has "
                f"{children[crowded]} entries, but the format nm({n},{m}) holds {n}."
            )
        require_memory(18 * packing.count * m, "A structured level")
        used = np.zeros((packing.count, m), bool)
        used[parent, coordinate] = True
        used |= np.cumsum(~used, axis=1) <= (n - children)[:, None]
        packing.arrays[f"crd{self.depth}"] = np.nonzero(used)[1]
        packing.position = parent * n + np.cumsum(used, axis=1)[parent, coordinate] - 1
        packing.count *= n

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        positions = equal_ranges(parents, self.group)
        return self.group, positions, self._stored_coordinates(arrays, positions)

    @property
    def positions(self) -> Expr:
        return multiply(self.parents, self.group)

    def children(self, parent: Position) -> tuple[Expr, Expr]:
        first = multiply(parent.at, self.group)
        return first, add(first, self.group)
