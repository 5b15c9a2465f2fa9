"""What the levels that list their coordinates have in common."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from autotune.language import Format
from autotune.levels.base import Level
from autotune.levels.packing import Array, DType, Packing, starts_of_runs


def coordinate_array(format: Format, depth: int) -> tuple[str, int, int]:
    """The array of a level's coordinates, their stride in it, and the offset of the first."""
    shared = format.interleaved(depth)
    return f"crd{shared.start}", len(shared), depth - shared.start


class Listed(Level):
    """A level that stores a coordinate for each position, rising under each parent."""

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {coordinate_array(self.layout.format, self.depth)[0]: coordinate}

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        name, stride, _ = coordinate_array(self.layout.format, self.depth)
        return {name: positions * stride}

    def _stored_coordinates(self, arrays: Mapping[str, Array], positions: Array) -> Array:
        name, stride, offset = coordinate_array(self.layout.format, self.depth)
        return arrays[name][offset::stride][positions].astype(np.int64)

    def _pack_region(self, packing: Packing) -> Array:
        """Lists the coordinates of all levels that share this one's positions. Gives each one's parent."""
        format = self.layout.format
        region = format.region(self.depth)
        columns = packing.columns[region.start : region.stop]
        starts = starts_of_runs([packing.position, *columns], len(packing.position))
        starts |= format.repeats(region[-1])
        firsts = slice(None) if starts.all() else np.flatnonzero(starts)
        listed = [column[firsts] for column in columns]
        if len(format.interleaved(self.depth)) > 1:
            listed = [np.stack(listed, axis=1).ravel()]
        packing.arrays |= {f"crd{depth}": column for depth, column in zip(region, listed)}
        parents = packing.position[firsts]
        packing.position, packing.count = np.cumsum(starts) - 1, len(parents)
        return parents
