"""Spells a scatter out as an ordinary statement, whose output has a loop for each index array's value.

`H[dst[e]] = max[e](x[e])` becomes `H[dst] = max[e](x[e] if dst[e] == dst)`.
"""

from __future__ import annotations

from collections.abc import Sequence

from autotune.errors import KernelError
from autotune.language.expression import Access, Expression, Guard, PointsTo, Reduction, joined
from autotune.language.index import Index
from autotune.language.statement import Assignment


def with_scatter_spelled_out(statement: Assignment) -> Assignment:
    output, scattered = statement.output, statement.scattered_loops
    meetings = [PointsTo(lookup, statement.lookups[lookup]) for lookup in output.lookups]
    if not meetings:
        return statement
    if statement.sums_what_meets or not scattered:
        right = _guarded(statement.right, meetings)
    else:
        reduced = [meeting for meeting in meetings if meeting.free_loops & scattered]
        right = _reducing_what_meets(statement.right, statement, reduced, is_inside=False)
        if loose := sorted(right.free_loops & scattered):
            raise KernelError(
                f"A reduction over {loose[0]} combines the points that meet in {output}, so {loose[0]} has "
                "no value outside it. Move that part into the reduction, or into a statement of its own."
            )
        right = _guarded(right, [meeting for meeting in meetings if meeting not in reduced])
    return Assignment(_at_loops(output, meetings), right, statement.adds)


def _reducing_what_meets(
    node: Expression, statement: Assignment, meetings: Sequence[PointsTo], is_inside: bool
) -> Expression:
    """Outside such a reduction, the output's own subscripts stand for the element that is being made."""
    if isinstance(node, Access):
        return node if is_inside else _at_loops(node, meetings)
    scattered = statement.scattered_loops
    reduces = isinstance(node, Reduction) and not scattered.isdisjoint(node.loops)
    children = [_reducing_what_meets(c, statement, meetings, is_inside or reduces) for c in node.children]
    if not (isinstance(node, Reduction) and reduces):
        return node.with_children(children)
    if not scattered.issubset(node.loops):
        raise KernelError(
            f"The points that meet in {statement.output} differ in {', '.join(sorted(scattered))}, "
            f"so {node.reducer}[{','.join(node.loops)}] must name all of those, or none."
        )
    return node.with_children([_guarded(children[0], meetings)])


def _at_loops(access: Access, meetings: Sequence[PointsTo]) -> Access:
    loops = {Index.of(meeting.lookup): Index.of(meeting.loop) for meeting in meetings}
    return Access(access.tensor, tuple(loops.get(index, index) for index in access.subscripts))


def _guarded(value: Expression, conditions: Sequence[Expression]) -> Expression:
    """It stays one guard, since a reduction leaves out only the points at which its outermost fails."""
    if isinstance(value, Guard):
        conditions, value = [*conditions, value.condition], value.value
    return Guard(value, joined("and", conditions)) if conditions else value
