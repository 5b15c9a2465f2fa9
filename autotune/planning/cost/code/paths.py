"""Takes a finished tree apart into perfect nests, one for each update, which `Estimate` can read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from autotune.language.expression import Stored, multiply
from autotune.language.index import Index
from autotune.nests import walking
from autotune.nests.loop import Extent
from autotune.nests.tree import For, Nest, Update
from autotune.nests.values import Element, factors, when


def perfect_nests(nest: Nest, around: Sequence[For] = (), shared: int = 0) -> Iterator[tuple[Nest, int]]:
    """Each with the number of outer loops that it shares with the one before."""
    if isinstance(nest, Update):
        yield _perfect(nest, around), shared
    for part in (part for part in walking.parts(nest) if walking.updates(part)):
        yield from perfect_nests(part, [*around, nest] if isinstance(nest, For) else around, shared)
        shared = len(around)


def _perfect(update: Update, around: Sequence[For]) -> Nest:
    """A loop that a neighbouring update's operand lists is sparse for this update too, so it gets a guard."""
    around, names = [*around], [outer.loop.name for outer in around]
    listed, guards = set(walking.listed_loops(update)), []
    for depth, outer in reversed(list(enumerate(around, 1))):
        if outer.loop.name in listed:
            continue
        for element in walking.reads(outer):
            if outer.loop.name in element.listed_loops and _decided_by(element, names[:depth]):
                guards.append(when(Stored(element)))
                listed |= element.listed_loops
                # The guard names the loops within a block too. Those that this update is outside of run once.
                for inner in walking.walk(outer):
                    if isinstance(inner, For) and inner.loop.name in element.free_loops - set(names):
                        around.append(For(replace(inner.loop, extent=Extent(1)), update))
                        names.append(inner.loop.name)
                break
    guarded = replace(update, value=multiply([*factors(update.value), *guards])) if guards else update
    return walking.nested(around, walking.map_elements(guarded, lambda e: _within_one_panel(e, names)))


def _decided_by(element: Element, loops: Sequence[str]) -> bool:
    """Whether these loops tell if the element, or its block, is stored."""
    format = element.storage.format
    assert format
    levels = zip(element.levels, format.levels)
    return all(set(index.loops) <= set(loops) for index, level in levels if not level.within_block)


def _within_one_panel(element: Element, loops: Sequence[str]) -> Element:
    """A panel's rows stay in the cache, so they count as one row."""
    subscripts = tuple(index if set(index.loops) <= set(loops) else Index() for index in element.subscripts)
    return element if subscripts == element.subscripts else Element.of(element.storage, subscripts)
