"""Makes a reduction that sees absent entries, such as `max[k](A[i,k])`, cost only the stored ones.

All the points where nothing is stored give the same value. So the stored points are reduced one by one, the
others are counted, and their value is combined in once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from autotune.language.conversions import computed_in
from autotune.language.expression import Call, Expression, Guard, Number, multiply
from autotune.language.types import TYPES
from autotune.nests import walking
from autotune.nests.tree import Nest, Update
from autotune.nests.values import Element, Size, Storage, elements_in, factors, pruned, stored, when

_COUNT = TYPES["i64"]


def skipping_implicit_zeros(nest: Nest, fresh: Callable[[str], str]) -> list[Nest]:
    """The nests that stand in for a perfect nest. `fresh` gives an unused tensor name."""
    around, update = walking.perfect(nest)
    loops = [outer.loop for outer in around]
    reduced = {loop.name for loop in loops}.difference(update.target.loops)
    sparse = [e for e in dict.fromkeys(elements_in(update.value)) if e.sparse and e.free_loops & reduced]
    if not sparse:
        return [nest]
    fill = pruned(update.value, dict.fromkeys(sparse))
    if fill is None:
        return [nest]
    skipped = [loop for loop in loops if loop.name in reduced - fill.free_loops]
    if walking.listed_loops(update).isdisjoint(loop.name for loop in skipped):
        return [nest]

    conditions: list[Expression] = [stored(element) for element in sparse]
    on_entries = when(reduce(lambda left, right: Call("or", (left, right)), conditions))
    rows = [loop for loop in loops if loop.name in on_entries.free_loops and loop not in skipped]
    counts = Storage(fresh("absent"), tuple(loop.extent for loop in rows), _COUNT, "temporary")
    absent = Element.of(counts, tuple(loop.index for loop in rows))
    points = multiply(Size(whole.extent) for whole in dict.fromkeys(loop.whole or loop for loop in skipped))
    counted = [loop for loop in loops if loop in rows or loop in skipped]
    return [
        walking.nested(rows, Update(absent, "sum", points, _COUNT)),
        walking.nested(counted, Update(absent, "sum", multiply([Number(-1), on_entries]), _COUNT)),
        walking.nested(loops, replace(update, value=multiply([update.value, on_entries]))),
        walking.nested(
            [loop for loop in loops if loop not in skipped],
            replace(update, value=multiply([_repeated(update, fill, absent), when(absent)])),
        ),
    ]


def _repeated(update: Update, fill: Expression, times: Element) -> Expression:
    """What combining `fill` in that many times comes to."""
    if update.target.storage.type.kind == "bool" or update.reducer in ("min", "max"):
        return fill
    if update.reducer == "sum":
        return multiply([fill, times])
    guards = [factor for factor in factors(fill) if isinstance(factor, Guard)]
    base = multiply([factor for factor in factors(fill) if not isinstance(factor, Guard)])
    if not update.type.is_narrow:
        return multiply([Call("**", (base, times)), *guards])
    # The exponent may not fit the type. The power wraps to the same result from a wider one.
    return multiply([computed_in(_COUNT, Call("**", (computed_in(update.type, base), times))), *guards])
