"""The parts of a matrix: its triangles and its diagonal, each named by how a column compares with its row."""

from __future__ import annotations

from autotune.language.formats import PARTS
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Expr, Load, Var
from autotune.native.routine import Routine


def part_of_row(pos: Buffer, diagonal: Buffer, row: Expr, part: str) -> tuple[Expr, Expr]:
    """Its first position, and the one after its last."""
    marks = [
        Load(pos, row),
        *(Load(diagonal, a.add(a.multiply(row, 2), side)) for side in range(2)),
        Load(pos, a.add(row, 1)),
    ]
    return marks[PARTS[part][0]], marks[PARTS[part][1]]


@Routine
def mark_diagonal(code: Builder, pos: Buffer, crd: Buffer, diagonal: Buffer, rows: Var) -> None:
    with code.loop("row", 0, rows) as row:
        for side, mark in enumerate(_marks(code, pos, crd, row)[1:3]):
            code.store(diagonal, a.add(a.multiply(row, 2), side), mark)


@Routine
def bound_part(
    code: Builder, pos: Buffer, crd: Buffer, begins: Buffer, ends: Buffer, rows: Var, *, part: str
) -> Expr:
    """Gives the number of its entries."""
    total = code.declare("total", 0)
    with code.loop("row", 0, rows) as row:
        begin, end = map(_marks(code, pos, crd, row).__getitem__, PARTS[part])
        code.store(begins, row, begin)
        code.store(ends, row, end)
        code.assign(total, a.add(total, a.subtract(end, begin)))
    return total


@Routine
def copy_rows(
    code: Builder,
    begins: Buffer,
    ends: Buffer,
    crd: Buffer,
    values: Buffer,
    kept_pos: Buffer,
    kept_crd: Buffer,
    kept_values: Buffer,
    rows: Var,
) -> None:
    free = code.declare("free", 0)
    with code.loop("row", 0, rows) as row:
        with code.loop("at", Load(begins, row), Load(ends, row)) as at:
            code.store(kept_crd, free, Load(crd, at))
            code.store(kept_values, free, Load(values, at))
            code.assign(free, a.add(free, 1))
        code.store(kept_pos, a.add(row, 1), free)


def _marks(code: Builder, pos: Buffer, crd: Buffer, row: Expr) -> list[Expr]:
    """The four of `PARTS`."""
    at, end = code.declare("at", Load(pos, row)), code.let("end", Load(pos, a.add(row, 1)))
    # The rows of a lower triangle need no scan.
    with code.when(a.all_of(a.less(at, end), a.at_most(Load(crd, last := a.add(end, -1)), row))):
        code.assign(at, last)
    with code.repeat_while(a.all_of(a.less(at, end), a.less(Load(crd, at), row))):
        code.assign(at, a.add(at, 1))
    is_there = a.all_of(a.less(at, end), a.equal(Load(crd, at), row))
    return [Load(pos, row), at, a.add(at, a.as_int(is_there)), end]
