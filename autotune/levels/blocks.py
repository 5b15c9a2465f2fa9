"""CSR to block CSR, in native code. It also gives the words of a bitmap level, for a format that has one."""

from __future__ import annotations

import numpy as np

from autotune.levels.packer import Count, Packer
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Expr, Load, Var
from autotune.native.routine import Routine

_NO_BLOCK = 2**62


def pack_rows(packer: Packer, height: int, width: int) -> None:
    pos = packer.output("pos1", (packer.rows + (height - 1)) // height + 1)
    cursors, marks = packer.scratch(height, np.uint64), "bits3" in packer.types

    def merge(room: Count) -> Count:
        crd, values = packer.output("crd1", room), packer.output("values", room * height * width)
        bits = packer.output("bits3", room * height) if marks else packer.scratch(0, np.uint8)
        arrays = (packer.pos, packer.crd, packer.values, pos, crd, values, bits, cursors)
        return packer.run(merge_rows, *arrays, packer.rows, room, height=height, width=width, marks=marks)

    merge(room=merge(room=0))


@Routine
def merge_rows(
    code: Builder,
    pos: Buffer,
    crd: Buffer,
    values: Buffer,
    block_pos: Buffer,
    block_crd: Buffer,
    block_values: Buffer,
    block_bits: Buffer,
    cursors: Buffer,
    rows: Var,
    room: Var,
    *,
    height: int,
    width: int,
    marks: bool,
) -> Expr:
    """Counts the blocks, and fills as many as there is room for."""
    blocks = code.declare("blocks", 0)
    with code.loop("band", 0, a.rounded_up(rows, height)) as band:
        top = code.let("top", a.multiply(band, height))
        lanes = code.let("lanes", a.minimum(height, a.subtract(rows, top)))
        following = code.declare("following", _NO_BLOCK)

        def stop_at(lane: Expr, at: Expr) -> None:
            code.store(cursors, lane, at)
            with code.when(a.less(at, Load(pos, a.add(top, lane, 1)))):
                code.assign(following, Load(crd, at), "min")

        with code.loop("lane", 0, lanes) as lane:
            stop_at(lane, Load(pos, a.add(top, lane)))
        with code.repeat_while(a.less(following, _NO_BLOCK)):
            column = code.let("column", a.divide(following, width))
            left, fits = code.let("left", a.multiply(column, width)), code.let("fits", a.less(blocks, room))
            code.assign(following, _NO_BLOCK)
            with code.loop("lane", 0, lanes) as lane:
                at, end = (
                    code.declare("at", Load(cursors, lane)),
                    code.let("end", Load(pos, a.add(top, lane, 1))),
                )
                row = a.add(a.multiply(blocks, height), lane)
                with code.repeat_while(a.all_of(a.less(at, end), a.less(Load(crd, at), a.add(left, width)))):
                    with code.when(fits):
                        within = code.let("within", a.subtract(Load(crd, at), left))
                        code.store(block_values, a.add(a.multiply(row, width), within), Load(values, at))
                        if marks:
                            code.store(
                                block_bits, row, a.add(Load(block_bits, row), a.binary("<<", 1, within))
                            )
                    code.assign(at, a.add(at, 1))
                stop_at(lane, at)
            with code.when(fits):
                code.store(block_crd, blocks, column)
            code.assign(blocks, a.add(blocks, 1))
        code.store(block_pos, a.add(band, 1), blocks)
    return blocks
