"""A one-dimensional workspace, in which the last level of a sparse output is gathered."""

from __future__ import annotations

from collections.abc import Callable

from autotune.compiler.lowering.cursors import MaybeValue
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sinks import Sink
from autotune.language.index import Index
from autotune.language.operators import REDUCERS
from autotune.levels.tensor import Tensor
from autotune.loops import arithmetic as a
from autotune.loops.arithmetic import rounded_up
from autotune.loops.builder import Builder
from autotune.loops.ir import FLAGS, PART, Clear, Const, Expr, Load, Unary
from autotune.nests.loop import Extent

_TOP_GROUPS = 4


class Row(Sink):
    """A dense row of values for each thread, which is all zero between uses."""

    def __init__(self, builder: Builder, tensor: Tensor, index: Index, threads: int) -> None:
        self._builder, self._name, self._index, self._threads = builder, tensor.name, index, threads
        self._values = self._scratch("row", tensor.values.dtype, tensor.levels[-1].size)

    def _scratch(self, name: str, dtype: str, size: Expr) -> Callable[[Expr], Load]:
        # Whole cache lines, so that threads share none.
        size = a.multiply(rounded_up(size, FLAGS), FLAGS)
        buffer = self._builder.buffer(
            f"{self._name}.{name}", dtype, "scratch", a.multiply(size, self._threads)
        )
        start = a.multiply(PART if self._threads > 1 else 0, size)
        return lambda index: Load(buffer, a.add(start, index))

    def write(self, value: MaybeValue, scope: Scope) -> None:
        with self._builder.when(value.exists):
            self._combine(scope.evaluate(self._index), value.expr)

    def _combine(self, index: Expr, value: Expr) -> None:
        cell = self._values(index)
        self._builder.store(cell.buffer, cell.index, value, "sum")

    def take(self, index: Expr) -> Expr:
        cell = self._values(index)
        gathered = self._builder.let("gathered", cell)
        self._builder.store(cell.buffer, cell.index, 0)
        return gathered


class Workspace(Row):
    """A row with a tree of flags over it, in which each flag marks a group of 64 in the tier below.

    Walking the tree finds the entries in rising order, so nothing is sorted, and leaves all clear again at a
    cost that follows the entries. A flag is a byte, since setting a bit would wait for the bit before.
    """

    def __init__(
        self, builder: Builder, tensor: Tensor, index: Index, threads: int, extent: Extent, reducer: str
    ) -> None:
        super().__init__(builder, tensor, index, threads)
        self._reducer = reducer
        sizes = [tensor.levels[-1].size]
        # Each row scans the top tier, so a dynamic extent gets a second, however small its sample.
        while extent.sample > _TOP_GROUPS * FLAGS ** len(sizes) or (extent.symbol and len(sizes) == 1):
            sizes.append(rounded_up(sizes[-1], FLAGS))
        self._top_groups = rounded_up(sizes[-1], FLAGS)
        self._tiers = [self._scratch(f"flags{n}", "uint8", size) for n, size in enumerate(sizes)]

    @property
    def needs_presence(self) -> bool:
        return True

    def _combine(self, index: Expr, value: Expr) -> None:
        cell = self._values(index)
        if not REDUCERS[self._reducer].skips_absent:
            with self._builder.when(a.binary("==", self._tiers[0](index), 0)):
                self._builder.store(cell.buffer, cell.index, a.identity(self._reducer, cell.buffer.dtype))
        self._builder.store(cell.buffer, cell.index, value, self._reducer)
        with self._builder.routine("flag it in the workspace"):
            for number, tier in enumerate(self._tiers):
                flag = tier(a.binary(">>", index, number * (FLAGS.bit_length() - 1)))
                self._builder.store(flag.buffer, flag.index, 1)

    def drain(self, append: Callable[[Expr, Expr], None]) -> None:
        with self._builder.loop("group", 0, self._top_groups) as group:
            self._drain(len(self._tiers) - 1, group, append)

    def _drain(self, tier: int, group: Expr, append: Callable[[Expr, Expr], None]) -> None:
        builder, first = self._builder, a.multiply(group, FLAGS)
        flags = self._tiers[tier](first)
        bits = builder.declare("bits", Unary("flags", flags))
        builder.emit(Clear(flags.buffer, flags.index, Const(FLAGS)))
        with builder.repeat_while(a.binary("!=", bits, 0)):
            below = builder.let("flagged", a.add(first, Unary("lowest_bit", bits)))
            builder.assign(bits, a.binary("&", bits, a.add(bits, -1)))
            if tier:
                self._drain(tier - 1, below, append)
            else:
                append(below, self.take(below))
