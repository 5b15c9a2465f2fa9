"""The loose compressed level: the children of parent p have the positions from pos[2p] up to pos[2p + 1]."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from autotune.levels.compressed import Compressed
from autotune.levels.packing import Array, Packing


class LooseCompressed(Compressed):
    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {**super().array_sizes(parents, positions), self.pos: 2 * parents}

    def pack(self, packing: Packing) -> None:
        super().pack(packing)
        packing.arrays[self.pos] = np.repeat(packing.arrays[self.pos], 2)[1:-1]

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        return super().unpack(arrays, 2 * parents)
