"""Fits a recurrence to a loop order, as Allen and Kennedy's algorithm does.

Equations on a cycle of dependences share their outermost loops. Such a loop, a *sweep*, runs in the direction
that keeps the dependences. Inside it, those that it carries are gone, and so on until no cycle is left.
In the order `k,i` of a triangular solve, the sum's `k` is shared with the output's `i`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count, islice, permutations
from typing import NamedTuple

from autotune.frozen import replace
from autotune.language.dependences import (
    Dependence,
    Direction,
    dependences_of,
    is_orderable,
    reads_of_output,
    shared_loop,
)
from autotune.language.dimensions import unlinked_dimensions
from autotune.language.equations import Equation
from autotune.language.expression import Access, Call, LoopIndex
from autotune.language.kernel import Kernel
from autotune.ordering.lookups import groupings, with_missing_lookups

_MOST_PERMUTATIONS = 24


class Sweep(NamedTuple):
    number: int
    loop: str
    """Of the loops that it runs, the first in the order."""
    direction: Direction


class Placement(NamedTuple):
    """An equation, in the order in which they run."""

    equation: Equation
    order: tuple[str, ...]
    """Of all the statement's loops."""
    sweeps: tuple[Sweep, ...] = ()
    """They run the first of its own loops."""
    is_split: bool = False
    """Whether the last of them keeps to one side of the diagonal, for all its equations."""

    @property
    def loops(self) -> list[str]:
        return [loop for loop in self.order if loop in self.equation.loops]


class Conflict(NamedTuple):
    reason: str


@lru_cache(maxsize=4096)
def placements_for(statement: Kernel, order: tuple[str, ...]) -> tuple[Placement, ...] | Conflict:
    if grouped := groupings(statement, order):
        return Conflict(f"{min(grouped)} grouped: a recurrence can only walk an index array")
    for (outer, inner), read in dependence_edges(statement).items():
        if order.index(outer) > order.index(inner):
            return Conflict(f"{inner} outside {outer}: {read} would be read before it is final")
    *partials, final = statement.equations
    conflicts = []
    for pieces in _ways_to_finish(statement, final, order):
        try:
            return tuple(
                _Fitting(statement, [*(Placement(e, order) for e in partials), *pieces], order).run()
            )
        except _Unordered as unordered:
            conflicts.append(Conflict(str(unordered)))
    return conflicts[0]


@lru_cache(maxsize=1024)
def dependence_edges(statement: Kernel) -> dict[tuple[str, str], Access]:
    """The pairs of the output's loops that can be nested only one way, each with a read that needs it."""
    if not statement.recurs:
        return {}
    equations, edges = statement.equations, {}
    reads = reads_of_output(equations)
    for outer, inner in permutations(statement.output.loops, 2):
        failing = (
            n for n in range(len(reads)) if not is_orderable(reads[: n + 1], equations, (inner, outer))
        )
        if (number := next(failing, None)) is not None:
            edges[outer, inner] = reads[number].read
    return edges


def directions(statement: Kernel, order: tuple[str, ...]) -> dict[str, Direction]:
    """Of the loops that must run one way."""
    placements = placements_for(statement, order) if statement.recurs else ()
    assert not isinstance(placements, Conflict)
    sweeps = sorted({sweep for placement in placements for sweep in placement.sweeps})
    return {sweep.loop: sweep.direction for sweep in sweeps if sweep.direction != "any"}


def _ways_to_finish(statement: Kernel, final: Equation, order: tuple[str, ...]) -> Iterator[list[Placement]]:
    """The output's loops that a reduction encloses may finish its elements in another order.

    A right-looking LU finishes a row and a column in each step, so the output may also be cut in two.
    """
    reduced = {loop for e in statement.equations if e.reduction for loop in e.reduction.loops}
    plain = [loop for loop in order if loop not in statement.lookups]
    first = next((place for place, loop in enumerate(plain) if loop in reduced), len(plain))
    free = [loop for loop in plain[first:] if loop in final.loops]

    def placed(loops: Sequence[str], *conditions: Call) -> Placement:
        moved = iter(loops)
        own = with_missing_lookups(statement, [next(moved) if loop in free else loop for loop in plain])
        return Placement(replace(final, conditions=(*final.conditions, *conditions)), own)

    yield [Placement(final, order)]
    for loops in islice(permutations(free), 1, _MOST_PERMUTATIONS):
        yield [placed(loops)]
    for a, b in permutations(free, 2):
        sides, rest = (LoopIndex(a), LoopIndex(b)), [loop for loop in free if loop not in (a, b)]
        for along_a, along_b in (("<=", ">"), (">=", "<")):
            yield [placed([a, b, *rest], Call(along_a, sides)), placed([b, a, *rest], Call(along_b, sides))]


class _Unordered(Exception):
    pass


class _Fitting:
    def __init__(self, statement: Kernel, placements: list[Placement], order: tuple[str, ...]) -> None:
        self._placements, self._order, self._output = placements, order, statement.output.tensor
        self._groups, self._numbers = unlinked_dimensions(statement).groups, count()

    def run(self) -> Iterator[Placement]:
        equations = [placement.equation for placement in self._placements]
        return self._within((), list(range(len(equations))), dependences_of(equations))

    def _within(
        self, sweeps: tuple[Sweep, ...], members: list[int], dependences: list[Dependence]
    ) -> Iterator[Placement]:
        for component in _components(members, dependences):
            if cycle := [d for d in dependences if d.writer in component and d.reader in component]:
                sweep, inside = self._shared(component, cycle, len(sweeps))
                yield from self._within((*sweeps, sweep), component, inside)
            else:
                yield self._placements[component[0]]._replace(sweeps=sweeps)

    def _shared(
        self, members: list[int], cycle: list[Dependence], depth: int
    ) -> tuple[Sweep, list[Dependence]]:
        loops = [[*placement.loops, ""][min(depth, len(placement.loops))] for placement in self._placements]
        own = {loops[member] for member in members}
        have_one_extent = "" not in own and len({self._groups[loop] for loop in own}) == 1
        if have_one_extent and (shared := shared_loop(cycle, loops)):
            direction = "forward" if shared[0] == "any" and len(own) > 1 else shared[0]
            return Sweep(next(self._numbers), min(own, key=self._order.index), direction), shared[1]
        reads = [each for each in cycle if each.read.tensor == self._output]
        late = (d for d in reads if "" not in own and d.where(loops[d.writer], ">", loops[d.reader]))
        raise _Unordered(f"{next(late, reads[0]).read} read before it is final")


def _components(members: list[int], dependences: list[Dependence]) -> list[list[int]]:
    """The strongly connected ones, each after those that it depends on."""
    needs = {member: {member, *(d.writer for d in dependences if d.reader == member)} for member in members}
    for through in members:
        needs = {member: own | needs[through] if through in own else own for member, own in needs.items()}
    ordered = sorted(members, key=lambda member: len(needs[member]))
    groups = dict.fromkeys(frozenset(needs[member]) for member in ordered)
    return [[member for member in members if needs[member] == group] for group in groups]
