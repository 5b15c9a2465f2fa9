"""Which loops of a tensor a nest is sure to visit in full, so that the tensor needs no clearing first."""

from __future__ import annotations

from collections.abc import Iterator

from autotune.language.expression import Expression, Guard, Stored, walk
from autotune.nests import walking
from autotune.nests.tree import Nest
from autotune.nests.values import Element, IndexTest


def covering(nest: Nest, target: Element) -> tuple[str, ...]:
    """The target's loops that open the nest and take every value, though a branch may skip their bodies."""
    tests = [node.free_loops for node in _nodes(nest) if isinstance(node, IndexTest)]
    found: list[str] = []
    for outer in (around := walking.opening(nest, target)):
        name, inner = outer.loop.name, walking.loops(outer.body)
        bounded = any(name in loops and loops.isdisjoint(inner) for loops in tests)
        if bounded or name in walking.listed_loops(outer):
            return tuple(found)
        found.append(name)
    return tuple(outer.loop.name for outer in around)


def surely_visited(nest: Nest, target: Element) -> tuple[str, ...]:
    """Those of the covering loops whose bodies are never skipped."""
    return () if any(True for _ in branch_conditions(nest)) else covering(nest, target)


def branch_conditions(nest: Nest) -> Iterator[frozenset[str]]:
    """The loops of each test that can skip a part of the nest, walks of levels aside."""
    for node in _nodes(nest):
        if isinstance(node, Guard) and not isinstance(node.condition, Stored):
            yield node.free_loops
        elif isinstance(node, Element):
            yield from (frozenset(index.loops) for index, _ in node.bounds)
            if node.sparse and not all(index.loops for index in node.levels):
                yield frozenset()


def _nodes(nest: Nest) -> Iterator[Expression]:
    return (node for update in walking.updates(nest) for node in walk(update.value))
