"""Checks the index arrays of a compressed matrix in native code, at about the speed of reading them."""

from __future__ import annotations

from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Expr, Load, Var
from autotune.native.routine import Routine


@Routine
def canonical_entries(code: Builder, pos: Buffer, crd: Buffer, parents: Var, extent: Var, room: Var) -> Expr:
    """The number of entries, if all are in range and rise under each parent. Otherwise -1.

    The arrays are signed and unchecked: `pos` has `parents + 1` elements, and `crd` at least `room`.
    """
    found = code.declare("found", -1)
    falls = code.declare("falls", a.cast(Load(pos, a.expr(0)), "bool"))
    with code.loop("parent", 0, parents) as parent:
        code.assign(falls, a.less(Load(pos, a.add(parent, 1)), Load(pos, parent)), "any")
    entries = code.let("entries", _index(pos, parents))
    with code.when(a.all_of(a.negation(falls), a.at_most(entries, room), a.less(0, entries))):
        least, most = (code.declare(name, Load(crd, a.expr(0))) for name in ("least", "most"))
        # A pass that ignores the parents can use vectors. Coordinates may drop only where a parent starts.
        drops = code.declare("drops", a.number(0, crd.type))
        with code.loop("p", 1, entries) as p:
            code.assign(least, Load(crd, p), "min")
            code.assign(most, Load(crd, p), "max")
            code.assign(drops, a.cast(_drops_at(crd, p), crd.type), "sum")
        allowed = code.declare("allowed", 0)
        with code.loop("parent", 0, parents) as parent:
            first = code.let("first", _index(pos, parent))
            with code.when(a.all_of(a.less(0, first), a.less(first, _index(pos, a.add(parent, 1))))):
                code.assign(allowed, a.as_int(_drops_at(crd, first)), "sum")
        in_range = a.all_of(a.at_most(0, least), a.less(a.cast(most, "index"), extent))
        with code.when(a.all_of(in_range, a.equal(a.cast(drops, "index"), allowed))):
            code.assign(found, entries)
    return found


def _index(array: Buffer, at: Expr) -> Expr:
    return a.cast(Load(array, at), "index")


def _drops_at(crd: Buffer, at: Expr) -> Expr:
    return a.at_most(Load(crd, at), Load(crd, a.subtract(at, 1)))
