"""The knob `store`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.compiler.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Step
from autotune.nests import walking
from autotune.nests.tree import Tree
from autotune.nests.values import Element

_AMOUNTS = ("fused", "row", "whole", "dense")


@dataclass(frozen=True)
class Store(Knob):
    """Says how much of a temporary is kept at a time.

    `fused` keeps as little as the order allows, and `row` at least its last dimension. `whole` keeps
    all of it, and `dense` does so in a dense array.
    """

    tensor: str
    amount: str

    name = "store"
    example = ("S", "row")
    unset = None
    step = Step.FORMATS

    @property
    def subject(self) -> object:
        return self.tensor

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        names = dict.fromkeys(t.tensor for t in walking.writes(*tree.nests) if t.storage.role == "temporary")
        self.require(
            self.tensor in names, f"there is no temporary {self.tensor}, only {', '.join(names) or 'none'}"
        )
        self.require(
            self.amount in _AMOUNTS, f"it takes {', '.join(_AMOUNTS)}, as in store={self.tensor}:row"
        )
        kept = {name: amount for name, amount in tree.kept.items() if name != self.tensor}
        if self.amount != "fused":
            kept[self.tensor] = "row" if self.amount == "row" else "whole"
        if self.amount == "dense":
            tree = walking.with_nests(tree, lambda nest: walking.map_elements(nest, self._dense))
        return replace(tree, kept=kept)

    def _dense(self, element: Element) -> Element:
        own = element.tensor == self.tensor
        return element.stored_in(replace(element.storage, format=None)) if own else element
