"""Where the caller must act between a tree's nests, and whether a call can change a result's structure."""

from __future__ import annotations

from autotune.language.expression import Call, Expression, Guard, Stored, walk
from autotune.language.operators import OPERATORS
from autotune.nests import walking
from autotune.nests.tree import Fallback, Nest, Tree
from autotune.nests.values import IndexTest


def phases(tree: Tree) -> list[list[Nest]]:
    """Runs of nests that one native call does.

    A sparse result ends a phase: if it lacks room the phase is run again, and it may need converting for its
    readers. So does the last addition to a tensor in place, which must not be run again.
    """
    if len(tree.nests) == 1:
        return [list(tree.nests)]
    found: list[list[Nest]] = [[]]
    builds_sparse = any(t.storage.format for nest in tree.nests for t in walking.results(nest).values())
    for nest in tree.nests:
        if isinstance(nest, Fallback) and not found[-1]:
            found.pop()
        found[-1].append(nest)
        storages = [target.storage for target in walking.results(nest).values()]
        if builds_sparse and any(storage.format or storage.initialised for storage in storages):
            found.append([])
    return [nests for nests in found if nests]


def structure_is_fixed(tree: Tree) -> bool:
    """Whether the sparse operands' patterns alone decide where the results have entries."""
    nodes = (node for update in walking.updates(*tree.nests) for node in walk(update.value))
    return all(_reads_no_value(node.condition) for node in nodes if isinstance(node, Guard))


def _reads_no_value(condition: Expression) -> bool:
    if isinstance(condition, Call) and OPERATORS[condition.operator].takes_truth:
        return all(map(_reads_no_value, condition.arguments))
    return isinstance(condition, Stored | IndexTest)
