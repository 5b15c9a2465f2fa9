"""The knob `repack`."""

from __future__ import annotations

from collections.abc import Collection

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.compiler.knobs.panel import Panel, panel_sizes
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.loop import NestLoop
from autotune.nests.tree import Copy, For, Nest, Tree
from autotune.nests.values import Element, Storage


@frozen
class Repack(Knob):
    """Sends plain tensors, an output included, through a copy that is laid out for the loops."""

    tensors: tuple[str, ...]

    name = "repack"
    example = ("B",)
    unset = ()

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        possible = sorted({e.tensor for e in walking.elements(*tree.nests) if repackable(tree, e)})
        self.require(
            set(possible).issuperset(self.tensors),
            f"it takes plain tensors with bare subscripts and no views: here {', '.join(possible) or 'none'}",
        )
        for tensor in dict.fromkeys(self.tensors):
            tree = _repacked(tree, tensor)
        return tree

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        """All the tensors that lie across their loops, and then each alone, with a panel and without."""
        across = (
            element.tensor
            for nest in tree.nests
            for element in walking.elements(nest)
            if repackable(tree, element)
            and layout_for(nest, element) != tuple(range(len(element.subscripts)))
        )
        for tensors in (
            [every, *((tensor,) for tensor in every)] if (every := tuple(dict.fromkeys(across))) else ()
        ):
            yield from ((cls(tensors), Panel(panel_sizes(tree)[0])), (cls(tensors),))

    def only(self, tensors: Collection[str]) -> Repack:
        return Repack(tuple(tensor for tensor in self.tensors if tensor in tensors))


def repackable(tree: Tree, element: Element) -> bool:
    storage, written = element.storage, element.written
    plain = not (
        storage.format or storage.initialised or storage.recurs or element.tensor in tree.problem.kernel.views
    )
    bare = (
        written and all(s.bare for s in written.subscripts) and len(written.loops) == len(written.subscripts)
    )
    # The knob `symmetric` writes an output under a second name, which would bypass the copy.
    one_name = all(e.tensor == element.tensor for e in walking.writes(*tree.nests) if e.storage == storage)
    return bool(plain and bare and storage.shape and one_name) and storage.role != "temporary"


def layout_for(nest: Nest, element: Element) -> tuple[int, ...]:
    """The element's dimensions, outermost first. A tiled loop runs across the lanes, so it is last."""
    around = _path(nest, element)
    depths = {outer.loop.name: (outer.tile > 0, depth) for depth, outer in enumerate(around)}
    return tuple(
        sorted(range(len(element.subscripts)), key=lambda d: depths[element.subscripts[d].loops[-1]])
    )


def _path(nest: Nest, element: Element) -> list[For]:
    inner = next((part for part in nest.children if element in walking.elements(part)), None)
    return [*([nest] if isinstance(nest, For) else []), *(_path(inner, element) if inner else [])]


def _repacked(tree: Tree, tensor: str) -> Tree:
    """An input is copied before the first nest to want that layout, and an output after its last."""
    layouts: dict[tuple[int, ...], Storage] = {}
    nests: list[Nest] = []
    copies_out: list[tuple[int, Copy]] = []
    bits = walking.vector_bits(*tree.nests)
    for nest in tree.nests:
        uses = [] if isinstance(nest, Copy) else walking.elements(nest)
        changes: dict[Element, Element] = {}
        for element in dict.fromkeys(e for e in uses if e.tensor == tensor and repackable(tree, e)):
            output = element.storage.role == "output"
            layout = next(iter(layouts)) if output and layouts else layout_for(nest, element)
            if new := layout not in layouts:
                name = f"{tensor}.repacked{len(layouts) + 1 if layouts else ''}"
                shape = tuple(element.storage.shape[d] for d in layout)
                layouts[layout] = Storage(name, shape, element.storage.type, "temporary")
            changes[element] = _permuted(element, layouts[layout], layout)
            loops = _copy_loops(nest, element)
            original = Element.of(element.storage, tuple(loop.index for loop in loops))
            packed, in_order = _permuted(original, layouts[layout], layout), tuple(loops[d] for d in layout)
            if output:
                copies_out = [(len(nests) + 1, Copy(packed, original, in_order, vector_bits=bits))]
            elif new:
                nests.append(Copy(original, packed, in_order, vector_bits=bits))
        nests.append(walking.map_elements(nest, lambda e: changes.get(e, e)))  # noqa: B023 (used at once)
    for place, copy in copies_out:
        nests.insert(place, copy)
    return replace(tree, nests=tuple(nests))


def _permuted(element: Element, storage: Storage, layout: tuple[int, ...]) -> Element:
    return Element.of(storage, tuple(element.subscripts[dimension] for dimension in layout))


def _copy_loops(nest: Nest, element: Element) -> list[NestLoop]:
    loops = [walking.loops(nest)[index.loops[-1]] for index in element.subscripts]
    return [loop.whole or loop for loop in loops]
