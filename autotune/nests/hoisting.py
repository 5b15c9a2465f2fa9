"""Takes factors out of the sums that do not change them."""

from __future__ import annotations

from autotune.frozen import replace
from autotune.language.expression import Expression, multiply
from autotune.nests import walking
from autotune.nests.tree import For, Nest, Sequence, Tree, Update
from autotune.nests.values import ONE, Element, Storage, always_present, as_partial_sum, factors, is_divisor


def with_factored(tree: Tree, factored: bool) -> Tree:
    def marked(update: Update) -> Update:
        return update if update.factored == factored else replace(update, factored=factored)

    return walking.with_nests(tree, lambda nest: walking.map_updates(nest, marked))


def hoist_factors(tree: Tree) -> Tree:
    """Unless an update is `factored`, only from innermost dense sums, and from sums that have a divisor."""
    names = walking.tensor_names(tree)

    def hoisted(nest: Nest) -> Nest:
        around, update = walking.chain(nest)
        loops = {outer.loop.name for outer in around}
        if isinstance(update, Update) and loops and update.reducer == "sum" and not update.resets:
            outside = [factor for factor in factors(update.value) if loops.isdisjoint(factor.free_loops)]
            inside = multiply([f for f in factors(update.value) if loops & f.free_loops] or [ONE])
            inside = as_partial_sum(inside, loops)
            wanted = update.factored or _always_pays(around, outside, inside)
            if outside and wanted and inside != ONE and loops.isdisjoint(update.target.loops):
                names.add(name := walking.unused_name("sum", names))
                total = Element.of(Storage(name, (), update.type, "temporary"), ())
                producer = walking.nested(around, replace(update, target=total, value=inside))
                consumer = replace(update, value=multiply(sorted([*outside, total], key=is_divisor)))
                return Sequence((walking.map_parts(producer, hoisted), consumer), (total.storage,))
        return walking.map_parts(nest, hoisted)

    # An outermost loop stays outermost, so that threads and panels can divide it.
    return walking.with_nests(tree, lambda nest: walking.map_parts(nest, hoisted))


def _always_pays(around: list[For], outside: list[Expression], inside: Expression) -> bool:
    return any(map(is_divisor, outside)) or (len(around) == 1 and always_present(inside, (), ()))
