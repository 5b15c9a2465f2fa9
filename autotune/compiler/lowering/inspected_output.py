"""A sparse output whose structure was found at `bind`, so that a call computes only its values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from autotune.compiler.lowering.dense_output import row_major
from autotune.compiler.lowering.levels import Listed, Position, Tensor
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sinks import Sink
from autotune.compiler.lowering.terms import Value
from autotune.compiler.lowering.workspace import Row
from autotune.language.index import Index
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer

STRUCTURE = "inspected.structure"


@dataclass(frozen=True)
class InspectedSink(Sink):
    builder: Builder
    structure: Tensor
    values: Buffer
    indices: Sequence[Index]
    threads: int

    @property
    def needs_order(self) -> bool:
        return True

    @contextmanager
    def gathering(self, scope: Scope) -> Iterator[Sink]:
        *above, level = self.structure.levels
        assert isinstance(level, Listed)
        row = Row(self.builder, self.values.dtype, self.indices[-1], level.size, self.threads)
        yield row
        parent = Position(scope.evaluate(row_major(self.indices[:-1], [dense.size for dense in above])))
        with self.builder.loop("entry", *level.children(parent)) as at:
            self.builder.store(
                self.values, at, row.take(self.builder.let("column", level.coordinate(at, parent)))
            )

    def write(self, value: Value, scope: Scope) -> None:
        raise AssertionError("The plan allows the knob only where the last level is gathered.")
