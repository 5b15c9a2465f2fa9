"""The knob `store`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, Situation
from autotune.nests import walking
from autotune.nests.temporaries import fuse_temporaries
from autotune.nests.tree import Tree
from autotune.nests.values import Element, Kept

_KEPT: dict[str, Kept] = {"fused": "fused", "row": "row", "whole": "whole", "dense": "whole"}
_LARGEST_DENSE = 2**22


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
    often_gains = True

    @property
    def subject(self) -> object:
        return self.tensor

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        names = dict.fromkeys(t.tensor for t in walking.writes(*tree.nests) if t.storage.role == "temporary")
        self.require(
            self.tensor in names, f"there is no temporary {self.tensor}, only {', '.join(names) or 'none'}"
        )
        self.require(self.amount in _KEPT, f"it takes {', '.join(_KEPT)}, as in store={self.tensor}:row")
        if self.amount == "dense":
            tree = walking.with_nests(tree, lambda nest: walking.map_elements(nest, self._dense))
        return walking.with_kept(tree, {self.tensor: _KEPT[self.amount]})

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        made = {t.tensor: t for t in walking.writes(*tree.nests) if t.storage.role == "temporary"}
        kept = walking.kept(*tree.nests)
        paying = [name for name in kept if _fusing_pays(made[name], tree)]
        if not paying:
            yield ()
        fused = fuse_temporaries(walking.with_kept(tree, dict.fromkeys(kept, "fused"))).nests if made else ()
        fusable = {storage.name for storage in walking.declared(*fused)}
        whole = [name for name in kept if name in fusable]
        yield tuple(cls(name, "fused") for name in paying if name in fusable)
        yield tuple(cls(name, "fused") for name in whole)
        for name, target in made.items():
            if name in fusable and name not in whole:
                yield from ((cls(name, amount),) for amount in ("whole", "row"))
            if target.storage.format and math.prod(e.sample for e in target.storage.shape) <= _LARGEST_DENSE:
                yield (cls(name, "dense"),)

    def _dense(self, element: Element) -> Element:
        own = element.tensor == self.tensor
        return element.stored_in(replace(element.storage, format=None)) if own else element


def _fusing_pays(target: Element, tree: Tree) -> bool:
    """It saves storing a value for each entry of an operand, or a second walk over the same rows."""
    users = [nest for nest in tree.nests if any(e.tensor == target.tensor for e in walking.elements(nest))]
    walked = [{e.storage for e in walking.reads(nest) if e.sparse and e.seekable} for nest in users]
    masked = any(e.subscripts == target.subscripts for e in walking.reads(users[0]) if e.sparse)
    return bool(masked if target.storage.format else set.intersection(*walked))
