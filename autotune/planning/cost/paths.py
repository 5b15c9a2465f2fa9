"""Takes a tree apart into paths: each update, with the loops that lead to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from autotune.frozen import frozen, replace
from autotune.language.expression import Stored, multiply, walk
from autotune.language.index import Index
from autotune.nests import tree, walking
from autotune.nests.loop import Extent, NestLoop
from autotune.nests.tree import For, Nest, Update
from autotune.nests.values import Element, Storage, divided_by, entry_of, factors, when

Row = tuple[str, Index]
"""A sparse storage's name, and a coordinate of its first level."""


@frozen
class Path:
    loops: tuple[For, ...]
    """With their marks, and without their bodies."""
    update: Update
    shared: int
    """How many of its outer loops the path before has run too."""
    forked: int
    """How many of its outer loops enclose a loop that is not on the path."""
    scopes: tuple[tuple[Storage, int], ...]
    """The temporaries that live within its loops, each with the number of loops around it."""
    walked: frozenset[Row]
    """The rows that earlier paths have just been through."""
    permuted: frozenset[str] = frozenset()
    """The loops that go through a matrix's rows in a sorted order, whether or not this update reads it."""
    searched: tuple[frozenset[str], ...] = ()
    """The loops of each element that is searched for. Those are left out of the update."""

    def scope(self, storage: Storage) -> int:
        return next((depth for own, depth in self.scopes if own.name == storage.name), 0)


def paths(nest: Nest) -> Iterator[Path]:
    rows = (e.levels[0] for e in walking.reads(nest) if e.lockstep and e.window != 1)
    permuted = frozenset(loop for index in rows for loop in index.loops)
    return (
        replace(path, permuted=permuted) if permuted else path
        for path in _paths(nest, (), 0, {}, frozenset())
    )


def _paths(
    nest: Nest, around: Sequence[For], shared: int, scopes: Mapping[Storage, int], walked: frozenset[Row]
) -> Iterator[Path]:
    if isinstance(nest, Update):
        yield _path(nest, around, shared, scopes, walked)
    if isinstance(nest, tree.Sequence):
        scopes = {**scopes, **dict.fromkeys(nest.temporaries, len(around))}
    around = [*around, nest] if isinstance(nest, For) else around
    for part in nest.children:
        for path in _paths(part, around, shared, scopes, walked):
            yield path
            shared = len(around)
        if isinstance(nest, tree.Sequence):
            rows = (row_of(element) for element in walking.reads(part) if element.sparse)
            walked |= {row for row in rows if any(row[1] == outer.loop.index for outer in around)}


def row_of(element: Element) -> Row:
    return element.storage.name, element.levels[0]


def _path(
    update: Update, around: Sequence[For], shared: int, scopes: Mapping[Storage, int], walked: frozenset[Row]
) -> Path:
    loops = [_header(outer) for outer in around]
    inner: list[Nest] = [*around[1:], update]
    forks = [
        depth for depth, (outer, own) in enumerate(zip(around, inner), 1) if _has_other_loops(outer, own)
    ]
    update, searched = _without_look_ups(update)
    if any(outer.body is not own for outer, own in zip(around, inner)):
        update = _guarded_by_neighbours(update, around, loops)
    names = {marked.loop.name for marked in loops}
    if not update.target.free_loops | update.value.free_loops <= names:
        in_one_panel = walking.map_elements(update, lambda element: _within_one_panel(element, names))
        assert isinstance(in_one_panel, Update)
        update = in_one_panel
    forked = max(forks, default=0)
    return Path(tuple(loops), update, shared, forked, tuple(scopes.items()), walked, searched=searched)


