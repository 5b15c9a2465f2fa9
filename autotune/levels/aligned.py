"""The levels `diagonals` and `columns`, which store a slice of rows with fewer coordinates to load.

The rows of a slice step together, one entry each. In an *aligned* step the entries lie on one diagonal, or in
one column, so the step has one coordinate, and a dense operand is read with one load. The slice's other
entries follow in *listed* steps, as 16-bit offsets from the step's base.

- `pos1[2 * s]`, `pos1[2 * s + 1]`: the first aligned and the first listed step of slice `s`.
- `base1[step]`: the coordinate of the first row's entry, or what the offsets count from.
- `crd1`: the offsets, for listed steps only. `skip1[s]` counts the aligned steps up to the end of slice `s`.
- `bits1[step]`: a bit for each row that has an entry in the step. Zeros fill the gaps.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar

import numpy as np

from autotune.language import formats
from autotune.language.formats import Format
from autotune.levels.base import Position, ranges
from autotune.levels.bitmap import are_entries, word_type, words_for
from autotune.levels.compressed import Compressed
from autotune.levels.listed import Stretch
from autotune.levels.packing import Packing, Rows
from autotune.loops import arithmetic as a
from autotune.loops.arithmetic import add, constant, multiply, subtract
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Expr, Load, Var
from autotune.native.arrays import Array, DType, as_indices, empty, zeros
from autotune.native.routine import Routine

OFFSETS = 2**16
_UNPLACED = _FAR = 2**62


def aligned_format(dimensions: Sequence[int], kind: str, height: int) -> Format:
    outer, inner = dimensions
    return Format(
        (formats.Level(outer, "consecutive", group=height), formats.Level(inner, kind, group=height))
    )


def least_fill(height: int) -> int:
    """An aligned step pays once over half its rows have an entry in it."""
    return height // 2 + 1


class Aligned(Compressed):
    has_gaps = True
    compact = seekable = False
    slope: ClassVar[int]
    """How far the coordinate moves from one row of an aligned step to the next."""

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {
            "pos1": position,
            "skip1": position,
            "base1": coordinate,
            "bits1": word_type(self.group),
            "crd1": np.dtype(np.uint16),
        }

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        """`crd1` has at most this size."""
        slices, steps = parents // self.group, positions // self.group
        return {"pos1": 2 * slices + 1, "skip1": slices, "base1": steps, "bits1": steps, "crd1": positions}

    def pack(self, packing: Packing) -> None:
        lengths = np.bincount(packing.position, minlength=self.tensor.levels[0].extent)
        pos = as_indices(np.concatenate([[0], np.cumsum(lengths)]))
        arrays, packing.position = self._laid_out(pos, as_indices(packing.columns[1].astype(np.int64)))
        packing.arrays |= arrays
        packing.count, packing.rising = len(arrays["base1"]) * self.group, False

    def pack_rows(self, rows: Rows) -> dict[str, Array] | None:
        arrays, places = self._laid_out(rows.pos, rows.crd)
        values = zeros(len(arrays["base1"]) * self.group, rows.values.dtype, "The re-stored matrix")
        values[places] = rows.values
        return {**arrays, "values": values}

    def _laid_out(self, pos: Array, crd: Array) -> tuple[dict[str, Array], Array]:
        """The index arrays for a matrix in CSR, and the place of each entry among the values."""
        height, rows, what = self.group, len(pos) - 1, "Finding the aligned entries"
        slices = -(-rows // height)
        bounds, skips = zeros(2 * slices + 1, np.uint64), zeros(slices, np.uint64)
        bases, places = (empty((len(crd),), np.dtype(np.uint64), what) for _ in range(2))
        fill, steps = (zeros(self.extent + height, type, what) for type in (np.uint8, np.uint32))
        shape = {"height": height, "slope": self.slope}
        count = choose_steps(pos, crd, fill, steps, bounds, skips, bases, places, rows, self.extent, **shape)
        offsets = zeros((count - int(skips[-1] if slices else 0)) * height, np.uint16, what)
        write_offsets(pos, crd, bounds, skips, bases, places, offsets, rows, height=height)
        positions = places.view(np.int64)
        arrays = {"pos1": bounds, "skip1": skips, "base1": bases[:count], "crd1": offsets}
        return {**arrays, "bits1": words_for(positions, count, height)}, positions

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        height, bounds = self.group, arrays["pos1"].astype(np.int64)
        own_slice, lane = np.divmod(parents, height)
        lengths = bounds[2 * own_slice + 2] - bounds[2 * own_slice]
        step, own_slice, lane = (
            ranges(bounds[2 * own_slice], lengths),
            *np.repeat([own_slice, lane], lengths, 1),
        )
        listed, offsets = step >= bounds[2 * own_slice + 1], lane * self.slope
        offsets[listed] = arrays["crd1"][((step - arrays["skip1"][own_slice]) * height + lane)[listed]]
        positions, coordinates = step * height + lane, arrays["base1"][step].astype(np.int64) + offsets
        kept = are_entries(arrays["bits1"], positions, height)
        lengths = np.bincount(np.repeat(np.arange(len(parents)), lengths)[kept], minlength=len(parents))
        return lengths, positions[kept], coordinates[kept]

    @property
    def positions(self) -> Expr:
        return Load(self.pos_buffer, multiply(self.parents, 2))

    def typical_position(self, array: str, index: Array | int, lengths: Array) -> Array:
        """The format is chosen only where most steps are aligned."""
        return index // 2 * lengths + index % 2 * (3 * lengths // 4)

    def children(self, parent: Position) -> tuple[Expr, Expr]:
        return Load(self.pos_buffer, multiply(parent.at, 2)), Load(
            self.pos_buffer, add(multiply(parent.at, 2), 2)
        )

    def child(self, at: Expr, parent: Position) -> Position:
        is_entry = a.binary("bit", Load(self.tensor.buffers["bits1"], at), parent.lane)
        return Position(add(multiply(at, self.group), parent.lane), is_entry=is_entry)

    def stretches(self, builder: Builder, parent: Position, begin: Expr, end: Expr) -> Iterator[Stretch]:
        buffers, name = self.tensor.buffers, self.tensor.name
        middle = builder.let(f"{name}.listed", Load(self.pos_buffer, add(multiply(parent.at, 2), 1)))
        yield Stretch(
            begin, middle, lambda at: add(Load(buffers["base1"], at), multiply(parent.lane, self.slope))
        )
        skipped = builder.let(f"{name}.skipped", Load(buffers["skip1"], parent.at))
        # Up to this extent every base of a listed step is 0.
        needs_base = (constant(self.size) or OFFSETS + 1) > OFFSETS

        def listed(at: Expr) -> Expr:
            offset = Load(buffers["crd1"], self.child(subtract(at, skipped), parent).at)
            return add(Load(buffers["base1"], at), offset) if needs_base else offset

        aligned_later = subtract(Load(buffers["skip1"], add(self.parents, -1)), skipped)
        yield Stretch(middle, end, listed, readable=subtract(self.positions, aligned_later))


class Diagonals(Aligned):
    slope = 1


class Columns(Aligned):
    slope = 0


@contextmanager
def _entries(code: Builder, pos: Buffer, rows: Var, slice: Expr, height: int) -> Iterator[tuple[Var, Var]]:
    """Loops over the lanes of a slice, and over the positions of each lane's row."""
    with code.loop("lane", 0, a.minimum(height, subtract(rows, multiply(slice, height)))) as lane:
        row = add(multiply(slice, height), lane)
        with code.loop("p", Load(pos, row), Load(pos, add(row, 1))) as p:
            yield lane, p


