"""The loose compressed level: the children of parent p have the positions from pos[2p] up to pos[2p + 1]."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from autotune.levels.base import Position
from autotune.levels.compressed import Compressed
from autotune.levels.packing import Packing
from autotune.loops.arithmetic import add, multiply
from autotune.loops.builder import Builder
from autotune.loops.ir import Clear, Const, Expr, Load, Var
from autotune.native.arrays import Array


class LooseCompressed(Compressed):
    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {**super().array_sizes(parents, positions), self.pos_name: 2 * parents}

    def pack(self, packing: Packing) -> None:
        super().pack(packing)
        packing.arrays[self.pos_name] = np.repeat(packing.arrays[self.pos_name], 2)[1:-1]

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        return super().unpack(arrays, 2 * parents)

    @property
    def positions(self) -> Expr:
        return Load(self.pos_buffer, add(multiply(self.parents, 2), -1))

    def children(self, parent: Position) -> tuple[Expr, Expr]:
        return super().children(Position(multiply(parent.at, 2)))

    def clear(self, builder: Builder, parents: Expr) -> None:
        builder.emit(Clear(self.pos_buffer, Const(0), multiply(parents, 2)))

    @contextmanager
    def appending(self, builder: Builder, parent: Expr, next: Var | None) -> Iterator[None]:
        assert next
        builder.store(self.pos_buffer, multiply(parent, 2), next)
        with super().appending(builder, multiply(parent, 2), next):
            yield

    def finish(self, builder: Builder, parents: Expr, skipped: bool) -> None:
        """A parent that was skipped has the empty range that `clear` gave it."""
