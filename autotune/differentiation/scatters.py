"""Restates a scatter so that each reduction over the points that meet is a statement of its own."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from autotune.differentiation.program import Extent, Program, renamed
from autotune.language.expression import Access, Expression, Reduction, loops_of, rewritten
from autotune.language.index import Index, Lookup
from autotune.language.statement import Assignment


def with_plain_scatters(
    statement: Assignment, extents: Mapping[Lookup, Extent], program: Program, is_rounded: bool
) -> list[Assignment]:
    """Each is then a plain sum, or one reduction. `extents` are those of the output's dimensions.

    An output that `is_rounded` as it is stored cannot hold the reduction itself.
    """
    output, right, scattered = statement.output, statement.right, statement.scattered_loops
    meeting = [lookup for lookup in output.lookups if not scattered.isdisjoint(lookup.loops)]
    if statement.sums_what_meets or not meeting:
        return [statement]
    taken, at_element = set(statement.variables), {}
    for lookup in meeting:
        taken.add(loop := program.loop(f"{lookup.array}_value", extents[lookup], taken))
        at_element[Index.of(lookup)] = Index.of(loop)
    parts = []

    def restated(node: Expression, is_inside: bool) -> Expression:
        reduces = isinstance(node, Reduction) and not scattered.isdisjoint(node.loops)
        node = node.with_children([restated(child, is_inside or reduces) for child in node.children])
        if reduces:
            own = node.free_loops.union(*(lookup.loops for lookup in meeting)) - scattered
            others = [Index.of(loop) for loop in statement.variables if loop in own]
            part = Access(program.new_tensor(f"{output.tensor}_met"), (*at_element, *others))
            program.scatters(part, extents)
            parts.append(Assignment(part, node))
            node = part
        return _with_subscripts(node, at_element) if isinstance(node, Access) and not is_inside else node

    right = restated(right, False)
    if (
        len(parts) == 1
        and isinstance(right, Access)
        and output.lookups == meeting
        and not (statement.summed_loops or is_rounded)
    ):
        return [Assignment(output, parts[0].right)]
    return [*parts, Assignment(_with_subscripts(output, at_element), right)]


def unshadowed(value: Expression, loops: Collection[str], program: Program) -> Expression:
    """Renames these loops in inner reductions. In a scatter, those would combine the points that meet."""
    taken = {*loops, *loops_of(value)}

    def with_own_loops(node: Expression) -> Expression:
        if not isinstance(node, Reduction):
            return node
        names = {
            loop: program.loop(loop, program.extents[loop], taken) for loop in node.loops if loop in loops
        }
        taken.update(names.values())
        return renamed(node, {loop: names.get(loop, loop) for loop in loops_of(node)})

    return rewritten(value, with_own_loops)


def _with_subscripts(access: Access, changes: Mapping[Index, Index]) -> Access:
    return Access(access.tensor, tuple(changes.get(index, index) for index in access.subscripts))
