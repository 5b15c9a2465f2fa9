"""The knob `store`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.temporaries import fuse_temporaries
from autotune.nests.tree import Tree
from autotune.nests.values import Element, Kept

_KEPT: dict[str, Kept] = {"fused": "fused", "row": "row", "whole": "whole", "dense": "whole"}


@frozen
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

    @property
    def subject(self) -> object:
        return self.tensor

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        names = _temporaries(tree)
        self.require(
            self.tensor in names, f"there is no temporary {self.tensor}, only {', '.join(names) or 'none'}"
        )
        self.require(self.amount in _KEPT, f"it takes {', '.join(_KEPT)}, as in store={self.tensor}:row")
        if self.amount == "dense":
            tree = walking.with_nests(tree, lambda nest: walking.map_elements(nest, self._dense))
        return walking.with_kept(tree, {self.tensor: _KEPT[self.amount]})

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        made = _temporaries(tree)
        whole = [name for name in walking.kept(*tree.nests) if not _may_outgrow_its_entries(made[name], tree)]
        yield tuple(cls(name, "fused") for name in whole)
        yield from ((cls(name, "fused"),) for name in whole)
        by_nest = [list(walking.declared(nest)) for nest in fuse_temporaries(tree).nests] if made else []
        fused = {storage.name for own in by_nest for storage in own}
        # Splitting such a nest would keep a whole sparse product, which may be far larger than any result.
        by_rows = {storage.name for own in by_nest if any(s.format for s in own) for storage in own}
        with_rows = {n for n in fused & made.keys() if len(made[n].loops) >= (2 if n in by_rows else 1)}
        for name, target in made.items():
            if name in with_rows:
                amounts = ["row"] if name in by_rows else ["whole", "row"]
                yield from ((cls(name, amount),) for amount in amounts)
            if target.storage.format and not _is_dynamic(target):
                dense = cls(name, "dense")
                if name not in by_rows or by_rows <= _fused_names(dense.apply(tree, context.cpu)):
                    yield (dense,)
        # A function such as exp runs in vectors only in a loop of its own, with rows on both sides of it.
        heavy = (update for update in walking.updates(*tree.nests) if update.is_heavy)
        around = dict.fromkeys(e.tensor for u in heavy for e in (*u.reads, u.target) if e.loops)
        yield tuple(cls(name, "row") for name in around if name in with_rows)

    def _dense(self, element: Element) -> Element:
        own = element.tensor == self.tensor
        return element.stored_in(replace(element.storage, format=None)) if own else element


def _temporaries(tree: Tree) -> dict[str, Element]:
    """But for those of a recurrence, whose order decides how much of them is kept."""
    targets = (update.target for update in walking.updates(*tree.nests) if not update.sweeps)
    return {target.tensor: target for target in targets if target.storage.role == "temporary"}


def _fused_names(tree: Tree) -> set[str]:
    return {storage.name for storage in walking.declared(*fuse_temporaries(tree).nests)}


def _is_dynamic(target: Element) -> bool:
    return any(extent.symbol for extent in target.storage.shape)


def _may_outgrow_its_entries(target: Element, tree: Tree) -> bool:
    """Fused with no mask, a sparse temporary costs a dense row, which a later call may make much longer."""
    reads = (e for update in walking.updates_of(target.tensor, *tree.nests) for e in walking.reads(update))
    masked = any(element.sparse and element.subscripts == target.subscripts for element in reads)
    return bool(target.storage.format) and _is_dynamic(target) and not masked
