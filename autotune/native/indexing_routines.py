"""The native halves of the functions in `indexing`."""

from __future__ import annotations

from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Expr, Load, Var
from autotune.native.routine import Routine, vectorised

# Few enough that their coordinates are still in the first-level cache for the second pass.
_PARENTS_AT_A_TIME = 256


@vectorised
def is_canonical(code: Builder, pos: Buffer, crd: Buffer, parents: Var, extent: Var, room: Var) -> Expr:
    """1 if all coordinates are in range and rise under each parent.

    The arrays are signed and unchecked: `pos` has `parents + 1` elements, and `crd` at least `room`.
    """
    sound, entries = _positions_are_sound(code, pos, parents, room)
    with code.when(a.all_of(sound, a.less(0, entries))):
        code.assign(sound, _rises_within(code, pos, crd, parents, entries, extent))
    return a.as_int(sound)


@vectorised
def is_in_range(code: Builder, pos: Buffer, crd: Buffer, parents: Var, extent: Var, room: Var) -> Expr:
    """As `is_canonical`, but the coordinates need not rise."""
    sound, entries = _positions_are_sound(code, pos, parents, room)
    with code.when(a.all_of(sound, a.less(0, entries))):
        least, most = (code.declare(name, Load(crd, a.expr(0))) for name in ("least", "most"))
        with code.loop("p", 0, entries) as p:
            code.assign(least, Load(crd, p), "min")
            code.assign(most, Load(crd, p), "max")
        code.assign(sound, a.all_of(a.at_most(0, least), a.less(a.cast(most, "index"), extent)))
    return a.as_int(sound)


@Routine
def rows_are_canonical(
    code: Builder, pos: Buffer, crd: Buffer, rows: Buffer, count: Var, extent: Var, room: Var
) -> Expr:
    """As `is_canonical`, for only so many `rows`, which are trusted to be the matrix's."""
    sound = code.declare("sound", 1)
    with code.loop("place", 0, count) as place:
        row = code.let("row", Load(rows, place))
        begin, end = code.let("begin", _index(pos, row)), code.let("end", _index(pos, a.add(row, 1)))
        with code.when(a.all_of(a.at_most(0, begin), a.at_most(begin, end), a.at_most(end, room))):
            last = code.declare("last", -1)
            with code.loop("p", begin, end) as p:
                code.assign(sound, a.as_int(a.less(last, _index(crd, p))), "min")
                code.assign(last, _index(crd, p))
            code.assign(sound, a.as_int(a.less(last, extent)), "min")
        with code.otherwise():
            code.assign(sound, 0)
    return sound


@vectorised
def gather(code: Builder, out: Buffer, values: Buffer, sources: Buffer, count: Var) -> None:
    with code.loop("p", 0, count) as p:
        source = code.let("source", Load(sources, p))
        value = Load(values, a.subtract(a.maximum(source, 1), 1))
        code.store(out, p, a.select(a.less(0, source), value, 0))


@Routine
def group_by_value(
    code: Builder, values: Buffer, starts: Buffer, places: Buffer, count: Var, extent: Var
) -> None:
    """`starts` has `extent + 2` zeros. A group's cursor lies one further on, and ends as the next start."""
    with code.loop("p", 0, count) as p:
        at = code.let("at", a.add(Load(values, p), 2))
        code.store(starts, at, a.add(Load(starts, at), 1))
    total = code.declare("total", 0)
    with code.loop("value", 2, a.add(extent, 2)) as value:
        code.assign(total, a.add(total, Load(starts, value)))
        code.store(starts, value, total)
    with code.loop("p", 0, count) as p:
        at = code.let("at", a.add(Load(values, p), 1))
        slot = code.let("slot", Load(starts, at))
        code.store(places, slot, p)
        code.store(starts, at, a.add(slot, 1))


def _positions_are_sound(code: Builder, pos: Buffer, parents: Var, room: Var) -> tuple[Var, Expr]:
    """Whether they start at 0, never fall and end within `room`; and where they end."""
    falls = code.declare("falls", a.cast(Load(pos, a.expr(0)), "bool"))
    with code.loop("parent", 0, parents) as parent:
        code.assign(falls, a.less(Load(pos, a.add(parent, 1)), Load(pos, parent)), "any")
    entries = code.let("entries", _index(pos, parents))
    return code.declare("sound", a.all_of(a.negation(falls), a.at_most(entries, room))), entries


def _rises_within(code: Builder, pos: Buffer, crd: Buffer, parents: Var, entries: Expr, extent: Var) -> Expr:
    """A pass that ignores the parents can use vectors. Each drop that it counts must start a parent."""
    least, most = (code.declare(name, Load(crd, a.expr(0))) for name in ("least", "most"))
    drops, excused = (code.declare(name, a.number(0, crd.type)) for name in ("drops", "excused"))
    # From `low` up to `high`, each parent's start has an entry on either side, so no branch is needed.
    low, high = code.declare("low", 0), code.declare("high", parents)
    with code.repeat_while(a.equal(_index(pos, low), 0)):
        code.assign(low, a.add(low, 1))
    with code.repeat_while(a.equal(_index(pos, a.subtract(high, 1)), entries)):
        code.assign(high, a.subtract(high, 1))
    with code.loop("block", a.subtract(low, 1), high, step=_PARENTS_AT_A_TIME) as block:
        stop = code.let("stop", a.minimum(a.add(block, _PARENTS_AT_A_TIME), high))
        with code.loop("p", a.maximum(_index(pos, block), 1), _index(pos, stop)) as p:
            code.assign(least, Load(crd, p), "min")
            code.assign(most, Load(crd, p), "max")
            code.assign(drops, a.cast(_drops_at(crd, p), crd.type), "sum")
        with code.loop("parent", a.maximum(block, low), stop) as parent:
            filled = code.let("filled", a.less(Load(pos, parent), Load(pos, a.add(parent, 1))))
            dropping = code.let("dropping", _drops_at(crd, _index(pos, parent)))
            code.assign(excused, a.cast(a.all_of(dropping, filled), crd.type), "sum")
    return a.all_of(a.at_most(0, least), a.less(a.cast(most, "index"), extent), a.equal(drops, excused))


def _index(array: Buffer, at: Expr) -> Expr:
    return a.cast(Load(array, at), "index")


def _drops_at(crd: Buffer, at: Expr) -> Expr:
    return a.at_most(Load(crd, at), Load(crd, a.subtract(at, 1)))
