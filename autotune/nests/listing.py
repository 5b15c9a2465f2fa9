"""How a loop meets the sparse levels that list it. The knobs for such loops mark only those that they suit.

Only the lowering knows for certain, so each test passes wherever it may hold.
"""

from __future__ import annotations

from collections.abc import Iterator

from autotune.language.absence import absent_without
from autotune.nests import walking
from autotune.nests.tree import For
from autotune.nests.values import Element

# The passes write a dense loop out in full if it has fewer iterations than two strips, or than this many
# vectors hold.
_WRITTEN_OUT_VECTORS = 8


def listing(nest: For) -> set[Element]:
    """The elements with a sparse level that lists the loop."""
    return {element for element in nest.reads if nest.loop.name in element.listed_loops}


def intersects(nest: For) -> bool:
    """Whether some entries count only where another operand has one too."""
    elements = listing(nest)
    # Operands can also meet through a temporary.
    return (
        len(elements) > 1
        and not nest.lookup
        and (bool(walking.declared(nest)) or not all(_count_alone(nest, elements)))
    )


def walks_last_level(nest: For) -> bool:
    """Whether the loop counts through the positions of one level, with no sparse loop inside it."""
    if (
        not (elements := listing(nest))
        or nest.lookup
        or nest.sweep
        or any(map(_is_sparse, _inner_loops(nest)))
    ):
        return False
    indices = [index for element in elements for index in element.levels]
    if all(index.loops != (nest.loop.name,) for index in indices):
        # A window ends where its coordinates do, which is at no known position.
        return False
    # Beside the level that is walked, others may be looked up.
    looks_up = nest.filters or not all(index.bare for index in indices)
    return looks_up or any(_count_alone(nest, elements))


def becomes_innermost(nest: For, cpu_bits: int) -> bool:
    """Whether the passes write out all the loops inside."""
    narrowest = min(element.storage.type.size for element in walking.elements(nest))
    longest = _WRITTEN_OUT_VECTORS * (nest.vector_bits or cpu_bits) // 8 // narrowest
    return all(
        inner.loop.extent.symbol is None
        and inner.loop.extent.sample < max(longest, 2 * inner.tile, 2 * inner.jam)
        for inner in _inner_loops(nest)
    )


def _inner_loops(nest: For) -> Iterator[For]:
    return (part for part in walking.walk(nest.body) if isinstance(part, For) and not part.lookup)


def _is_sparse(nest: For) -> bool:
    """Whether the loop has nothing to do where no level lists it."""
    elements = listing(nest)
    return bool(elements) and all(
        absent_without(u.value, elements.__contains__) for u in walking.updates(nest)
    )


def _count_alone(nest: For, elements: set[Element]) -> Iterator[bool]:
    """For each use of one of the elements, whether its update has a value where the others have no entry."""
    for update in walking.updates(nest):
        for element in elements.intersection(update.reads):
            yield not absent_without(update.value, (elements - {element}).__contains__)
