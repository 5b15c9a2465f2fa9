"""Sums a product of many fields one loop at a time, in the order with the least estimated work."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from autotune.measure.reference.fields import Field
from autotune.measure.reference.products import nothing, summed_product


class Outline(NamedTuple):
    """What the estimates know of a field."""

    rows: float
    listed: Mapping[str, float]
    """For each listed loop, at most how many different coordinates it has."""
    dense: Mapping[str, int]

    @property
    def loops(self) -> set[str]:
        return {*self.listed, *self.dense}

    @property
    def size(self) -> float:
        return self.rows * math.prod(self.dense.values())


class Contraction(NamedTuple):
    """Replaces the fields with these numbers by their summed product, which goes last."""

    members: list[int]
    result: Outline
    work: float

    def applied(self, outlines: Sequence[Outline]) -> list[Outline]:
        return [*(each for number, each in enumerate(outlines) if number not in self.members), self.result]


def contracted(fields: Sequence[Field], kept: Collection[str], extents: Mapping[str, int]) -> Field:
    """The product, part by part, summed over every loop outside `kept`."""
    for step in planned(fields, kept, extents):
        if any(field.size == 0 for field in fields):
            return nothing(fields, kept)
        product = summed_product([fields[number] for number in step.members], step.result.loops)
        fields = [*(field for number, field in enumerate(fields) if number not in step.members), product]
    return fields[0]


def planned(fields: Sequence[Field], kept: Collection[str], extents: Mapping[str, int]) -> list[Contraction]:
    """Each step is the one that is cheapest together with a greedy finish."""
    outlines = [
        Outline(f.rows, {loop: max(1, min(f.rows, extents[loop])) for loop in f.columns}, f.dense)
        for f in fields
    ]
    steps: list[Contraction] = []
    while not steps or len(outlines) > 1:
        choices = list(_choices(outlines, kept))
        if choices[1:]:
            choices.sort(key=lambda step: step.work + _greedy_work(step.applied(outlines), kept))
        steps.append(choices[0])
        outlines = choices[0].applied(outlines)
    return steps


def _greedy_work(outlines: Sequence[Outline], kept: Collection[str]) -> float:
    work = 0.0
    while len(outlines) > 1:
        step = min(_choices(outlines, kept), key=lambda step: step.work)
        work, outlines = work + step.work, step.applied(outlines)
    return work


def _choices(outlines: Sequence[Outline], kept: Collection[str]) -> Iterator[Contraction]:
    """For each summed loop, the fields that have it and those that add no loop, with and without masks."""
    loops = [outline.loops for outline in outlines]
    groups = []
    for summed in sorted(set().union(*loops).difference(kept)):
        reached = set().union(*(each for each in loops if summed in each))
        inside = [number for number, each in enumerate(loops) if each <= reached]
        masks = [number for number, each in enumerate(outlines) if len(reached & each.listed.keys()) > 1]
        groups += [tuple(inside), tuple(sorted({*inside, *masks}))]
    for members in dict.fromkeys(groups or [tuple(range(len(outlines)))]):
        needed = set(kept).union(*(each for number, each in enumerate(loops) if number not in members))
        yield _step(outlines, list(members), needed)


def _step(outlines: Sequence[Outline], members: list[int], needed: Collection[str]) -> Contraction:
    """The estimates take the coordinates of different fields to be independent."""
    group = [outlines[number] for number in members]
    uses = Counter(loop for outline in group for loop in outline.listed)
    listed = {loop: max(outline.listed.get(loop, 1) for outline in group) for loop in uses}
    dense = {loop: n for outline in group for loop, n in outline.dense.items() if loop not in listed}
    logarithm = sum(math.log(max(1, outline.rows)) for outline in group)
    matches = math.exp(min(300, logarithm - sum((uses[v] - 1) * math.log(n) for v, n in listed.items())))
    kept = {loop: n for loop, n in listed.items() if loop in needed}
    rows = max(1.0, min(matches, math.prod(kept.values())))
    result = Outline(rows, kept, {loop: n for loop, n in dense.items() if loop in needed})
    read = sum(outline.rows for outline in group)
    return Contraction(members, result, read + max(1.0, matches) * math.prod(dense.values()) + result.size)
