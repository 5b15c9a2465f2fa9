"""The reordered level: every row once, in an order that keeps rows with common columns close together."""

from __future__ import annotations

import numpy as np

from autotune.levels.grouped import Grouped
from autotune.levels.packer import NumPyPacker, Packer
from autotune.levels.sorting import sort_by_key
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Const, Expr, Load, Var
from autotune.native.routine import Routine


class Reordered(Grouped):
    """A square matrix goes in reverse breadth-first order, and any other by each row's middle column."""

    window = None

    def pack_rows(self, packer: Packer) -> None:
        rows, pos, crd = packer.rows, packer.pos, packer.crd
        order = packer.output("crd0", rows)
        if isinstance(packer, NumPyPacker) and rows == packer.columns and packer.entries:
            # SciPy's search is the better one, but C has no SciPy.
            from scipy.sparse import csgraph, csr_array

            pattern = np.ones(len(crd), bool), crd.astype(np.int64), pos.astype(np.int64)
            order[:] = csgraph.reverse_cuthill_mckee(csr_array(pattern, shape=(rows, rows)))
        else:
            packer.run(
                order_by_columns, pos, crd, order, packer.scratch(rows, np.uint32), rows, packer.columns
            )


@Routine
def order_by_columns(
    code: Builder, pos: Buffer, crd: Buffer, order: Buffer, spare: Buffer, rows: Var, columns: Var
) -> None:
    entries = code.let("entries", Load(pos, rows))

    def middle_column(row: Expr) -> Expr:
        middle = a.divide(a.add(Load(pos, row), Load(pos, a.add(row, 1))), 2)
        return Load(crd, a.minimum(middle, a.subtract(entries, 1)))

    with code.loop("row", 0, rows) as row:
        code.store(order, row, row)
    with code.when(a.less(0, entries)):
        with code.when(a.equal(rows, columns)):
            _search_breadth_first(code, pos, crd, order, spare, rows)
        with code.otherwise():
            sort_by_key(code, order, spare, (Const(0), rows), middle_column, a.subtract(columns, 1))


def _search_breadth_first(
    code: Builder, pos: Buffer, crd: Buffer, order: Buffer, seen: Buffer, rows: Var
) -> None:
    """`order` is the queue, and fills from its end."""
    head, tail = code.declare("head", rows), code.declare("tail", rows)

    def reach(row: Expr) -> None:
        with code.when(a.equal(Load(seen, row), 0)):
            code.store(seen, row, 1)
            code.assign(tail, a.subtract(tail, 1))
            code.store(order, tail, row)

    with code.loop("seed", 0, rows) as seed:
        reach(seed)
        with code.repeat_while(a.less(tail, head)):
            code.assign(head, a.subtract(head, 1))
            row = code.let("row", Load(order, head))
            with code.loop("p", Load(pos, row), Load(pos, a.add(row, 1))) as p:
                reach(code.let("column", Load(crd, p)))