@Routine
def choose_steps(
    code: Builder,
    pos: Buffer,
    crd: Buffer,
    fill: Buffer,
    steps: Buffer,
    bounds: Buffer,
    skips: Buffer,
    bases: Buffer,
    places: Buffer,
    rows: Var,
    columns: Var,
    *,
    height: int,
    slope: int,
) -> Expr:
    """Gives each entry its place, and returns the number of steps.

    For each diagonal or column, `fill` counts the slice's entries on it, and `steps` has 1 + its last step.
    """

    def line(lane: Var, p: Var) -> Expr:
        return code.let("line", add(subtract(Load(crd, p), multiply(lane, slope)), height))

    count, aligned = code.declare("count", 0), code.declare("aligned", 0)
    with code.loop("slice", 0, a.rounded_up(rows, height)) as slice:
        with _entries(code, pos, rows, slice, height) as (lane, p):
            code.store(fill, at := line(lane, p), add(Load(fill, at), 1))
        first, origin = code.let("first", count), code.declare("origin", _FAR)
        with _entries(code, pos, rows, slice, height) as (lane, p):
            base = subtract(at := line(lane, p), height)
            inside = a.at_most(0, base), a.less(add(base, (height - 1) * slope), columns)
            with code.when(a.all_of(a.at_most(least_fill(height), Load(fill, at)), *inside)):
                with code.when(a.at_most(Load(steps, at), first)):
                    code.store(bases, count, base)
                    code.assign(count, add(count, 1))
                    code.store(steps, at, count)
                code.store(places, p, add(multiply(add(Load(steps, at), -1), height), lane))
            with code.otherwise():
                code.store(places, p, _UNPLACED)
                code.assign(origin, a.minimum(origin, a.select(a.less(OFFSETS, columns), Load(crd, p), 0)))
        with _entries(code, pos, rows, slice, height) as (lane, p):
            code.store(fill, line(lane, p), 0)
        code.assign(aligned, add(aligned, subtract(count, first)))
        code.store(skips, slice, aligned)
        code.store(bounds, add(multiply(slice, 2), 1), count)
        with code.repeat_while(a.less(origin, _FAR)):
            _list_within_reach(code, pos, crd, bases, places, rows, slice, origin, count, height)
        code.store(bounds, add(multiply(slice, 2), 2), count)
    return count


