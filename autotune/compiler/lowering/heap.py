"""Keeps the largest values so far, in a heap whose root is the least of them."""

from __future__ import annotations

from collections.abc import Callable

from autotune.frozen import replace
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import FALSE, TRUE, Buffer, Const, Expr, Lanes, Load, Shuffle, Store, element, type_of

_MOST_SORTED = 32


def keep_largest(builder: Builder, heap: Buffer, place: Callable[[Expr], Expr], size: int, new: Expr) -> None:
    """`place` gives the position in the buffer of each of the heap's nodes."""

    def at(node: Expr) -> Load:
        return Load(heap, place(node))

    with (
        builder.when(_outranks(new, at(Const(0)))),
        builder.routine(f"keep the {size} largest in {heap.name}"),
    ):
        if size <= _MOST_SORTED and place(Const(1)) == a.add(place(Const(0)), 1):
            _insert_sorted(builder, replace(at(Const(0)), lanes=size), new)
            return
        hole, sinking = builder.declare("hole", 0), builder.declare("sinking", TRUE)
        with builder.repeat_while(a.all_of(sinking, a.less(hole, size // 2))):
            left = builder.let("left", a.add(a.multiply(hole, 2), 1))
            right = builder.let("right", a.minimum(a.add(left, 1), size - 1))
            child = builder.let("child", a.select(_outranks(at(left), at(right)), right, left))
            with builder.when(_outranks(new, at(child))):
                builder.store(heap, place(hole), at(child))
                builder.assign(hole, child)
            with builder.otherwise():
                builder.assign(sinking, FALSE)
        builder.store(heap, place(hole), new)


def _insert_sorted(builder: Builder, values: Load, new: Expr) -> None:
    """A rising list is a heap too. In vectors, a short one takes a value with no branch to mispredict."""
    own, spread = builder.let("kept", values), Lanes((new,) * values.lanes)
    above = builder.let("above", Shuffle(own, spread, tuple(range(1, values.lanes + 1))))
    moved = a.select(_outranks(new, above), above, a.select(_outranks(new, own), new, own))
    builder.emit(Store(values.buffer, values.index, moved, lanes=values.lanes))


def _outranks(first: Expr, second: Expr) -> Expr:
    """A NaN outranks any number."""
    if element(type_of(first)).exact:
        return a.less(second, first)
    return a.all_of(a.negation(a.at_most(first, second)), a.binary("==", second, second))
