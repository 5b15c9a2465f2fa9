"""The knob `reciprocal`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.language.conversions import typed_nodes
from autotune.language.expression import Expression, rewritten
from autotune.nests import walking
from autotune.nests.tree import Tree, Update
from autotune.nests.values import divided_by
from autotune.storage.value_forms import RECIPROCAL


@dataclass(frozen=True)
class Reciprocal(Knob):
    """Stores the reciprocals of a diagonal that `triangles` has set apart, and multiplies by them."""

    name = "reciprocal"
    example = True
    depends_on_values = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        changed = walking.with_nests(tree, lambda nest: walking.map_updates(nest, _multiplying))
        self.require(
            changed.nests != tree.nests, "it takes triangles, and a divisor such as A[i,i] in its own type"
        )
        return changed

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if any(element.is_diagonal for element in walking.reads(*tree.nests)):
            yield (cls(),)


def _multiplying(update: Update) -> Update:
    type = update.type

    def inverted(node: Expression) -> Expression:
        element = divided_by(node)
        if not (element and element.is_diagonal and element.storage.type == type):
            return node
        assert element.storage.format
        storage = replace(element.storage, format=replace(element.storage.format, values=RECIPROCAL))
        return rewritten(
            node.children[1], lambda own: replace(own, storage=storage) if own == element else own
        )  # type: ignore[type-var]

    if type.is_narrow or any(own != type for _, own in typed_nodes(update.value, type)):
        return update
    return replace(update, value=rewritten(update.value, inverted))
