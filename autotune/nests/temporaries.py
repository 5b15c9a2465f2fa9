"""Decides how much of each temporary is stored, once the nests are fused.

A temporary loses the dimensions of the loops that enclose it. If it has entries only where a sparse operand
does, that operand is its *mask*: readers follow the mask, so that a row costs its entries and not its extent.
With no mask, a sparse row lists its own entries.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from autotune.frozen import replace
from autotune.language import formats
from autotune.language.expression import Expression, Stored, multiply
from autotune.language.operators import REDUCERS
from autotune.nests import walking
from autotune.nests.fusion import fused
from autotune.nests.tree import For, Nest, Sequence, Tree
from autotune.nests.values import Element, always_present, factors, is_diagonal_guard, needed_elements, when


def fuse_temporaries(tree: Tree) -> Tree:
    """A sparse temporary stays whole where a dense part of it would cost more than its entries."""
    kept = walking.kept(*tree.nests)
    while True:
        nests = fused(tree.nests, kept)
        declared = {storage.name for storage in walking.declared(*nests)}
        shrinking = _Shrinking(walking.kept(*tree.nests), declared)
        nests = tuple(shrinking.within(nest, frozenset()) for nest in nests)
        if shrinking.wasteful is None:
            return replace(tree, nests=nests)
        kept[shrinking.wasteful] = "whole"


class _Shrinking:
    def __init__(self, asked: Collection[str], fused: Collection[str]) -> None:
        self._asked, self._fused = asked, set(fused)
        self.wasteful: str | None = None
        """The first sparse temporary that should not have been fused."""

    def within(self, nest: Nest, bound: frozenset[str]) -> Nest:
        if isinstance(nest, For):
            return replace(nest, body=self.within(nest.body, bound | {nest.loop.name}))
        if not isinstance(nest, Sequence):
            return nest
        nest = replace(nest, parts=tuple(self.within(part, bound) for part in nest.parts))
        # Producers come first, so a temporary inherits the masks of those that it reads.
        for name in [storage.name for storage in nest.temporaries]:
            nest = self._shrunk(nest, name, bound)
        return nest

    def _shrunk(self, nest: Sequence, name: str, bound: frozenset[str]) -> Sequence:
        target = walking.updates_of(name, nest)[0].target
        left = [d for d, index in enumerate(target.subscripts) if not bound.issuperset(index.loops)]
        # A sparse row of an inner nest is gone by the time that this one's readers run.
        unusable = self._fused | {storage.name for storage in walking.declared(*nest.parts)}
        masks = _fewest([mask for mask in _masks(nest, target, bound) if mask.tensor not in unusable])
        covered = all(any(set(target.subscripts[d].loops) & m.free_loops for m in masks) for d in left)
        # Fused, it would leave its readers nothing to list their loop.
        diagonal = any(is_diagonal_guard(f) for u in walking.updates_of(name, nest) for f in factors(u.value))
        if target.storage.format and name not in self._asked and (len(left) > 1 or not covered or diagonal):
            is_row = len(left) == 1 and not diagonal and all(index.bare for index in target.subscripts)
            if is_row and not _would_mask_within(nest, name, left[0]):
                self._fused.remove(name)
                return _as_sparse_row(nest, target, left[0])
            self.wasteful = self.wasteful or name
        follows_mask = any(not bound.issuperset(mask.free_loops) for mask in masks)
        shape = tuple(target.storage.shape[d] for d in left)
        storage = replace(
            target.storage, shape=shape, format=None, initialised=follows_mask, masks=tuple(masks)
        )

        def shrunk(element: Element) -> Element:
            subscripts = tuple(element.subscripts[d] for d in left)
            return replace(element, storage=storage, subscripts=subscripts, levels=subscripts)

        def read(element: Element) -> Expression:
            if element.tensor != name:
                return element
            return multiply([shrunk(element), *(when(Stored(m)) for m in _moved(masks, target, element))])

        changed = walking.map_updates(
            walking.map_reads(nest, read),
            lambda u: replace(u, target=shrunk(u.target)) if u.target.tensor == name else u,
        )
        assert isinstance(changed, Sequence)
        parts = changed.parts
        if follows_mask and not _fills_the_mask(changed, shrunk(target), masks, bound):
            # A sparse row lists its entries only once it is computed.
            rows = [
                n + 1 for n, part in enumerate(parts) for m in masks if walking.updates_of(m.tensor, part)
            ]
            first = max(rows, default=0)
            parts = (*parts[:first], _reset(changed, name, masks, bound), *parts[first:])
        return Sequence(parts, tuple(storage if t.name == name else t for t in nest.temporaries))


def _would_mask_within(nest: Sequence, name: str, dimension: int) -> bool:
    """Whether an inner dense row is computed on its entries. That has no mask, and would be cleared whole."""
    inner = {storage.name for storage in walking.declared(*nest.parts) if not storage.format}
    return any(
        element.tensor == name and element.subscripts[dimension].bare in update.target.loops
        for update in walking.updates(nest)
        if update.target.tensor in inner
        for element in needed_elements(update.value)
    )


def _as_sparse_row(nest: Sequence, target: Element, dimension: int) -> Sequence:
    """It keeps its shape, but only the last level is stored: the one row that the loops around it pick."""
    others = [other for other in range(len(target.subscripts)) if other != dimension]
    format = formats.of_kinds(*["dense"] * len(others), "compressed").permuted([*others, dimension])
    storage = replace(target.storage, format=format)
    changed = walking.map_elements(nest, lambda e: e.stored_in(storage) if e.tensor == target.tensor else e)
    temporaries = tuple(storage if own.name == target.tensor else own for own in nest.temporaries)
    return Sequence(changed.children, temporaries)


def _masks(nest: Nest, target: Element, bound: frozenset[str]) -> list[Element]:
    producers = walking.updates_of(target.tensor, nest)
    readers = [
        (update, element)
        for update in walking.updates(nest)
        for element in walking.reads(update)
        if element.tensor == target.tensor
    ]
    movable = all(index.bare for index in target.subscripts)
    if target.storage.ranks > 1 or any(
        (element.subscripts != target.subscripts and not movable) or not walking.seekable(update)
        for update, element in readers
    ):
        return []
    masks = [
        mask
        for mask in needed_elements(producers[0].value)
        if not mask.has_gaps
        and (mask.free_loops <= target.free_loops or _lists_a_group(mask, target, bound))
        and all(mask in needed_elements(producer.value) for producer in producers)
    ]
    if REDUCERS[producers[0].reducer].skips_absent:
        return masks
    # Off the mask this temporary holds the identity, which only a reader that follows the mask never sees.
    return [
        mask
        for mask in masks
        if all(next(_moved([mask], target, read)) in needed_elements(u.value) for u, read in readers)
    ]


def _lists_a_group(mask: Element, target: Element, bound: frozenset[str]) -> bool:
    """Whether it is an index array that lists the target's points, for a value that the loops around fix."""
    is_grouped = mask.is_index_array and not mask.is_walked_index and not mask.array_loops <= bound
    return (
        is_grouped and mask.array_loops <= target.free_loops and mask.free_loops <= mask.array_loops | bound
    )


