"""The iteration graph: an edge from u to v says that loop u must enclose loop v.

The edges are those of MLIR 22, except for constant subscripts, repeated loops and blocks. A recurrence
adds those of its dependences.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from functools import lru_cache
from itertools import product
from random import Random

from autotune.frozen import cached_property
from autotune.language.kernel import Kernel
from autotune.ordering.sweeps import dependence_edges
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
    if use.is_index_array and use.levels[-1].kind == "singleton":
        *own, value = use.levels
        return tuple(product([loop for level in own for loop in level.loops], value.loops))
    return tuple(dict.fromkeys(edges_between(use.levels, use.format is not None, parallel)))


def edges_between(levels: Iterable[LevelUse], sparse: bool, parallel: Collection[str]) -> Iterator[Edge]:
    """The edges that one tensor gives, if its levels are stored in this order."""
    seen: set[tuple[str, ...]] = set()
    earlier = None
    for level in levels:
        is_single = level.bare or level.split
        if not level.loops or (is_single and level.loops in seen):
            continue
        if is_single:
            seen.add(level.loops)
        if earlier:
            yield from ((u, v) for u, v in _between(earlier, level, sparse, parallel) if u != v)
        earlier = level


def _between(earlier: LevelUse, later: LevelUse, sparse: bool, parallel: Collection[str]) -> Iterable[Edge]:
    if earlier.bare or later.bare:
        return product(earlier.loops, later.loops)
    if earlier.split and later.split and sparse:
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
    """Inside, a set of loops is an integer with one bit for each loop's number."""

    def __init__(self, loops: Sequence[str], edges: Iterable[Edge]) -> None:
        self.loops = tuple(loops)
        self.predecessors: dict[str, set[str]] = {loop: set() for loop in loops}
        for outer, inner in edges:
            self.predecessors[inner].add(outer)
        self._bits = {loop: 1 << number for number, loop in enumerate(loops)}
        self._needs = [(loop, bit, self._set_of(self.predecessors[loop])) for loop, bit in self._bits.items()]
        self._ready: dict[int, list[str]] = {}

    @staticmethod
    def of(kernel: Kernel, uses: Iterable[Use], mask: Mask) -> Graph:
        stored = (edge for use in uses if mask.admits(use) for edge in edges_of(use, kernel.parallel))
        return Graph(kernel.loops, [*stored, *dependence_edges(kernel)])

    def ready(self, placed: Collection[str]) -> list[str]:
        """The loops that may come next, by number."""
        return list(self._ready_after(self._set_of(placed)))

    def _set_of(self, loops: Collection[str]) -> int:
        return sum(map(self._bits.__getitem__, loops))

    def _ready_after(self, placed: int) -> list[str]:
        if placed not in self._ready:
            left = ~placed
            self._ready[placed] = [
                loop for loop, bit, needs in self._needs if bit & left and not needs & left
            ]
        return self._ready[placed]

    @cached_property
    def cyclic(self) -> bool:
        placed = 0
        while ready := self._ready_after(placed):
            placed |= self._set_of(ready)
        return placed.bit_count() < len(self.loops)

    def topological_orders(self) -> Iterator[tuple[str, ...]]:
        pending: list[tuple[tuple[str, ...], int]] = [] if self.cyclic else [((), 0)]
        while pending:
            order, placed = pending.pop()
            if len(order) == len(self.loops):
                yield order
            pending += [
                ((*order, loop), placed | self._bits[loop]) for loop in self._ready_after(placed)[::-1]
            ]

    def count_orders(self, most: int) -> int:
        """How many orders there are, or some number past `most`. It counts by sets of placed loops."""
        ways = {} if self.cyclic else {0: 1}
        for _ in self.loops:
            longer: dict[int, int] = defaultdict(int)
            for placed, count in ways.items():
                for loop in self._ready_after(placed):
                    longer[placed | self._bits[loop]] += count
            ways = longer
            if sum(ways.values()) > most:
                break
        return sum(ways.values())

    def random_order(self, random: Random) -> tuple[str, ...]:
        order, placed = [], 0
        while ready := self._ready_after(placed):
            order.append(random.choice(ready))
            placed |= self._bits[order[-1]]
        return tuple(order)
