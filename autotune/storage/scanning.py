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
        allowed = _drops_at_starts(code, pos, crd, parents, entries)
        in_range = a.all_of(a.at_most(0, least), a.less(a.cast(most, "index"), extent))
        with code.when(a.all_of(in_range, a.equal(a.cast(drops, "index"), allowed))):
            code.assign(found, entries)
    return found


def _drops_at_starts(code: Builder, pos: Buffer, crd: Buffer, parents: Var, entries: Expr) -> Expr:
    # Between these two parents, each start has an entry on either side, so the loop needs no branch.
    low, high = code.declare("low", 0), code.declare("high", parents)
    with code.repeat_while(a.equal(_index(pos, low), 0)):
        code.assign(low, a.add(low, 1))
    with code.repeat_while(a.equal(_index(pos, high), entries)):
        code.assign(high, a.subtract(high, 1))
    drops = code.declare("allowed", a.number(0, pos.type))
    with code.loop("parent", low, a.add(high, 1)) as parent:
        filled = a.less(Load(pos, parent), Load(pos, a.add(parent, 1)))
        dropping = code.let("dropping", _drops_at(crd, _index(pos, parent)))
        code.assign(drops, a.cast(a.all_of(dropping, code.let("filled", filled)), pos.type), "sum")
    return a.cast(drops, "index")


def _index(array: Buffer, at: Expr) -> Expr:
    return a.cast(Load(array, at), "index")


def _drops_at(crd: Buffer, at: Expr) -> Expr:
    return a.at_most(Load(crd, at), Load(crd, a.subtract(at, 1)))
