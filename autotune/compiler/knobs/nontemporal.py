"""The knob `nontemporal`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.coverage import covering, surely_visited
from autotune.nests.tree import Copy, Nest, Panels, Tree, Update


@frozen
class Nontemporal(Knob):
    """Stores past the caches, where an output is written once and in whole vectors."""

    name = "nontemporal"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        return walking.with_nests(tree, _marked)

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        yield (cls(),)


def _marked(nest: Nest) -> Nest:
    if isinstance(nest, Copy):
        return replace(nest, nontemporal=nest.target.storage.role == "output")
    if isinstance(nest, Panels):
        nest = replace(nest, after=tuple(replace(copy, nontemporal=True) for copy in nest.after))
    return walking.map_updates(
        nest, lambda u: replace(u, nontemporal=True) if _stores_vectors(nest, u) else u
    )


def _stores_vectors(nest: Nest, update: Update) -> bool:
    """Whether whole vectors of a result may be stored that the same stage does not read or add to."""
    target, outer = update.target, walking.outer_loop(nest)
    storage = target.storage
    if not (outer and target.loops and (storage.role == "output" or storage.pattern)) or storage.initialised:
        return False
    if storage.recurs:
        return False
    if not (walking.written_once(nest, target) or walking.is_elementwise(nest, target)):
        # A stage of its own stores the threads' merged copies, or an identity other than zero.
        is_private = outer.threads > 1 and not walking.is_shared_out(outer, target)
        return is_private or update.reducer != "sum"
    around = walking.opening(nest, target)
    in_lanes = any(loop.tile or not walking.loops(loop.body) for loop in around)
    # Rows that may have elements left out are filled with zeros first.
    fills_rows = len(around) > 1 and covering(nest, target) and surely_visited(nest, target) != target.loops
    return in_lanes or update.reducer != "sum" or bool(fills_rows and not storage.pattern)
