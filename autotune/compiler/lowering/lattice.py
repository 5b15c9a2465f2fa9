"""Merge lattices: which sparse iterators must meet at a coordinate for a nest to have anything to do."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import product

from autotune.compiler.lowering.cursors import Cursor
from autotune.compiler.lowering.work import Work
from autotune.language.expression import Expression

Point = frozenset[int]
# A union of n operands has 2^n - 1 points, and a case for each pair of them.
_MOST_POINTS = 3
_TOO_MANY = frozenset[Point]()


def lattice(work: Work, iterated: Collection[int]) -> list[Point] | None:
    """The points, largest first, by cursor number; or None where they are too many to give each its own code.

    The work must be known to be absent where none of the iterators stands.
    """

    def own(node: Expression) -> frozenset[Point] | None:
        listed = [node.number] if isinstance(node, Cursor) and node.number in iterated else []
        return None if node.children else frozenset([frozenset(listed)])

    points = work.demand(own, partial(_combined, union=False), partial(_combined, union=True))
    # A dense operand gives the empty point, which is then left only by a branch that is never taken.
    return sorted(filter(None, points), key=lambda point: (-len(point), sorted(point))) or None


def _combined(parts: Sequence[frozenset[Point]], union: bool) -> frozenset[Point]:
    points, *others = parts
    for theirs in others:
        meetings = frozenset(left | right for left, right in product(points, theirs))
        points = meetings | points | theirs if union and meetings else meetings
        if len(points) > _MOST_POINTS:
            return _TOO_MANY
    return points
