"""Walks and rewrites the nest tree."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from operator import is_

from autotune.frozen import replace
from autotune.language.conversions import loaded_type, reading_types
from autotune.language.expression import Expression, rewritten
from autotune.language.index import Index
from autotune.language.types import ElementType
from autotune.nests.loop import NestLoop
from autotune.nests.tree import Copy, Fallback, For, Nest, Panels, Sequence, Tree, Update
from autotune.nests.values import Element, Kept, Storage, substituted


def walk(*nests: Nest) -> Iterator[Nest]:
    for nest in nests:
        yield nest
        yield from nest.descendants


def updates(*nests: Nest) -> list[Update]:
    return [update for nest in nests for update in nest.updates]


def updates_of(tensor: str, *nests: Nest) -> list[Update]:
    return [update for update in updates(*nests) if update.target.tensor == tensor]


def loops(*nests: Nest) -> dict[str, NestLoop]:
    """Every loop by name, outer ones first."""
    return {nest.loop.name: nest.loop for nest in walk(*nests) if isinstance(nest, For)}


def block_extents(*nests: Nest) -> dict[str, int]:
    return {name: loop.extent.sample for name, loop in loops(*nests).items() if loop.blocks}


def reads(*nests: Nest) -> Iterator[Element]:
    return (element for nest in nests for element in nest.reads)


def loaded_types(nest: Nest) -> dict[str, ElementType]:
    """By the name of each storage that the nest reads: the type in which its values serve all their uses."""
    readers = reading_types((update.value, update.type) for update in updates(nest))
    by_storage: dict[Storage, set[ElementType]] = {}
    for element in reads(nest):
        by_storage.setdefault(element.storage, set()).update(readers.get(element, ()))
    return {storage.name: loaded_type(storage.type, types) for storage, types in by_storage.items()}


def writes(*nests: Nest) -> Iterator[Element]:
    return (element for nest in nests for element in nest.writes)


def elements(*nests: Nest) -> list[Element]:
    return [*reads(*nests), *writes(*nests)]


def declared(*nests: Nest) -> list[Storage]:
    """The temporaries that live only within a part of these nests."""
    return [storage for nest in walk(*nests) if isinstance(nest, Sequence) for storage in nest.temporaries]


def vectors_along(index: Index, *nests: Nest) -> list[Storage]:
    """The dense arrays from outside the nests that have no other subscript."""
    local = set(declared(*nests))
    vectors = (e.storage for e in elements(*nests) if set(e.subscripts) == {index} and not e.sparse)
    return [storage for storage in dict.fromkeys(vectors) if storage not in local]


def results(nest: Nest) -> dict[str, Element]:
    """What the nest updates for the sake of the code after it, by tensor."""
    local = {storage.name for storage in declared(nest)}
    return {u.target.tensor: u.target for u in updates(nest) if u.target.tensor not in local}


def listed_loops(*nests: Nest) -> frozenset[str]:
    """The loops that some sparse level lists."""
    return frozenset[str]().union(*(element.listed_loops for element in reads(*nests)))


def outer_loop(nest: Nest) -> For | None:
    return nest.body if isinstance(nest, Panels) else nest if isinstance(nest, For) else None


def threads(nest: Nest) -> int:
    return outer.threads if (outer := outer_loop(nest)) else 1


def recurs(nest: Nest) -> bool:
    """Whether it is a recurrence, in a finished tree."""
    return any(target.storage.recurs for target in writes(nest))


def seekable(*nests: Nest) -> bool:
    """Whether each of their loops can run over any range of its coordinates."""
    return all(element.seekable for element in reads(*nests))


def vector_bits(*nests: Nest) -> int:
    """The width that the nests are marked with, or 0 for the CPU's."""
    for nest in walk(*nests):
        if isinstance(nest, Fallback):
            return vector_bits(*nest.nests)
        if isinstance(nest, For | Copy):
            return nest.vector_bits
    return 0


def kept(*nests: Nest) -> dict[str, Kept]:
    """The temporaries that are not to be fused away, and how much of each is kept."""
    return {target.tensor: target.storage.kept for target in writes(*nests) if target.storage.kept != "fused"}


def chain(nest: Nest) -> tuple[list[For], Nest]:
    """The loops that directly enclose one another from here on, and what the last one holds."""
    found = []
    while isinstance(nest, For):
        found.append(nest)
        nest = nest.body
    return found, nest


def perfect(nest: Nest) -> tuple[list[For], Update]:
    """Until they are fused, nests are *perfect*: a chain of loops around one update."""
    around, update = chain(nest)
    assert isinstance(update, Update)
    return around, update


def nested(around: Iterable[For | NestLoop], body: Nest, vector_bits: int = 0) -> Nest:
    """The inverse of `chain`. The width is for the loops that are new."""
    for outer in reversed(list(around)):
        body = (
            For(outer, body, vector_bits=vector_bits)
            if isinstance(outer, NestLoop)
            else replace(outer, body=body)
        )
    return body


def opening(nest: Nest, target: Element) -> list[For]:
    """The loops of the target that enclose all its updates in the nest, down to the first other loop.

    A loop that only takes an index array's value is passed over.
    """
    if isinstance(nest, For):
        if nest.loop.name in target.loops:
            return [nest, *opening(nest.body, target)]
        return opening(nest.body, target) if nest.lookup else []
    writing = _writing(nest, target)
    return opening(writing[0], target) if len(writing) == 1 else []


def partitions(loop: For, target: Element) -> bool:
    """Whether no two iterations of the loop write the same element of the target."""
    if loop.loop.name in target.loops or loop.lookup:
        return True
    return loop.grouping is not None and loop.grouping.array_loops <= target.free_loops


