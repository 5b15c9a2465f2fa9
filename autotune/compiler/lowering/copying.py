"""Copies between two layouts of a dense tensor, in square blocks that are transposed in registers."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.compiler.lowering.arrays import Arrays
from autotune.compiler.lowering.scope import Scope
from autotune.frozen import frozen
from autotune.levels.tensor import Tensor
from autotune.loops import arithmetic as a
from autotune.loops.ir import Expr, Load, Shuffle
from autotune.nests.tree import Copy
from autotune.nests.values import Element

# Larger blocks need more registers than there are.
_LARGEST_BLOCK = 8


@frozen
class _Side:
    tensor: Tensor
    element: Element

    @property
    def contiguous(self) -> str:
        """The loop along which elements are neighbours."""
        return self.element.subscripts[-1].loops[0]

    def at(self, scope: Scope) -> Expr:
        return self.tensor.position_of(map(scope.evaluate, self.element.subscripts))


class Copying:
    def __init__(self, arrays: Arrays, copy: Copy) -> None:
        self._builder, self._extents = arrays.builder, {loop.name: loop.extent.sample for loop in copy.loops}
        self._source, self._target = (_Side(arrays.tensor(e.storage), e) for e in (copy.source, copy.target))
        type = copy.source.storage.type
        in_registers = not type.is_narrow and type.kind in ("float", "signed")
        self._widest = (
            min(_LARGEST_BLOCK, arrays.builder.vector_bits // 8 // type.size) if in_registers else 1
        )

    def emit(self, scope: Scope) -> None:
        inner = list(dict.fromkeys([self._source.contiguous, self._target.contiguous]))
        # The longer side goes outside, so that the streams of the shorter one are read or written together.
        inner.sort(key=lambda loop: -self._extents[loop])
        self._loops([loop for loop in self._extents if loop not in inner], inner, scope)

    def _loops(self, outer: Sequence[str], inner: Sequence[str], scope: Scope) -> None:
        if outer:
            with self._builder.loop(outer[0], *scope.range(outer[0]), loop=outer[0]) as value:
                self._loops(outer[1:], inner, scope.binding(outer[0], value))
        elif len(inner) == 2:
            self._blocks(inner, scope)
        elif inner:
            self._loops(inner, (), scope)
        else:
            element = Load(self._source.tensor.values, self._source.at(scope))
            self._builder.store(self._target.tensor.values, self._target.at(scope), element)

    def _blocks(self, loops: Sequence[str], scope: Scope) -> None:
        builder, (long, short) = self._builder, loops
        side = min(self._widest, 1 << max(0, self._extents[short].bit_length() - 1))
        ends = {}
        for loop in loops:
            start, stop = scope.range(loop)
            ends[loop] = builder.let(
                "blocked", a.subtract(stop, a.binary("%", a.subtract(stop, start), side))
            )
        names = self._source.tensor.name, self._target.tensor.name
        with (
            builder.loop(long, scope.range(long)[0], ends[long], step=side) as x,
            builder.loop(short, scope.range(short)[0], ends[short], step=side) as y,
            builder.routine(f"transpose {side} x {side} of {names[0]} into {names[1]}"),
        ):
            self._transpose(scope.binding(long, x).binding(short, y), side)
        for loop in loops:
            start, stop = scope.range(loop)
            if ends[loop] != stop:
                self._loops(loops, (), scope.limiting(loop, ends[loop], stop))
            scope = scope.limiting(loop, start, ends[loop])

    def _transpose(self, scope: Scope, side: int) -> None:
        def row(layout: _Side, across: str, number: int) -> Expr:
            return layout.at(scope.binding(across, a.add(scope.values[across], number)))

        builder, source, target = self._builder, self._source, self._target
        rows = [
            builder.let("row", Load(source.tensor.values, row(source, target.contiguous, n), side))
            for n in range(side)
        ]
        # Each round swaps the off-diagonal quarters of every square of twice the width.
        for width in (1 << power for power in range(side.bit_length() - 1)):
            low = tuple(side + lane - width if lane & width else lane for lane in range(side))
            high = tuple(pick + width for pick in low)
            for n in (n for n in range(side) if not n & width):
                pair = rows[n], rows[n + width]
                rows[n], rows[n + width] = (
                    builder.let("row", Shuffle(*pair, picks)) for picks in (low, high)
                )
        for n, column in enumerate(rows):
            builder.store(target.tensor.values, row(target, source.contiguous, n), column)
