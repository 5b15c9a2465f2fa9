"""Merge lattices: which sparse iterators must meet at a coordinate for an expression to be nonzero."""

from collections.abc import Collection
from itertools import product

from autotune.compiler.lowering.terms import Add, Cursor, Node, children

Point = frozenset[int]
# A union of n operands has 2^n - 1 points, and a case for each pair of them.
_MOST_POINTS = 3


def lattice(node: Node, iterated: Collection[int]) -> list[Point] | None:
    """The points, largest first, by cursor number; or None where they are too many to give each its own code.

    The empty point stands for a dense operand, which is there at every coordinate.
    """
    if not children(node):
        return [frozenset([node.number] if isinstance(node, Cursor) and node.number in iterated else [])]
    points: set[Point] | None = None
    for child in children(node):
        if (theirs := lattice(child, iterated)) is None:
            return None
        if points is None:
            points = set(theirs)
            continue
        meetings = {left | right for left, right in product(points, theirs)}
        points = meetings.union(points, theirs) if isinstance(node, Add) else meetings
        if len(points) > _MOST_POINTS:
            return None
    return sorted(points or (), key=lambda point: (-len(point), sorted(point)))
