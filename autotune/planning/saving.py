"""Chooses which intermediates of a forward pass are saved for the backward pass."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import cache

from autotune.language.types import ElementType
from autotune.nests.loop import Extent, NestLoop
from autotune.nests.tree import Copy, Tree
from autotune.nests.values import Element, Storage
from autotune.planning.planner import Planner

# One that is more times the size of all the operands and results would decide the memory of a whole model.
_MOST_BYTES_SHARE = 4


def worth_saving(planner: Planner, needed: Collection[str], saveable: Collection[str]) -> tuple[str, ...]:
    """Of the `saveable` ones, those that cost less to write and read than to compute again from the inputs.

    The backward pass reads the `needed` ones itself.
    """
    problem, cost = planner.search.problem, planner.predicted_cost
    kernel, costs, statistics = problem.kernel, planner.statement_costs(), planner.statistics
    reads = {s.output.tensor: costs.keys() & set(s.inputs) for s in kernel.statements}

    def elements(tensor: str) -> int:
        return int(statistics[tensor].entries) if tensor in statistics else math.prod(problem.shapes[tensor])

    def size(tensor: str) -> int:
        return elements(tensor) * kernel.type_of(tensor).size

    @cache
    def sources(tensor: str) -> set[str]:
        return {tensor}.union(*map(sources, reads[tensor]))

    room = _MOST_BYTES_SHARE * sum(map(size, (*kernel.inputs, *kernel.outputs)))
    wanted, saved = set(needed), []
    for tensor in (tensor for tensor in reversed(reads) if tensor in wanted):
        keeping = cost.of_tree(Tree(problem, (_copy(elements(tensor), kernel.type_of(tensor)),)))
        if (
            tensor in saveable
            and size(tensor) <= room
            and keeping < sum(map(costs.__getitem__, sources(tensor)))
        ):
            saved.append(tensor)
        else:
            wanted |= reads[tensor]
    return tuple(reversed(saved))


def _copy(elements: int, type: ElementType) -> Copy:
    loop = NestLoop("element", Extent(max(1, elements)))
    source, target = (Storage(name, (loop.extent,), type, "temporary") for name in ("computed", "saved"))
    return Copy(Element.of(source, (loop.index,)), Element.of(target, (loop.index,)), (loop,))
