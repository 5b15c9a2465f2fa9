"""A row that follows a mask can be stored compactly, by each entry's *rank*: its place in the mask's row."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from autotune.frozen import replace
from autotune.language.expression import walk
from autotune.language.index import Index
from autotune.nests import walking
from autotune.nests.tree import For, Nest, Sequence, Tree
from autotune.nests.values import Element, IndexTest, Storage, needed_elements


def rank_name(loop: str) -> str:
    """The lowering binds this name wherever the loop walks one level alone."""
    return f"{loop}.rank"


def is_by_rank(element: Element) -> bool:
    pairs = zip(element.subscripts, element.levels)
    return any(own.bare and level.bare == rank_name(own.bare) for own, level in pairs)


def with_rows_by_rank(tree: Tree) -> Tree:
    views = tree.problem.kernel.views
    # A thread that has a share of a loop does not walk the row from its start.
    divided = {nest.divides.name for nest in tree.nests if isinstance(nest, For) and nest.divides}

    def compacted(nest: Nest) -> Nest:
        for storage in nest.temporaries if isinstance(nest, Sequence) else ():
            for dimension in range(len(storage.shape)):
                if _only_walks_its_mask(nest, storage, dimension, views, divided):
                    nest = walking.map_elements(nest, partial(_by_rank, storage, dimension))
                    break
        return walking.map_parts(nest, compacted)

    return walking.with_nests(tree, compacted)


def _by_rank(storage: Storage, dimension: int, element: Element) -> Element:
    if element.storage != storage:
        return element
    levels = list(element.levels)
    levels[dimension] = Index.of(rank_name(levels[dimension].loops[0]))
    return replace(element, levels=tuple(levels))


def _only_walks_its_mask(
    nest: Nest, storage: Storage, dimension: int, viewed: Collection[str], divided: set[str]
) -> bool:
    uses = [element.subscripts[dimension] for element in walking.elements(nest) if element.storage == storage]
    if not storage.initialised or not all(use.bare for use in uses):
        return False
    names = {use.loops[0] for use in uses}
    rows = {
        _walked_row(part, viewed)
        for part in walking.walk(nest)
        if isinstance(part, For) and part.loop.name in names
    }
    row = rows.pop() if len(rows) == 1 else None
    return row is not None and names <= walking.loops(nest).keys() - divided


def _walked_row(nest: For, viewed: Collection[str]) -> tuple[Storage, tuple[Index, ...]] | None:
    """The one row that the loop walks from end to end, as its storage and its place there."""
    listing = {element for element in walking.reads(nest) if nest.loop.name in element.listed_loops}
    updates = walking.updates(nest)
    if len(listing) != 1 or any(isinstance(node, IndexTest) for u in updates for node in walk(u.value)):
        return None
    (mask,) = listing
    *above, last = mask.levels
    format = mask.storage.format
    needed = all(
        mask in needed_elements(u.value) for u in updates if u.target.tensor in walking.results(nest)
    )
    known = all(walking.loops(nest).keys().isdisjoint(index.loops) for index in above)
    plain = format is not None and not format.blocked and format.levels[-1].unique and mask.compact
    plain = plain and mask.tensor not in viewed and not mask.is_walked_index
    return (mask.storage, tuple(above)) if needed and known and plain and last == nest.loop.index else None