def _without_look_ups(update: Update) -> tuple[Update, tuple[frozenset[str], ...]]:
    """A diagonal lists no loop, and the values of a sparse recurrence are read as its pattern's would be."""
    searched, divisors = [], {divided_by(node) for node in walk(update.value)}

    def plain(element: Element) -> Element:
        storage = element.storage
        if storage.recurs and storage.pattern:
            element = entry_of(element)
            if element not in update.reads:
                searched.append(element.free_loops)
                return _as_vector(element)
        if _is_on_diagonal(element) and (element.part or element in divisors):
            searched.extend([element.free_loops] * (element.sparse and not element.part))
            return _as_vector(element)
        return _as_vector(element) if element.is_diagonal else element

    target, changed = update.target, walking.perfect(walking.map_reads(update, plain))[1]
    if target.storage.recurs and target.storage.pattern and entry_of(target) not in update.reads:
        searched.append(target.free_loops)
    return changed, tuple(searched)


def _is_on_diagonal(element: Element) -> bool:
    return bool(element.storage.format) and len(element.levels) == 2 and len(set(element.levels)) == 1


def _as_vector(element: Element) -> Element:
    storage = element.storage
    return Element.of(
        Storage(f"{storage.name}.found", storage.shape[:1], storage.type, "input"), element.levels[:1]
    )


def _header(loop: For) -> For:
    """The lanes of a vector go to the innermost loop that asks for them, and can have them."""
    if not loop.tile:
        return loop.header
    tiled = [
        n
        for n in walking.walk(loop)
        if isinstance(n, For) and n.tile and not (decides_a_bound(n.loop, n) or _has_rows_of_its_own(n))
    ]
    return loop.header if len(tiled) == 1 and tiled[0] is loop else replace(loop.header, tile=0)


def decides_a_bound(loop: NestLoop, nest: Nest) -> bool:
    """The test of a view's bound is a branch, so such a loop has no lanes."""
    return any(loop.name in index.loops for element in walking.reads(nest) for index, _ in element.bounds)


def _has_rows_of_its_own(loop: For) -> bool:
    """Whether each iteration walks another row of some matrix, in any update inside, and not side by side."""
    matrices = (e for e in walking.reads(loop) if e.listed_loops and e.lanes == 1 and not e.is_index_array)
    return any(
        loop.loop.name in e.free_loops - e.listed_loops and loop.loop.name in e.levels[0].loops
        for e in matrices
    )


def _has_other_loops(outer: For, inner: Nest) -> bool:
    parts = (part for part in outer.body.children if part is not inner)
    return outer.body is not inner and any(isinstance(nest, For) for nest in walking.walk(*parts))


def _guarded_by_neighbours(update: Update, around: Sequence[For], loops: list[For]) -> Update:
    """A loop that a neighbouring update's operand lists is sparse for this update too.

    The guard names the loops within a block as well. Those that the path lacks join `loops`, and run once.
    """
    names = [outer.loop.name for outer in around]
    listed, guards = set(walking.listed_loops(update)), []
    for depth, outer in reversed(list(enumerate(around, 1))):
        if outer.loop.name in listed:
            continue
        for element in (element for element in walking.reads(outer) if not _is_on_diagonal(element)):
            if outer.loop.name in element.listed_loops and _decided_by(element, names[:depth]):
                guards.append(when(Stored(element)))
                listed |= element.listed_loops
                for name, loop in walking.loops(outer).items():
                    if name in element.free_loops and name not in names:
                        loops.append(For(replace(loop, extent=Extent(1)), tree.EMPTY))
                        names.append(name)
                break
    return replace(update, value=multiply([*factors(update.value), *guards])) if guards else update


def _decided_by(element: Element, loops: Sequence[str]) -> bool:
    """Whether these loops tell if the element, or its block, is stored."""
    format = element.storage.format
    assert format
    levels = zip(element.levels, format.levels)
    return all(set(index.loops) <= set(loops) for index, level in levels if not level.within_block)


def _within_one_panel(element: Element, loops: set[str]) -> Element:
    """Without the start of the panel, which is no loop of the path."""
    subscripts = tuple(
        index if set(index.loops) <= loops else index.only(loops) for index in element.subscripts
    )
    return element if subscripts == element.subscripts else Element.of(element.storage, subscripts)
