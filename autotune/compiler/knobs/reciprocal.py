"""The knob `reciprocal`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.language.conversions import typed_nodes
from autotune.language.expression import Expression, Product, Sum, rewritten
from autotune.nests import walking
from autotune.nests.tree import Tree, Update
from autotune.nests.values import divided_by
from autotune.storage.value_forms import RECIPROCAL


@frozen
class Reciprocal(Knob):
    """Stores the reciprocals of a diagonal that `triangles` has set apart, and multiplies by them."""

    name = "reciprocal"
    example = True
    depends_on_values = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        changed = walking.with_nests(tree, lambda nest: walking.map_updates(nest, _multiplying))
        self.require(
            changed.nests != tree.nests,
            "it takes triangles, and a recurrence that divides by a diagonal of its own type",
        )
        return changed

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if any(
            e.is_diagonal for update in walking.updates(*tree.nests) if update.assigns for e in update.reads
        ):
            yield (cls(),)


def _multiplying(update: Update) -> Update:
    """Only in a recurrence, and outside any function or test, where 49 / 49 must stay 1."""

    def inverted(node: Expression) -> Expression:
        if isinstance(node, Sum | Product):
            return node.with_children(list(map(inverted, node.children)))
        element = divided_by(node)
        if not (element and element.is_diagonal and element.storage.type == update.type):
            return node
        assert element.storage.format
        storage = replace(element.storage, format=replace(element.storage.format, values=RECIPROCAL))
        reciprocal = replace(element, storage=storage)
        return rewritten(node.children[1], lambda own: reciprocal if own == element else own)

    has_one_type = all(own == update.type for _, own in typed_nodes(update.value, update.type))
    suits = update.assigns and has_one_type and not update.type.is_narrow
    return replace(update, value=inverted(update.value)) if suits else update
