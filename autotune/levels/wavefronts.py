"""The rows of a strict triangle in an order that a sweep can take, as the first level of sliced ELLPACK.

A row depends on those that its columns name. A *wavefront* has rows that depend only on earlier wavefronts,
and so can run side by side. Each fills whole slices, the last by repeating a row and its work.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from autotune.levels.grouped import Grouped, row_length
from autotune.levels.packer import Handle, Packer
from autotune.levels.sorting import sort_by_key
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Const, Expr, Load, Prefetch, Var
from autotune.native.arrays import Array, DType
from autotune.native.routine import Routine
from autotune.system import CACHE_LINE

# Wide enough for wavefronts of tens of rows on a grid, narrow enough for their vectors to stay in a cache.
WINDOW = 8192
# Fewer entries than this are done before a second thread could start on them.
SHARED_ENTRIES = 4096
# Slices of fewer rows would fetch each cache line many times.
_FEWEST_FETCHING = 4
# The rows of an average slice are counted in such parts, to keep a division out of the loop.
_PACE_UNIT = 2**16


def fetches_ahead(in_windows: bool, height: int) -> bool:
    """Whether such slices can fetch the vectors' next window."""
    return in_windows and height >= _FEWEST_FETCHING


class Wavefronts(Grouped):
    """Each window of rows has wavefronts of its own. In each, the longest row comes first."""

    window: ClassVar[int | None] = WINDOW
    in_wavefronts = packs_from_ends = True

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {"pos0": np.dtype(np.uint32), "crd0": np.dtype(np.uint32)}

    def position_count(self, parents: int, stored: int) -> int:
        return stored

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {"pos0": 2, "crd0": positions}

    def pack_rows(self, packer: Packer) -> None:
        self._pack_slots(packer, *self._ordered(packer))

    def _ordered(self, packer: Packer) -> tuple[Handle, Handle]:
        """Each row's wavefront, and the rows in their order."""
        fronts, order, spare = (packer.scratch(packer.rows, np.uint32) for _ in range(3))
        arrays = packer.pos, packer.ends, packer.crd, fronts, order, spare
        window, backward = self.window or packer.rows, self.format.part == ">"
        packer.run(order_by_wavefronts, *arrays, packer.rows, window, backward=backward)
        return fronts, order

    def _pack_slots(self, packer: Packer, fronts: Handle, order: Handle) -> None:
        """From here on, the packer's rows are the slots."""
        rows, height = packer.rows, self.group
        slices = packer.run(count_slices, fronts, order, packer.output("pos0", 2), rows, height=height)
        packer.rows = slices * height
        packer.run(fill_slices, fronts, order, packer.output("crd0", packer.rows), rows, height=height)

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        rows, slots = np.unique(arrays["crd0"], return_index=True)
        return len(rows), slots, rows.astype(np.int64)

    @property
    def positions(self) -> Expr:
        return Load(self.tensor.buffers["pos0"], Const(1))

    def fetch_ahead(self, code: Builder, slice: Expr, vectors: Sequence[Buffer]) -> None:
        """A slice's share of the next window. The processor cannot follow a wavefront's many streams."""
        if not (vectors and fetches_ahead(bool(self.window), self.group)):
            return
        pace = a.divide(a.multiply(self.size, _PACE_UNIT), a.maximum(self.positions, 1))
        turn = a.add(a.divide(a.multiply(slice, pace), _PACE_UNIT), WINDOW)
        row = code.let("ahead", a.subtract(self.size, turn) if self.format.part == ">" else turn)
        for vector in vectors:
            for offset in range(0, self.group, CACHE_LINE // vector.element_bytes):
                code.emit(Prefetch(vector, a.add(row, offset)))


class WholeWavefronts(Wavefronts):
    """Those of the whole matrix, in *rounds* that threads take together.

    `rounds0` has their number, and then each one's first slice and whether it is shared. A shared round is
    one wavefront. Any other is a run of small ones, for one thread.
    """

    window = None

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {**super().array_types(position, coordinate), "rounds0": np.dtype(np.uint32)}

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {**super().array_sizes(parents, positions), "rounds0": self.extent * 2 + 2}

    def pack_rows(self, packer: Packer) -> None:
        ordered, rounds = self._ordered(packer), packer.output("rounds0", packer.rows * 2 + 2)
        packer.run(list_rounds, packer.pos, packer.ends, *ordered, rounds, packer.rows, height=self.group)
        self._pack_slots(packer, *ordered)

    @property
    def rounds(self) -> Buffer:
        return self.tensor.buffers["rounds0"]

    def share(self, code: Builder, number: Expr, part: Expr, threads: int) -> tuple[Expr, Expr]:
        """The slices that one thread takes in a round."""
        first, is_shared, end = (Load(self.rounds, a.add(a.multiply(number, 2), n)) for n in (1, 2, 3))
        count = code.let("slices", a.subtract(end, first))

        def bound(name: str, parts: Expr) -> Expr:
            taken = a.select(a.equal(is_shared, 0), a.multiply(a.minimum(parts, 1), threads), parts)
            return code.let(name, a.add(first, a.divide(a.multiply(count, taken), threads)))

        return bound("start", part), bound("stop", a.add(part, 1))


@Routine
def order_by_wavefronts(
    code: Builder,
    pos: Buffer,
    ends: Buffer,
    crd: Buffer,
    fronts: Buffer,
    order: Buffer,
    spare: Buffer,
    rows: Var,
    window: Var,
    *,
    backward: bool,
) -> None:
    """`fronts` gets each row's wavefront, counted from 1."""
    first, last_front = code.declare("first", 0), code.declare("last", 0)
    with code.repeat_while(a.less(first, rows)):
        end, longest = code.let("end", a.minimum(a.add(first, window), rows)), code.declare("longest", 0)
        before = code.let("before", last_front)
        with code.loop("turn", first, end) as turn:
            row = code.let("row", a.subtract(a.add(rows, -1), turn) if backward else turn)
            after = code.declare("after", before)
            with code.loop("at", Load(pos, row), Load(ends, row)) as at:
                code.assign(after, Load(fronts, Load(crd, at)), "max")
            code.store(fronts, row, a.add(after, 1))
            code.store(order, turn, row)
            code.assign(last_front, a.add(after, 1), "max")
            code.assign(longest, row_length(pos, ends, row), "max")
        span, depth = (first, end), a.subtract(last_front, before)
        sort_by_key(
            code, order, spare, span, lambda r: a.subtract(longest, row_length(pos, ends, r)), longest
        )
        sort_by_key(code, order, spare, span, lambda r: a.subtract(Load(fronts, r), before), depth)
        code.assign(first, end)


@Routine
def count_slices(
    code: Builder, fronts: Buffer, order: Buffer, bounds: Buffer, rows: Var, *, height: int
) -> Expr:
    slices = _for_each_wavefront(code, fronts, order, rows, height, lambda begin, end, slice: None)
    code.store(bounds, 1, slices)
    return slices


@Routine
def fill_slices(
    code: Builder, fronts: Buffer, order: Buffer, slots: Buffer, rows: Var, *, height: int
) -> None:
    def fill(begin: Expr, end: Expr, slice: Expr) -> None:
        with code.loop("slot", 0, a.multiply(a.rounded_up(a.subtract(end, begin), height), height)) as slot:
            row = Load(order, a.minimum(a.add(begin, slot), a.add(end, -1)))
            code.store(slots, a.add(a.multiply(slice, height), slot), row)

    _for_each_wavefront(code, fronts, order, rows, height, fill)


@Routine
def list_rounds(
    code: Builder,
    pos: Buffer,
    ends: Buffer,
    fronts: Buffer,
    order: Buffer,
    rounds: Buffer,
    rows: Var,
    *,
    height: int,
) -> None:
    count, was_shared = code.declare("count", 0), code.declare("was_shared", 1)

    def add(begin: Expr, end: Expr, slice: Expr) -> None:
        work = code.declare("work", a.subtract(end, begin))
        with code.loop("turn", begin, end) as turn:
            code.assign(work, row_length(pos, ends, Load(order, turn)), "sum")
        is_shared = code.let("is_shared", a.as_int(a.at_most(SHARED_ENTRIES, work)))
        with code.when(a.less(0, a.add(is_shared, was_shared))):
            code.store(rounds, a.add(a.multiply(count, 2), 1), slice)
            code.store(rounds, a.add(a.multiply(count, 2), 2), is_shared)
            code.assign(count, a.add(count, 1))
        code.assign(was_shared, is_shared)

    slices = _for_each_wavefront(code, fronts, order, rows, height, add)
    code.store(rounds, a.add(a.multiply(count, 2), 1), slices)
    code.store(rounds, 0, count)


def _for_each_wavefront(
    code: Builder,
    fronts: Buffer,
    order: Buffer,
    rows: Var,
    height: int,
    body: Callable[[Expr, Expr, Expr], None],
) -> Expr:
    """`body` takes its span of `order`, and its first slice. Gives the number of slices."""
    begin, slices = code.declare("begin", 0), code.declare("slices", 0)
    with code.repeat_while(a.less(begin, rows)):
        front, end = code.let("front", Load(fronts, Load(order, begin))), code.declare("end", begin)
        with code.repeat_while(a.all_of(a.less(end, rows), a.equal(Load(fronts, Load(order, end)), front))):
            code.assign(end, a.add(end, 1))
        body(begin, end, slices)
        code.assign(slices, a.add(slices, a.rounded_up(a.subtract(end, begin), height)))
        code.assign(begin, end)
    return slices
