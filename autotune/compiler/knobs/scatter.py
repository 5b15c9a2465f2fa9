"""The knob `scatter`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.language.absence import absent_without
from autotune.language.expression import Access, Stored
from autotune.nests import walking
from autotune.nests.tree import For, Nest, Sequence, Tree, Update
from autotune.nests.values import Element, Storage, when


@frozen
class Scatter(Knob):
    """Spreads each row of a sparse access over a dense array, so that loops look its entries up.

    The access is given by its place in the kernel, from 0.
    """

    place: int

    name = "scatter"
    example = 2
    unset = None

    @property
    def subject(self) -> object:
        return self.place

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        nests: list[Nest] = []
        names = walking.tensor_names(tree)
        for nest in tree.nests:
            element = next((e for e in walking.reads(nest) if e.places == {self.place}), None)
            if element and _can_scatter(nest, element):
                names.add(name := walking.unused_name(f"{element.tensor}.row", names))
                nests += _scattered(nest, element, name)
            else:
                nests.append(nest)
        self.require(
            tuple(nests) != tree.nests,
            "it takes a sparse access whose last level is walked together with another operand's",
        )
        return replace(tree, nests=tuple(nests))

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        for nest in tree.nests:
            for element in dict.fromkeys(walking.reads(nest)):
                if len(element.places) == 1 and _can_scatter(nest, element) and _is_met(nest, element):
                    yield (cls(min(element.places)),)


def _is_met(nest: Nest, element: Element) -> bool:
    """Whether it is in an intersection. In a union, all its entries are visited anyway."""
    loops = (part for part in walking.walk(nest) if isinstance(part, For))
    return any(part.loop.index == element.levels[-1] and _others_list(part, element) for part in loops)


def _can_scatter(nest: Nest, element: Element) -> bool:
    format, loop = element.storage.format, element.levels[-1].bare if element.levels else None
    if (
        not (format and loop)
        or element.storage.role != "input"
        or format.indexing
        or format.blocked
        or format.levels[-1].dense
        or not element.compact
        or element.bounds
        or walking.recurs(nest)
    ):
        return False
    above = {name for index in element.levels[:-1] for name in index.loops}
    inside = _inside(nest, element, above)
    return (
        inside is not None
        and loop in walking.loops(inside)
        and not walking.loops(inside)[loop].whole
        and any(loop in other.listed_loops for other in walking.reads(inside) if other != element)
        and all(target.storage.pattern != element for target in walking.writes(nest))
    )


def _inside(nest: Nest, element: Element, above: set[str]) -> Nest | None:
    """The outermost part that has all reads of the element, and in which the loops `above` are known."""
    if not above:
        return nest
    reading = [part for part in nest.children if element in walking.reads(part)]
    rest = above - {nest.loop.name} if isinstance(nest, For) else above
    return _inside(reading[0], element, rest) if len(reading) == 1 else None


def _looking_up(nest: Nest, element: Element, row: Element, loop: str) -> Nest:
    """Reads the row for the element, except in a loop that would then have no operand to list it."""
    if isinstance(nest, For) and nest.loop.name == loop:
        is_listed = _others_list(nest, element)
        return walking.map_reads(nest, lambda other: row if other == element and is_listed else other)
    return walking.map_parts(nest, lambda part: _looking_up(part, element, row, loop))


def _others_list(nest: For, element: Element) -> bool:
    """Whether other operands list all the points of the loop at which the element is wanted."""

    def lists(other: Access) -> bool:
        return isinstance(other, Element) and other != element and nest.loop.name in other.listed_loops

    readers = [update for update in walking.updates(nest) if element in walking.reads(update)]
    return bool(readers) and all(absent_without(update.value, lists) for update in readers)


def _scattered(nest: Nest, element: Element, name: str) -> list[Nest]:
    own = element.levels[-1].loops[0]
    inside = _inside(nest, element, set(element.loops) - {own})
    assert inside
    loop, type, format = walking.loops(inside)[own], element.storage.type, element.storage.format
    if type.is_narrow or (format and not format.levels[-1].unique):
        type = walking.loaded_types(inside)[element.storage.name].for_sums
    storage = Storage(name, (loop.extent,), type, "temporary", flagged=True, initialised=True)
    row = Element.of(storage, (loop.index,))
    fill, bits = Update(row, "sum", element, type), walking.vector_bits(nest)
    parts = [
        For(loop, fill, vector_bits=bits),
        _looking_up(inside, element, row, own),
        For(loop, replace(fill, value=when(Stored(element)), resets=True), vector_bits=bits),
    ]
    if inside is nest:
        return parts

    def rewritten(part: Nest) -> Nest:
        return Sequence(tuple(parts), (storage,)) if part is inside else walking.map_parts(part, rewritten)

    return [rewritten(nest)]
