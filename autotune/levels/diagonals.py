"""The level `diagonals`, which stores a slice of rows with fewer coordinates to load.

The rows of a slice step together, one entry each. In an *aligned* step the entries lie on one diagonal, so
the step has one coordinate, and a dense operand is read with one load. The slice's other entries follow in
*listed* steps, as 16-bit offsets from the step's base.

- `pos1[2 * s]`, `pos1[2 * s + 1]`: the first aligned and the first listed step of slice `s`.
- `base1[step]`: the coordinate of the first row's entry, or what the offsets count from.
- `crd1`: the offsets, for listed steps only. `skip1[s]` counts the aligned steps up to the end of slice `s`.
- `bits1[step]`: a bit for each row that has an entry in the step. Zeros fill the gaps.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from autotune.levels.base import Position, ranges
from autotune.levels.bitmap import are_entries, word_type
from autotune.levels.compressed import Compressed
from autotune.levels.consecutive import entries_of_slice
from autotune.levels.layout import least_fill
from autotune.levels.listed import Stretch
from autotune.levels.packer import Packer
from autotune.loops import arithmetic as a
from autotune.loops.arithmetic import add, constant, multiply, subtract
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Expr, Load, Var
from autotune.native.arrays import Array, DType
from autotune.native.routine import Routine

OFFSETS = 2**16
_UNPLACED, _FAR = 2**32 - 1, 2**62


class Diagonals(Compressed):
    has_gaps = True
    compact = seekable = False
    slope = 1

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

    def pack_rows(self, packer: Packer) -> None:
        height, rows, columns, pos, crd = self.group, packer.rows, packer.columns, packer.pos, packer.crd
        slices = (rows + (height - 1)) // height
        bounds, skips = packer.output("pos1", slices * 2 + 1), packer.output("skip1", slices)
        bases, places = (packer.scratch(packer.entries, type) for type in (np.uint64, np.uint32))
        lines = (packer.scratch(columns + height, type) for type in (np.uint8, np.uint32))
        plan = bounds, skips, bases, places
        listed = packer.run(choose_steps, pos, crd, *lines, *plan, rows, columns, height=height)
        steps = packer.last(bounds)
        lengths = {"base1": steps, "bits1": steps, "crd1": listed * height, "values": steps * height}
        outputs = (packer.output(name, length) for name, length in lengths.items())
        packer.run(fill_steps, pos, crd, packer.values, *plan, *outputs, rows, height=height)

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        height, bounds = self.group, arrays["pos1"].astype(np.int64)
        own_slice, lane = np.divmod(parents, height)
        lengths = bounds[2 * own_slice + 2] - bounds[2 * own_slice]
        step, own_slice, lane = (
            ranges(bounds[2 * own_slice], lengths),
            *np.repeat([own_slice, lane], lengths, 1),
        )
        listed, offsets = step >= bounds[2 * own_slice + 1], lane.copy()
        offsets[listed] = arrays["crd1"][((step - arrays["skip1"][own_slice]) * height + lane)[listed]]
        positions, coordinates = step * height + lane, arrays["base1"][step].astype(np.int64) + offsets
        kept = are_entries(arrays["bits1"], positions, height)
        lengths = np.bincount(np.repeat(np.arange(len(parents)), lengths)[kept], minlength=len(parents))
        return lengths, positions[kept], coordinates[kept]

    @property
    def positions(self) -> Expr:
        return Load(self.pos_buffer, multiply(self.parents, 2))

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
        yield Stretch(begin, middle, lambda at: add(Load(buffers["base1"], at), parent.lane))
        skipped = builder.let(f"{name}.skipped", Load(buffers["skip1"], parent.at))
        # Up to this extent every base of a listed step is 0.
        needs_base = (constant(self.size) or OFFSETS + 1) > OFFSETS

        def listed(at: Expr) -> Expr:
            offset = Load(buffers["crd1"], self.child(subtract(at, skipped), parent).at)
            return add(Load(buffers["base1"], at), offset) if needs_base else offset

        aligned_later = subtract(Load(buffers["skip1"], add(self.parents, -1)), skipped)
        yield Stretch(middle, end, listed, readable=subtract(self.positions, aligned_later))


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
) -> Expr:
    """Gives each entry its step in `places`, and returns the number of listed steps.

    For each diagonal, `fill` counts the slice's entries on it, and `steps` has 1 + its last step.
    """

    def line(lane: Var, p: Var) -> Expr:
        return code.let("line", add(subtract(Load(crd, p), lane), height))

    count, aligned = code.declare("count", 0), code.declare("aligned", 0)
    with code.loop("slice", 0, a.rounded_up(rows, height)) as slice:
        with entries_of_slice(code, pos, rows, slice, height) as (lane, p):
            code.store(fill, at := line(lane, p), add(Load(fill, at), 1))
        first, origin = code.let("first", count), code.declare("origin", _FAR)
        with entries_of_slice(code, pos, rows, slice, height) as (lane, p):
            base = subtract(at := line(lane, p), height)
            inside = a.at_most(0, base), a.less(add(base, height - 1), columns)
            with code.when(a.all_of(a.at_most(least_fill(height), Load(fill, at)), *inside)):
                with code.when(a.at_most(Load(steps, at), first)):
                    code.store(bases, count, base)
                    code.assign(count, add(count, 1))
                    code.store(steps, at, count)
                code.store(places, p, add(Load(steps, at), -1))
            with code.otherwise():
                code.store(places, p, _UNPLACED)
                code.assign(origin, a.minimum(origin, a.select(a.less(OFFSETS, columns), Load(crd, p), 0)))
        with entries_of_slice(code, pos, rows, slice, height) as (lane, p):
            code.store(fill, line(lane, p), 0)
        code.assign(aligned, add(aligned, subtract(count, first)))
        code.store(skips, slice, aligned)
        code.store(bounds, add(multiply(slice, 2), 1), count)
        with code.repeat_while(a.less(origin, _FAR)):
            _list_within_reach(code, pos, crd, bases, places, rows, slice, origin, count, height)
        code.store(bounds, add(multiply(slice, 2), 2), count)
    return subtract(count, aligned)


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
        entries_of_slice(code, pos, rows, slice, height) as (lane, p),
        code.when(a.equal(Load(places, p), _UNPLACED)),
    ):
        with code.when(a.less(Load(crd, p), add(base, OFFSETS))):
            own = code.let("own", a.select(a.equal(lane, last_lane), step, first))
            code.store(places, p, own)
            code.store(bases, own, base)
            code.assign(step, add(own, 1))
            code.assign(last_lane, lane)
            code.assign(count, a.maximum(count, step))
        with code.otherwise():
            code.assign(origin, a.minimum(origin, Load(crd, p)))


@Routine
def fill_steps(
    code: Builder,
    pos: Buffer,
    crd: Buffer,
    values: Buffer,
    bounds: Buffer,
    skips: Buffer,
    bases: Buffer,
    places: Buffer,
    stored_bases: Buffer,
    bits: Buffer,
    offsets: Buffer,
    stored_values: Buffer,
    rows: Var,
    *,
    height: int,
) -> None:
    """Writes each entry in the step that `choose_steps` gave it."""
    with code.loop("slice", 0, a.rounded_up(rows, height)) as slice:
        first, first_listed, end = (
            code.let("bound", Load(bounds, add(multiply(slice, 2), n))) for n in range(3)
        )
        with code.loop("step", first, end) as step:
            code.store(stored_bases, step, Load(bases, step))
        skipped = code.let("skipped", multiply(Load(skips, slice), height))
        with entries_of_slice(code, pos, rows, slice, height) as (lane, p):
            own = code.let("own", Load(places, p))
            place = code.let("place", add(multiply(own, height), lane))
            code.store(stored_values, place, Load(values, p))
            code.store(bits, own, a.binary("|", Load(bits, own), a.binary("<<", 1, lane)))
            with code.when(a.at_most(first_listed, own)):
                code.store(offsets, subtract(place, skipped), subtract(Load(crd, p), Load(bases, own)))
