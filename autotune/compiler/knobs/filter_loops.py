"""The knob `filter_loops`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.language.expression import walk
from autotune.nests import walking
from autotune.nests.tree import Fallback, Nest, Panels, Tree
from autotune.nests.values import IndexTest


@frozen
class FilterLoops(Knob):
    """Meets a compound subscript by scanning its level and testing, instead of sliding a window."""

    name = "filter_loops"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        return walking.with_nests(tree, _marked)

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if not all(index.bare for e in walking.reads(*tree.nests) if e.sparse for index in e.subscripts):
            yield (cls(),)


def _marked(nest: Nest) -> Nest:
    if isinstance(nest, Fallback):
        return replace(nest, nests=tuple(map(_marked, nest.nests)))
    return walking.map_loops(nest, lambda loop: replace(loop, filters=True)) if _searches(nest) else nest


def _searches(nest: Nest) -> bool:
    """Whether a sparse level is entered anywhere but at its start: for a subscript, a bound or a share."""
    loops = list(walking.loops(nest))
    for element in (element for element in walking.reads(nest) if element.sparse):
        own = [index.bare for index in element.levels]
        if own != [loop for loop in loops if loop in own]:
            return True
    nodes = (node for update in walking.updates(nest) for node in walk(update.value))
    limited = {loop for node in nodes if isinstance(node, IndexTest) for loop in node.free_loops}
    if (outer := walking.outer_loop(nest)) and (outer.threads > 1 or isinstance(nest, Panels)):
        limited.add((outer.divides or outer.loop).name)
    return not limited.isdisjoint(walking.listed_loops(nest))
