"""Lets a nest that runs over all edges follow the grouping of its neighbours, so that they can be fused.

A statement such as `w[e] = exp(s[e])` has no index array to group. But it may take its points in any order.
"""

from __future__ import annotations

from autotune.frozen import replace
from autotune.language.expression import Stored, multiply
from autotune.language.index import Index
from autotune.nests import walking
from autotune.nests.loop import NestLoop
from autotune.nests.tree import For, Nest, Tree
from autotune.nests.values import Element, when


def with_shared_groupings(tree: Tree) -> Tree:
    nests = list(tree.nests)
    pending = [nest for nest in nests if isinstance(nest, For) and nest.grouping]
    for grouped in pending:
        for place, nest in enumerate(nests):
            if isinstance(nest, For) and (following := _following(nest, grouped)):
                nests[place] = following
                pending.append(following)
    return replace(tree, nests=tuple(nests)) if pending else tree


def _following(nest: For, grouped: For) -> For | None:
    """The nest within the other's grouping, if its outer loop runs over the edges of a temporary of both."""
    array, edge, (around, update) = grouped.grouping, nest.loop, walking.perfect(nest)
    assert array
    is_free = not (nest.tile or nest.jam or edge.whole or edge.name in walking.listed_loops(nest))
    has_own = any(element.tensor == array.tensor and element.is_index_array for element in nest.reads)
    is_plain = update.target.storage.format is None and walking.seekable(nest) and not update.sweeps
    if (
        len(array.subscripts) != 2
        or has_own
        or not (is_free and is_plain and edge.name in update.target.loops)
    ):
        return None
    if _by_edge(nest, edge.index).isdisjoint(_by_edge(grouped, array.subscripts[0])):
        return None
    groups = NestLoop(f"{edge.name}.{array.tensor}", grouped.loop.extent)
    guard = when(Stored(replace(Element.of(array.storage, (edge.index, groups.index)), gathers=True)))
    body = walking.nested(around, replace(update, value=multiply([update.value, guard])))
    return For(groups, body, vector_bits=nest.vector_bits)


def _by_edge(nest: Nest, edge: Index) -> set[tuple[str, int]]:
    """The dimensions that this index runs over, of the dense temporaries that may be fused."""
    return {
        (element.tensor, dimension)
        for element in walking.elements(nest)
        if element.storage.role == "temporary" and element.storage.kept != "whole" and not element.sparse
        for dimension, index in enumerate(element.subscripts)
        if index == edge and index.bare
    }
