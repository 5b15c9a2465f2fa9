"""The iteration graph: an edge from u to v says that loop u must enclose loop v."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from functools import lru_cache
from itertools import pairwise, product
from random import Random

from autotune.ordering.uses import LevelUse, Use

Edge = tuple[str, str]


class Mask(Enum):
    """Which plain dense arrays give edges, as (inputs, output), in the order that the sorter tries."""

    DENSE_INPUTS_AND_OUTPUT = (True, True)
    DENSE_INPUTS = (True, False)
    DENSE_OUTPUT = (False, True)
    SPARSE_ONLY = (False, False)

    def admits(self, use: Use) -> bool:
        return use.format is not None or self.value[use.is_output]


@lru_cache(maxsize=4096)
def edges_of(use: Use, parallel: frozenset[str]) -> tuple[Edge, ...]:
    levels: list[LevelUse] = []
    for level in use.levels:
        repeated = (level.bare or level.split) and any(
            earlier.loops == level.loops and (earlier.bare or earlier.split) for earlier in levels
        )
        if level.loops and not repeated:
            levels.append(level)
    edges = [edge for earlier, later in pairwise(levels) for edge in _between(earlier, later, use, parallel)]
    return tuple((u, v) for u, v in dict.fromkeys(edges) if u != v)


def _between(earlier: LevelUse, later: LevelUse, use: Use, parallel: Collection[str]) -> Iterable[Edge]:
    if earlier.bare or later.bare:
        return product(earlier.loops, later.loops)
    if earlier.split and later.split and use.format:
        # The compound rule would put i.i outside i.o, and so leave BSR times CSR with no order at all.
        return [(earlier.loops[0], later.loops[0])]
    x, y = (
        next((loop for loop in reversed(level.loops) if loop not in parallel), level.loops[0])
        for level in (earlier, later)
    )
    before = [loop for loop in earlier.loops if loop != x]
    after = [loop for loop in later.loops if loop != y]
    return [(x, y), *product(before, [x]), *product(after, [y]), *product(before, after)]


class Graph:
    def __init__(self, loops: Sequence[str], edges: Iterable[Edge]) -> None:
        self.loops = tuple(loops)
        self.predecessors: dict[str, set[str]] = {loop: set() for loop in loops}
        for outer, inner in edges:
            self.predecessors[inner].add(outer)

    @staticmethod
    def of(loops: Sequence[str], uses: Iterable[Use], parallel: frozenset[str], mask: Mask) -> Graph:
        return Graph(loops, (edge for use in uses if mask.admits(use) for edge in edges_of(use, parallel)))

    def ready(self, placed: Collection[str]) -> list[str]:
        return [
            loop for loop in self.loops if loop not in placed and self.predecessors[loop].issubset(placed)
        ]

    @property
    def cyclic(self) -> bool:
        placed: set[str] = set()
        while ready := self.ready(placed):
            placed.update(ready)
        return len(placed) < len(self.loops)

    def topological_orders(self) -> Iterator[tuple[str, ...]]:
        return iter(()) if self.cyclic else self._completions(())

    def _completions(self, placed: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if len(placed) == len(self.loops):
            yield placed
        for loop in self.ready(placed):
            yield from self._completions((*placed, loop))

    def has_more_orders_than(self, limit: int) -> bool:
        """Counts by sets of placed loops, which is far quicker than listing."""
        ways = {frozenset[str](): 1}
        for _ in () if self.cyclic else self.loops:
            longer: dict[frozenset[str], int] = {}
            for placed, count in ways.items():
                for loop in self.ready(placed):
                    longer[placed | {loop}] = longer.get(placed | {loop}, 0) + count
            ways = longer
            if sum(ways.values()) > limit:
                return True
        return False

    def random_order(self, random: Random) -> tuple[str, ...]:
        placed: list[str] = []
        while ready := self.ready(placed):
            placed.append(random.choice(ready))
        return tuple(placed)
