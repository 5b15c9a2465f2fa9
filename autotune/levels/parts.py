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
        at, end = code.declare("at", Load(pos, row)), code.let("end", Load(pos, a.add(row, 1)))
        with code.repeat_while(a.all_of(a.less(at, end), a.less(Load(crd, at), row))):
            code.assign(at, a.add(at, 1))
        is_there = a.all_of(a.less(at, end), a.equal(Load(crd, at), row))
        code.store(diagonal, a.multiply(row, 2), at)
        code.store(diagonal, a.add(a.multiply(row, 2), 1), a.add(at, a.as_int(is_there)))


@Routine
def count_part(
    code: Builder, pos: Buffer, diagonal: Buffer, kept_pos: Buffer, rows: Var, *, part: str
) -> Expr:
    total = code.declare("total", 0)
    with code.loop("row", 0, rows) as row:
        begin, end = part_of_row(pos, diagonal, row, part)
        code.assign(total, a.add(total, a.subtract(end, begin)))
        code.store(kept_pos, a.add(row, 1), total)
    return total


@Routine
def copy_part(
    code: Builder,
    pos: Buffer,
    crd: Buffer,
    values: Buffer,
    diagonal: Buffer,
    kept_crd: Buffer,
    kept_values: Buffer,
    rows: Var,
    *,
    part: str,
) -> None:
    free = code.declare("free", 0)
    with code.loop("row", 0, rows) as row, code.loop("at", *part_of_row(pos, diagonal, row, part)) as at:
        code.store(kept_crd, free, Load(crd, at))
        code.store(kept_values, free, Load(values, at))
        code.assign(free, a.add(free, 1))
