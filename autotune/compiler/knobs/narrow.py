"""The knob `narrow`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.tree import Tree
from autotune.nests.values import Element


@frozen
class Narrow(Knob):
    """Re-stores the sparse inputs with 16-bit coordinates, where their extents allow."""

    name = "narrow"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        return walking.with_nests(tree, lambda nest: walking.map_reads(nest, _narrowed))

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if context.bound and context.statistics:
            yield (cls(),)


def _narrowed(element: Element) -> Element:
    storage, format = element.storage, element.storage.format
    if storage.role != "input" or format is None or format.coordinate_width in (8, 16) or format.indexing:
        return element
    shape = [extent.sample for extent in storage.shape]
    if max((level.size(shape) for level in format.levels if not level.dense), default=0) > 2**16:
        return element
    return replace(element, storage=replace(storage, format=replace(format, coordinate_width=16)))
