"""The knob `panel`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.language.index import Index
from autotune.levels.grouped import WINDOW
from autotune.nests import walking
from autotune.nests.loop import Extent
from autotune.nests.tree import Copy, For, Panels, Tree
from autotune.nests.values import Element

_SIZES = (64, 16, 256)


@frozen
class Panel(Knob):
    """Repacks for this many iterations of the outer loop at a time, so that the copy stays in the cache."""

    size: int

    name = "panel"
    example = 64
    unset = 0

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        reads = list(walking.reads(*tree.nests))
        self.require(all(element.window for element in reads), "reordered rows have no panels")
        sliced = any(element.lockstep for element in reads)
        self.require(self.size == WINDOW if sliced else self.size > 0, f"sliced rows need {WINDOW}")
        for nest in [
            nest for nest in tree.nests if isinstance(nest, For) and not (nest.loop.whole or nest.sweep)
        ]:
            copies = [
                copy for copy in tree.nests if isinstance(copy, Copy) and _serves_only(copy, nest, tree)
            ]
            if copies:
                panels = self._panels(nest, copies)
                others = (other for other in tree.nests if not any(other is copy for copy in copies))
                tree = replace(tree, nests=tuple(panels if other is nest else other for other in others))
        return tree

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if any(isinstance(nest, Copy) for nest in tree.nests):
            yield from ((cls(size),) for size in panel_sizes(tree))

    def _panels(self, nest: For, copies: list[Copy]) -> Panels:
        start, index = f"{nest.loop.name}.panel", nest.loop.index
        scratch = {_scratch(copy).tensor: _scratch(copy).subscripts.index(index) for copy in copies}

        def shortened(element: Element) -> Element:
            if (dimension := scratch.get(element.tensor)) is None:
                return element
            shape, subscripts = list(element.storage.shape), list(element.subscripts)
            shape[dimension], subscripts[dimension] = Extent(self.size), index + Index.of(start) * -1
            return Element.of(replace(element.storage, shape=tuple(shape)), tuple(subscripts))

        moved = [
            replace(copy, source=shortened(copy.source), target=shortened(copy.target)) for copy in copies
        ]
        body = walking.map_elements(nest, shortened)
        assert isinstance(body, For)
        before = tuple(copy for copy in moved if copy.source.storage.role == "input")
        return Panels(start, self.size, before, body, tuple(copy for copy in moved if copy not in before))


def panel_sizes(tree: Tree) -> tuple[int, ...]:
    return (WINDOW,) if any(element.lockstep for element in walking.reads(*tree.nests)) else _SIZES


def _scratch(copy: Copy) -> Element:
    return copy.target if copy.source.storage.role == "input" else copy.source


def _serves_only(copy: Copy, nest: For, tree: Tree) -> bool:
    """Whether only this nest uses the copy, and each iteration of its outer loop has a part to itself."""
    scratch, index = _scratch(copy), nest.loop.index
    elsewhere = walking.elements(*(other for other in tree.nests if other is not nest and other is not copy))
    uses = [element for element in walking.elements(nest) if element.tensor == scratch.tensor]
    return (
        index in scratch.subscripts
        and all(element.tensor != scratch.tensor for element in elsewhere)
        and all(use.subscripts[scratch.subscripts.index(index)] == index for use in uses)
    )
