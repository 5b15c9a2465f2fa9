"""The level `columns`, which lists each column of a slice of rows once, however many of the rows have it.

A *set* is some of a slice's rows, with a bit for each. The slice takes a step for each of its columns, and
those go by the set of rows that have them. Each set gets a loop of its own, so nothing is padded or tested.

- `pos1[sets * s + m - 1]`: the first step of set `m` in slice `s`. `crd1` has each step's column.
- `first1[s]`: the slice's first value. A step has one for each row of its set.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from autotune.levels.base import Position, ranges
from autotune.levels.compressed import Compressed
from autotune.levels.consecutive import entries_of_slice
from autotune.levels.listed import Stretch
from autotune.levels.packer import Packer
from autotune.levels.sorting import next_in
from autotune.loops import arithmetic as a
from autotune.loops.arithmetic import add, multiply, subtract
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Clear, Const, Expr, Load, Var
from autotune.native.arrays import Array, DType
from autotune.native.routine import Routine

# For each set of up to four rows, in four bits: how many rows it has.
_SIZES = sum(members.bit_count() << 4 * members for members in range(16))


def _size(members: a.Operand) -> Expr:
    return a.binary("&", a.binary(">>", _SIZES, multiply(members, 4)), 15)


def _rank(members: a.Operand, lane: Expr) -> Expr:
    """How many of the set's rows come before this one."""
    return _size(a.binary("&", members, subtract(a.binary("<<", 1, lane), 1)))