def _fewest(masks: list[Element]) -> list[Element]:
    """Readers merge all the masks, so a computed one is left out where inputs list its loops."""
    listed = frozenset[str]().union(*(mask.free_loops for mask in masks if mask.storage.role == "input"))
    return [mask for mask in masks if mask.storage.role == "input" or not mask.free_loops <= listed]


def _moved(masks: list[Element], target: Element, read: Element) -> Iterator[Element]:
    """The masks with the subscripts of a reader, in place of those of the producer."""
    values = {own.bare: theirs for own, theirs in zip(target.subscripts, read.subscripts) if own.bare}
    moved = (mask.substituted(values, {}) for mask in masks)
    return (replace(mask, places=frozenset(), bounds=(*mask.bounds, *read.bounds)) for mask in moved)


def _fills_the_mask(nest: Sequence, target: Element, masks: list[Element], bound: frozenset[str]) -> bool:
    """Whether every element on the mask is stored exactly once. Any temporary read could be absent."""
    temporaries = {e.tensor for e in walking.reads(nest) if e.storage.role == "temporary"}
    return walking.written_once(nest, target, bound) and any(
        always_present(update.value, masks, temporaries) for update in walking.updates_of(target.tensor, nest)
    )


def _reset(nest: Sequence, name: str, masks: list[Element], bound: frozenset[str]) -> Nest:
    first = walking.updates_of(name, nest)[0]
    producer = next(part for part in nest.parts if walking.updates_of(name, part))
    loops = [
        loop for loop in walking.loops(producer).values() if loop.name in set(first.target.loops) - bound
    ]
    where = multiply(when(Stored(mask)) for mask in masks)
    return walking.nested(loops, replace(first, value=where, resets=True), walking.vector_bits(producer))