def written_once(nest: Nest, target: Element, bound: Collection[str] = ()) -> bool:
    """Whether the nest finishes each element of the target at one visit. `bound` are the loops outside."""
    around = [outer.loop.name for outer in _partitioning(nest, target)]
    # The padding of a slice points at an element that has other visits.
    padded = any(not element.compact and element.listed_loops.intersection(around) for element in reads(nest))
    return not padded and {*bound, *around}.issuperset(target.loops)


def _partitioning(nest: Nest, target: Element) -> list[For]:
    if isinstance(nest, For):
        return [nest, *_partitioning(nest.body, target)] if partitions(nest, target) else []
    writing = _writing(nest, target)
    return _partitioning(writing[0], target) if len(writing) == 1 else []


def is_elementwise(nest: Nest, target: Element) -> bool:
    """Whether the nest gives each element of the target one value at most, with nothing to combine."""
    if isinstance(nest, For):
        return partitions(nest, target) and is_elementwise(nest.body, target)
    writing = _writing(nest, target)
    return isinstance(nest, Update) or (len(writing) == 1 and is_elementwise(writing[0], target))


def is_shared_out(outer: For, target: Element) -> bool:
    """Whether threads that divide this loop, or the one that it `divides`, write different elements."""
    return outer.divides.name in target.loops if outer.divides else partitions(outer, target)


def _writing(nest: Nest, target: Element) -> list[Nest]:
    return [part for part in nest.children if any(not u.resets for u in updates_of(target.tensor, part))]


def map_parts(nest: Nest, change: Callable[[Nest], Nest]) -> Nest:
    """Like all the maps, it returns the very same node where nothing changes."""
    match nest:
        case For() if (body := change(nest.body)) is not nest.body:
            return replace(nest, body=body)
        case Sequence():
            changed = tuple(map(change, nest.parts))
            return nest if all(map(is_, changed, nest.parts)) else replace(nest, parts=changed)
        case Panels() if (body := change(nest.body)) is not nest.body:
            assert isinstance(body, For)
            return replace(nest, body=body)
    return nest


def map_updates(nest: Nest, change: Callable[[Update], Update]) -> Nest:
    return change(nest) if isinstance(nest, Update) else map_parts(nest, lambda p: map_updates(p, change))


def map_loops(nest: Nest, change: Callable[[For], For]) -> Nest:
    """Changes every loop, inner ones first, and those of a fallback too."""
    if isinstance(nest, Fallback):
        return replace(nest, nests=tuple(map_loops(own, change) for own in nest.nests))
    nest = map_parts(nest, partial(map_loops, change=change))
    return change(nest) if isinstance(nest, For) else nest


def map_reads(nest: Nest, change: Callable[[Element], Expression]) -> Nest:
    def changed(update: Update) -> Update:
        new = {id(old): own for old in update.reads if (own := change(old)) is not old}
        if not new:
            return update
        return replace(update, value=rewritten(update.value, lambda node: new.get(id(node), node)))

    return map_updates(nest, changed)


def map_elements(nest: Nest, change: Callable[[Element], Element]) -> Nest:
    def retargeted(update: Update) -> Update:
        target = change(update.target)
        return update if target is update.target else replace(update, target=target)

    return map_updates(map_reads(nest, change), retargeted)


def with_indices(nest: Nest, values: Mapping[str, Index], blocks: Mapping[str, int] = {}) -> Nest:
    """Substitutes for loops in every subscript."""

    def change(update: Update) -> Update:
        target = update.target.substituted(values, blocks)
        return replace(update, target=target, value=substituted(update.value, values, blocks))

    return map_updates(nest, change)


def with_split(nest: Nest, name: str, size: int) -> Nest:
    """Splits a loop of a perfect nest into one over blocks and, directly inside it, one within a block."""
    around, update = perfect(nest)
    blocks, within = loops(nest)[name].split(size)
    order = [part for outer in around for part in ((blocks, within) if outer.loop.name == name else (outer,))]
    split = nested(order, update, vector_bits(nest))
    return with_indices(split, {name: within.unsplit_index}, block_extents(split))


def with_nests(tree: Tree, change: Callable[[Nest], Nest]) -> Tree:
    return Tree(tree.problem, tuple(map(change, tree.nests)))


def with_loops(tree: Tree, change: Callable[[For], For]) -> Tree:
    return with_nests(tree, partial(map_loops, change=change))


def with_storages(tree: Tree, changes: Mapping[Storage, Storage]) -> Tree:
    """Changes the properties of some storages. A new format must have no blocks."""
    changes = {old: new for old, new in changes.items() if old != new}

    def moved(element: Element) -> Element:
        if (new := changes.get(element.storage)) is None:
            return element
        return (
            replace(element, storage=new) if new.format == element.storage.format else element.stored_in(new)
        )

    def redeclared(part: Nest) -> Nest:
        if isinstance(part, Sequence) and not changes.keys().isdisjoint(part.temporaries):
            part = replace(part, temporaries=tuple(changes.get(old, old) for old in part.temporaries))
        return map_parts(part, redeclared)

    return with_nests(tree, lambda nest: redeclared(map_elements(nest, moved))) if changes else tree


def with_kept(tree: Tree, amounts: Mapping[str, Kept]) -> Tree:
    """Marks how much is kept of each of these temporaries."""
    if not amounts:
        return tree
    marked = {e.storage: amounts[e.tensor] for e in elements(*tree.nests) if e.tensor in amounts}
    return with_storages(tree, {old: replace(old, kept=amount) for old, amount in marked.items()})


def unused_name(stem: str, taken: Collection[str]) -> str:
    return next(name for number in count(1) if (name := f"{stem}{number}") not in taken)


def tensor_names(tree: Tree) -> set[str]:
    return {*tree.problem.shapes, *(element.tensor for element in elements(*tree.nests))}
