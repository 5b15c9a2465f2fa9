"""What the levels that list their coordinates have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from autotune.levels.base import Level, Position
from autotune.levels.layout import coordinate_array
from autotune.levels.packing import Packing, starts_of_runs
from autotune.loops.arithmetic import add, multiply
from autotune.loops.builder import Builder
from autotune.loops.ir import TRUE, Buffer, Expr, Load
from autotune.native.arrays import Array, DType


class Stretch(NamedTuple):
    """Some consecutive positions under one parent, and the coordinate at each."""

    begin: Expr
    end: Expr
    coordinate: Callable[[Expr], Expr]
    child: Callable[[Expr], Position] | None = None
    """In place of the level's own, where the stretch knows more."""
    serves_row: Expr = TRUE
    """In a slice, whether the row has its entries."""
    readable: Expr | None = None
    """How far `coordinate` may be read ahead, if not to the end of the level."""


class Listed(Level):
    """A level that stores a coordinate for each position, rising under each parent."""

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {coordinate_array(self.format, self.depth)[0]: coordinate}

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        name, stride, _ = coordinate_array(self.format, self.depth)
        return {name: positions * stride}

    @abstractmethod
    def children(self, parent: Position) -> tuple[Expr, Expr]:
        """The first position under this parent, and the one after the last."""

    def child(self, at: Expr, parent: Position) -> Position:
        return Position(at)

    def coordinate(self, at: Expr, parent: Position) -> Expr:
        return Load(*self._coordinate_place(at))

    def stretches(self, builder: Builder, parent: Position, begin: Expr, end: Expr) -> Iterator[Stretch]:
        """For a walk of this level alone, which takes a counted loop for each."""
        yield Stretch(begin, end, lambda at: self.coordinate(at, parent))

    def store_coordinate(self, builder: Builder, at: Expr, coordinate: Expr) -> None:
        builder.store(*self._coordinate_place(at), coordinate)

    def _coordinate_place(self, at: Expr) -> tuple[Buffer, Expr]:
        name, stride, offset = coordinate_array(self.format, self.depth)
        return self.tensor.buffers[name], add(multiply(at, stride), offset)

    def _stored_coordinates(self, arrays: Mapping[str, Array], positions: Array) -> Array:
        name, stride, offset = coordinate_array(self.format, self.depth)
        return arrays[name][offset::stride][positions].astype(np.int64)

    def _pack_region(self, packing: Packing) -> Array:
        """Lists the coordinates of all levels that share this one's positions. Gives each one's parent."""
        format = self.format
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
