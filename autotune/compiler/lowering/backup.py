"""Copies the outputs that are added to in place, so that a fallback can start from their old values."""

from __future__ import annotations

from dataclasses import dataclass

from autotune.compiler.lowering.arrays import Arrays
from autotune.compiler.lowering.sharing import even_stage
from autotune.loops.ir import Buffer, Load
from autotune.nests.tree import Fallback
from autotune.nests.values import Storage


@dataclass(frozen=True)
class Backup:
    arrays: Arrays
    fallback: Fallback

    def save(self) -> None:
        for output in self.fallback.saved:
            self._copy(output, self.arrays.tensor(output).values, self._copy_of(output))

    def restore(self) -> None:
        for output in self.fallback.saved:
            self._copy(output, self._copy_of(output), self.arrays.tensor(output).values)

    def _copy_of(self, output: Storage) -> Buffer:
        size = self.arrays.size(output)
        return self.arrays.builder.buffer(f"{output.name}.before", output.type.name, "scratch", size)

    def _copy(self, output: Storage, source: Buffer, target: Buffer) -> None:
        builder, title = self.arrays.builder, f"copy {source.name} to {target.name}"
        with (
            even_stage(
                builder, title, self.arrays.size(output), output.shared_by(self.fallback.threads)
            ) as share,
            builder.loop("element", *share, loop="element") as at,
        ):
            builder.store(target, at, Load(source, at))
