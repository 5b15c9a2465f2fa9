"""MLIR's sorter, with the choice among ready loops left to a strategy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from autotune.errors import KernelError
from autotune.frozen import frozen
from autotune.language.kernel import Kernel
from autotune.ordering.admissible import Candidate, can_build, joined, tidy_candidate
from autotune.ordering.graph import Graph, Mask
from autotune.ordering.spelling import statement_orders
from autotune.ordering.strategy import Choice
from autotune.ordering.uses import LevelUse, Use, uses_of

_RANKS = {"plain": 0, "dense": 0, "compressed": 1, "singleton": 2}
_OTHER_RANK = 3


@frozen
class Loop:
    name: str
    number: int
    parallel: bool


@frozen
class Step:
    """One step of the sort, as a strategy sees it."""

    kernel: Kernel
    offered: tuple[Loop, ...]
    """The ready parallel loops or, if there are none, the ready reductions, in the ready list's order."""
    placed: tuple[Loop, ...]
    uses: tuple[Use, ...]
    """The inputs from left to right, then the output."""
    graph: Graph

    @property
    def inputs(self) -> tuple[Use, ...]:
        return self.uses[:-1]

    def occurrences(self, loop: Loop) -> Iterator[tuple[Use, LevelUse]]:
        """Each subscript that holds the loop, in inputs and output alike."""
        return ((use, level) for use in self.uses for level in use.levels if loop.name in level.loops)

    def rank(self, loop: Loop) -> int:
        """0 for the bare subscript of a dense level, else 1 for compressed, 2 for singleton, or 3."""
        kinds = [level.kind for _, level in self.occurrences(loop) if level.bare]
        return min((_RANKS.get(kind, _OTHER_RANK) for kind in kinds), default=_OTHER_RANK)

    def in_degree(self, loop: Loop) -> int:
        return len(self.graph.predecessors[loop.name])

    def out_degree(self, loop: Loop) -> int:
        return sum(loop.name in predecessors for predecessors in self.graph.predecessors.values())


Rule = Callable[[Step], Loop]


@frozen
class Greedy:
    """A strategy that is confined to the sorter's ready list."""

    rule: Rule

    def __call__(self, choice: Choice) -> Candidate | None:
        return sort(choice.kernel, self.rule)


def greedy(rule: Rule) -> Greedy:
    """Makes a strategy of a function that chooses one loop from `step.offered`."""
    return Greedy(rule)


def sort(kernel: Kernel, rule: Rule) -> Candidate | None:
    """The pick of MLIR's procedure under this rule, or None where MLIR gives up."""
    if kernel.is_program:
        return joined(kernel, (sort(statement, rule) for statement in kernel.statements))
    uses = uses_of(kernel)
    if converts := _stored_graph(kernel, Mask.SPARSE_ONLY).cyclic:
        uses = _with_cycle_broken(kernel, uses, rule)
    for mask in Mask:
        graph = Graph.of(kernel, uses, mask) if converts else _stored_graph(kernel, mask)
        order = _sort_graph(kernel, uses, graph, rule)
        if order is not None and can_build(kernel, uses[-1], order):
            return tidy_candidate(kernel, order)
    return None


@lru_cache(maxsize=4096)
def _stored_graph(kernel: Kernel, mask: Mask) -> Graph:
    """With no tensor converted. Every rule sorts the same one."""
    return Graph.of(kernel, uses_of(kernel), mask)


def _with_cycle_broken(kernel: Kernel, uses: tuple[Use, ...], rule: Rule) -> tuple[Use, ...]:
    for number, use in enumerate(uses[:-1]):
        if use.convertible:
            before, after = uses[:number], uses[number + 1 :]
            graph = Graph.of(kernel, before + after, Mask.SPARSE_ONLY)
            if (order := _sort_graph(kernel, uses, graph, rule)) is not None:
                return (*before, use.following(order), *after)
    return uses


def _sort_graph(kernel: Kernel, uses: tuple[Use, ...], graph: Graph, rule: Rule) -> tuple[str, ...] | None:
    if graph.cyclic:
        return None
    loops = {name: Loop(name, number, name in kernel.parallel) for number, name in enumerate(kernel.loops)}
    placed: list[Loop] = []
    ready: list[Loop] = []
    for _ in loops:
        ready += [loops[name] for name in graph.ready([p.name for p in placed]) if loops[name] not in ready]
        offered = tuple([loop for loop in ready if loop.parallel] or ready)
        chosen = rule(Step(kernel, offered, tuple(placed), uses, graph))
        if chosen not in offered:
            raise KernelError(f"It chose {chosen!r}, which is not one of step.offered.")
        ready.remove(chosen)
        placed.append(chosen)
    return tuple(loop.name for loop in placed)


def reachable(kernel: Kernel, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates that some rule confined to the ready list would pick."""
    return [candidate for candidate in candidates if _aimed_pick(kernel, candidate.order) == candidate]


def _aimed_pick(kernel: Kernel, order: Sequence[str]) -> Candidate | None:
    return joined(kernel, map(sort, kernel.statements, map(_aiming_at, statement_orders(kernel, order))))


def _aiming_at(order: Sequence[str]) -> Rule:
    return lambda step: min(step.offered, key=lambda loop: order.index(loop.name))
