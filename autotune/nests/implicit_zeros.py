"""Makes a reduction that sees absent entries, such as `sum[k](exp(A[i,k]))`, cost only the stored ones.

All the points where nothing is stored give the same value, the *fill*. So the stored points are reduced one
by one and counted, and the fill is combined in once for all the others.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from autotune.frozen import replace
from autotune.language.absence import absence_causes
from autotune.language.background import joined
from autotune.language.conversions import computed_in
from autotune.language.expression import Call, Expression, add, multiply, negate
from autotune.nests import walking
from autotune.nests.sparsity import temporary_for
from autotune.nests.tree import Nest, Update
from autotune.nests.values import (
    COUNT,
    Element,
    Size,
    elements_in,
    needed_elements,
    pruned,
    stored,
    when,
    without_guards,
)


def skipping_implicit_zeros(nest: Nest, fresh: Callable[[str], str]) -> list[Nest]:
    """The nests that stand in for a perfect nest. `fresh` gives an unused tensor name."""
    around, update = walking.perfect(nest)
    loops = [outer.loop for outer in around]
    reduced = {loop.name for loop in loops}.difference(update.target.loops)
    sparse = [
        e for e in elements_in(update.value) if e.sparse and e.free_loops & reduced and not e.is_index_array
    ]
    support, fill = _support(update.value, sparse), pruned(update.value, dict.fromkeys(sparse))
    if support is None or fill is None:
        return [nest]
    skipped = [loop for loop in loops if loop.name in reduced - fill.free_loops]
    if support.free_loops.isdisjoint(loop.name for loop in skipped):
        return [nest]

    rows = [loop for loop in loops if loop.name in support.free_loops and loop not in skipped]
    shape = {loop.index: loop.extent for loop in rows}
    listing = [] if any(loop.whole for loop in rows) else needed_elements(support)
    count = temporary_for(fresh("count"), shape, COUNT, listing)
    others = temporary_for(fresh("absent"), shape, COUNT, [])
    points = multiply(Size(whole.extent) for whole in dict.fromkeys(loop.whole or loop for loop in skipped))
    counted = [loop for loop in loops if loop in rows or loop in skipped]
    return [
        walking.nested(counted, Update(count, "sum", when(support), COUNT)),
        walking.nested(rows, Update(others, "sum", add([points, negate(count)]), COUNT)),
        walking.nested(loops, replace(update, value=multiply([update.value, when(support)]))),
        walking.nested(
            [loop for loop in loops if loop not in skipped],
            replace(update, value=multiply([_repeated(update, fill, others), when(others)])),
        ),
    ]


def _support(node: Expression, sparse: Collection[Element]) -> Expression | None:
    """The condition outside which the node has its fill. None if it reads none of the `sparse` elements."""
    if isinstance(node, Element):
        return stored(node) if node in sparse else None
    nothing: dict[Expression, Expression | None] = dict.fromkeys(sparse)
    causes = [group for group in absence_causes(node) if not any(pruned(child, nothing) for child in group)]
    groups = causes or [node.children]
    return joined("and", (joined("or", (_support(child, sparse) for child in group)) for group in groups))


def _repeated(update: Update, fill: Expression, times: Element) -> Expression:
    """What combining `fill` in that many times comes to."""
    if update.target.storage.type.kind == "bool" or update.reducer in ("min", "max"):
        return fill
    if update.reducer == "sum":
        return multiply([fill, times])
    base, guards = without_guards(fill)
    if not update.type.is_narrow:
        return multiply([Call("**", (base, times)), *guards])
    # The exponent may not fit the type. The power wraps to the same result from a wider one.
    return multiply([computed_in(COUNT, Call("**", (computed_in(update.type, base), times))), *guards])