def _list_within_reach(
    code: Builder,
    pos: Buffer,
    crd: Buffer,
    bases: Buffer,
    places: Buffer,
    rows: Var,
    slice: Var,
    origin: Var,
    count: Var,
    height: int,
) -> None:
    """Places the slice's entries that an offset from `origin` reaches, and moves it on to the next one."""
    base, first = code.let("base", origin), code.let("first", count)
    step, last_lane = code.declare("step", first), code.declare("last", 0)
    code.assign(origin, _FAR)
    with (
        _entries(code, pos, rows, slice, height) as (lane, p),
        code.when(a.equal(Load(places, p), _UNPLACED)),
    ):
        with code.when(a.less(Load(crd, p), add(base, OFFSETS))):
            own = code.let("own", a.select(a.equal(lane, last_lane), step, first))
            code.store(places, p, add(multiply(own, height), lane))
            code.store(bases, own, base)
            code.assign(step, add(own, 1))
            code.assign(last_lane, lane)
            code.assign(count, a.maximum(count, step))
        with code.otherwise():
            code.assign(origin, a.minimum(origin, Load(crd, p)))


@Routine
def write_offsets(
    code: Builder,
    pos: Buffer,
    crd: Buffer,
    bounds: Buffer,
    skips: Buffer,
    bases: Buffer,
    places: Buffer,
    offsets: Buffer,
    rows: Var,
    *,
    height: int,
) -> None:
    with code.loop("slice", 0, a.rounded_up(rows, height)) as slice:
        first_listed = code.let("listed", Load(bounds, add(multiply(slice, 2), 1)))
        skipped = code.let("skipped", multiply(Load(skips, slice), height))
        with _entries(code, pos, rows, slice, height) as (_, p):
            step = code.let("step", a.divide(Load(places, p), height))
            with code.when(a.at_most(first_listed, step)):
                code.store(
                    offsets, subtract(Load(places, p), skipped), subtract(Load(crd, p), Load(bases, step))
                )
