"""A dense output. Each element is stored once where the order allows, or else cleared just before use."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from autotune.compiler.lowering.nest import Nest, within_extent
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sinks import Sink
from autotune.compiler.lowering.terms import Value
from autotune.language.index import Index
from autotune.loops.arithmetic import add, number
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Const, Expr


def row_major(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    flat = Index()
    for index, extent in zip(indices, shape):
        flat = flat * extent + index
    return flat


def clearing_loops(nest: Nest, indices: Sequence[Index]) -> tuple[str, ...]:
    """The loops inside which the output is first written. With none, all of it must be cleared first."""
    covering = nest.covering
    if len(covering) == len(nest.parallel):
        return covering
    # Clearing a strided slice would cost more than clearing the whole.
    contiguous = indices[-1].loops[-1]
    return covering[: covering.index(contiguous)] if contiguous in covering else covering


@dataclass(frozen=True)
class DenseSink(Sink):
    builder: Builder
    values: Buffer
    element: Index
    loops: tuple[str, ...]
    """The parallel loops, in the order of the array's layout."""
    cleared_inside: tuple[str, ...]
    written_once: bool
    offset: Expr = Const(0)

    def within(self, scope: Scope) -> AbstractContextManager[Sink]:
        unbound = [loop for loop in self.loops if loop not in scope.values]
        if not (unbound and self.cleared_inside and self.cleared_inside[-1] in scope.values):
            return nullcontext(self)
        self._clear(unbound, scope)
        return nullcontext(replace(self, cleared_inside=()))

    def write(self, value: Value, scope: Scope) -> None:
        index = add(self.offset, scope.evaluate(self.element))
        if self.cleared_inside:
            self.builder.store(self.values, index, value.or_zero)
        else:
            with self.builder.when(value.present):
                self.builder.store(self.values, index, value.masked, None if self.written_once else "sum")

    def _clear(self, loops: Sequence[str], scope: Scope) -> None:
        if not loops:
            return self.write(Value(number(0, self.values.type)), scope)

        def emit(limited: Scope) -> None:
            with self.builder.loop(loops[0], *limited.range(loops[0]), loop=loops[0]) as value:
                self._clear(loops[1:], limited.binding(loops[0], value))

        return within_extent(self.builder, loops[0], scope, emit)
