"""Copies between two layouts of a dense tensor, in square blocks that are transposed in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.compiler.lowering.scope import Scope
from autotune.language.index import Index
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Expr, Load, Shuffle

# Larger blocks need more registers than there are.
_LARGEST_BLOCK = 8


@dataclass(frozen=True)
class Layout:
    buffer: Buffer
    element: Index
    contiguous: str
    """The loop along which elements are neighbours."""


@dataclass(frozen=True)
class Copy:
    source: Layout
    target: Layout
    loops: tuple[str, ...]

    def emit(self, builder: Builder, scope: Scope, lanes: int) -> None:
        inner = list(dict.fromkeys([self.source.contiguous, self.target.contiguous]))
        # The longer side goes outside, so that the streams of the shorter one are read or written together.
        inner.sort(key=lambda loop: -scope.extents[loop])
        self._loops(builder, [loop for loop in self.loops if loop not in inner], inner, scope, lanes)

    def _loops(
        self, builder: Builder, outer: Sequence[str], inner: Sequence[str], scope: Scope, lanes: int
    ) -> None:
        if outer:
            with builder.loop(outer[0], *scope.range(outer[0]), loop=f"copy {outer[0]}") as value:
                self._loops(builder, outer[1:], inner, scope.binding(outer[0], value), lanes)
        elif len(inner) == 2:
            self._blocks(builder, inner, scope, lanes)
        elif inner:
            self._loops(builder, inner, (), scope, lanes)
        else:
            element = Load(self.source.buffer, scope.evaluate(self.source.element))
            builder.store(self.target.buffer, scope.evaluate(self.target.element), element)

    def _blocks(self, builder: Builder, loops: Sequence[str], scope: Scope, lanes: int) -> None:
        long, short = loops
        side = min(lanes, _LARGEST_BLOCK, 1 << max(0, scope.extents[short].bit_length() - 1))
        ends = {}
        for loop in loops:
            start, stop = scope.range(loop)
            ends[loop] = builder.let(
                "blocked", a.subtract(stop, a.binary("%", a.subtract(stop, start), side))
            )
        with (
            builder.loop(long, scope.range(long)[0], ends[long], step=side) as x,
            builder.loop(short, scope.range(short)[0], ends[short], step=side) as y,
            builder.routine(
                f"transpose {side} x {side} of {self.source.buffer.name} into {self.target.buffer.name}"
            ),
        ):
            self._transpose(builder, scope.binding(long, x).binding(short, y), side)
        for loop in loops:
            start, stop = scope.range(loop)
            if ends[loop] != stop:
                self._loops(builder, loops, (), scope.limiting(loop, ends[loop], stop), lanes)
            scope = scope.limiting(loop, start, ends[loop])

    def _transpose(self, builder: Builder, scope: Scope, side: int) -> None:
        def row(layout: Layout, across: str, number: int) -> Expr:
            return scope.evaluate(layout.element + number * (layout.element.stride(across) or 0))

        source, target = self.source, self.target
        rows = [
            builder.let("row", Load(source.buffer, row(source, target.contiguous, n), side))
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
            builder.store(target.buffer, row(target, source.contiguous, n), column)