class Columns(Compressed):
    compact = seekable = False
    slope = 0

    @property
    def _sets(self) -> int:
        return (1 << self.group) - 1

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {"pos1": position, "first1": position, "crd1": coordinate}

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        """There are fewer values than positions, unless all the rows of a slice have all its columns."""
        slices = parents // self.group
        return {"pos1": self._sets * slices + 1, "first1": slices + 1, "crd1": positions // self.group}

    def pack_rows(self, packer: Packer) -> None:
        height, rows, pos, crd = self.group, packer.rows, packer.pos, packer.crd
        slices = (rows + (height - 1)) // height
        bounds, firsts = packer.output("pos1", slices * self._sets + 1), packer.output("first1", slices + 1)
        sets = packer.scratch(packer.columns, np.uint8)
        steps = packer.run(count_columns, pos, crd, sets, bounds, rows, height=height)
        stored = packer.output("crd1", steps), packer.output("values", packer.entries)
        packer.run(
            sort_into_sets, pos, crd, packer.values, sets, bounds, firsts, *stored, rows, height=height
        )

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        bounds = arrays["pos1"].astype(np.int64)
        members = np.repeat(np.arange(len(bounds) - 1) % self._sets + 1, np.diff(bounds))
        steps, lanes = np.nonzero(members[:, None] >> np.arange(self.group) & 1)
        rows = (np.searchsorted(bounds[:: self._sets], steps, "right") - 1) * self.group + lanes
        columns = arrays["crd1"][steps].astype(np.int64)
        by_row = np.lexsort((columns, rows))
        lengths = np.bincount(rows, minlength=parents.max(initial=0) + 1)
        positions = by_row[ranges((np.cumsum(lengths) - lengths)[parents], lengths[parents])]
        return lengths[parents], positions, columns[positions]

    @property
    def positions(self) -> Expr:
        return Load(self.pos_buffer, multiply(self.parents, self._sets))

    @property
    def value_count(self) -> Expr:
        return Load(self.tensor.buffers["first1"], self.parents)

    def children(self, parent: Position) -> tuple[Expr, Expr]:
        return self._bound(parent, 0), self._bound(parent, self._sets)

    def stretches(self, builder: Builder, parent: Position, begin: Expr, end: Expr) -> Iterator[Stretch]:
        """Only jammed rows gain from a loop for each set."""
        name = self.tensor.name
        first = builder.declare(f"{name}.first", Load(self.tensor.buffers["first1"], parent.at))

        def of_set(members: Expr) -> Stretch:
            begin, end = (builder.let(f"{name}.bound", self._bound(parent, add(members, n))) for n in (-1, 0))
            origin = builder.let(f"{name}.origin", subtract(first, multiply(begin, _size(members))))
            builder.assign(first, add(origin, multiply(end, _size(members))))
            return Stretch(
                begin,
                end,
                partial(self.coordinate, parent=parent),
                child=partial(_value_position, origin, members, parent.lane),
                serves_row=a.binary("bit", members, parent.lane),
            )

        if parent.is_jammed:
            yield from (of_set(Const(members)) for members in range(1, self._sets + 1))
        else:
            with builder.loop("set", 1, self._sets + 1) as members:
                yield of_set(members)

    def _bound(self, parent: Position, sets_before: a.Operand) -> Expr:
        return Load(self.pos_buffer, add(multiply(parent.at, self._sets), sets_before))


def _value_position(origin: Expr, members: Expr, lane: Expr, step: Expr) -> Position:
    return Position(add(origin, multiply(step, _size(members)), _rank(members, lane)))


def _mark_sets(
    code: Builder, pos: Buffer, crd: Buffer, sets: Buffer, rows: Var, slice: Var, height: int
) -> None:
    """Gives each column of the slice its set."""
    with entries_of_slice(code, pos, rows, slice, height) as (_, p):
        code.store(sets, Load(crd, p), 0)
    with entries_of_slice(code, pos, rows, slice, height) as (lane, p):
        column = code.let("column", Load(crd, p))
        code.store(sets, column, a.binary("|", Load(sets, column), a.binary("<<", 1, lane)))


@Routine
def count_columns(
    code: Builder, pos: Buffer, crd: Buffer, sets: Buffer, bounds: Buffer, rows: Var, *, height: int
) -> Expr:
    """Fills in the bounds, and returns the number of steps."""
    count, steps = 2**height - 1, code.declare("steps", 0)
    with code.loop("slice", 0, a.rounded_up(rows, height)) as slice:
        _mark_sets(code, pos, crd, sets, rows, slice, height)
        with entries_of_slice(code, pos, rows, slice, height) as (lane, p):
            members = code.let("members", Load(sets, Load(crd, p)))
            at, is_first = add(multiply(slice, count), members), a.equal(_rank(members, lane), 0)
            code.store(bounds, at, add(Load(bounds, at), a.as_int(is_first)))
        with code.loop("at", add(multiply(slice, count), 1), add(multiply(slice, count), count + 1)) as at:
            code.assign(steps, add(steps, Load(bounds, at)))
            code.store(bounds, at, steps)
    return steps


@Routine
def sort_into_sets(
    code: Builder,
    pos: Buffer,
    crd: Buffer,
    values: Buffer,
    sets: Buffer,
    bounds: Buffer,
    firsts: Buffer,
    stored_crd: Buffer,
    stored_values: Buffer,
    rows: Var,
    *,
    height: int,
) -> None:
    """A row's entries in one set come in the order of that set's steps, so counting them finds each step."""
    count, total = 2**height - 1, code.declare("total", 0)
    starts = code.buffer("starts", "uint64", "local", count + 1)
    seen = code.buffer("seen", "uint64", "local", height * (count + 1))
    with code.loop("slice", 0, a.rounded_up(rows, height)) as slice:
        _mark_sets(code, pos, crd, sets, rows, slice, height)

        def begin(members: Expr) -> Expr:
            return Load(bounds, add(multiply(slice, count), subtract(members, 1)))

        with code.loop("members", 1, count + 1) as own:
            code.store(starts, own, total)
            code.assign(total, add(total, multiply(subtract(begin(add(own, 1)), begin(own)), _size(own))))
        code.store(firsts, add(slice, 1), total)
        code.emit(Clear(seen, Const(0), Const(height * (count + 1))))
        with entries_of_slice(code, pos, rows, slice, height) as (lane, p):
            members = code.let("members", Load(sets, Load(crd, p)))
            earlier = next_in(code, seen, add(multiply(members, height), lane))
            code.store(stored_crd, add(begin(members), earlier), Load(crd, p))
            place = add(Load(starts, members), multiply(earlier, _size(members)), _rank(members, lane))
            code.store(stored_values, place, Load(values, p))
