"""Finds the fewest tensors whose conversion leaves a statement with an order."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import combinations, islice
from random import Random

from autotune.language.kernel import Kernel
from autotune.ordering.admissible import candidate_if_possible, constraints
from autotune.ordering.graph import Edge, Graph
from autotune.ordering.sweeps import dependence_edges

# The problem is NP-hard, so sets are tried by rising size only up to this many, and then found greedily.
_MOST_SETS = 600
_GREEDY_TRIES = 8
_MOST_ORDERS_TRIED = 2_000


def graph_with_all_converted(statement: Kernel) -> Graph:
    edges = _Edges(statement)
    return edges.graph_without(edges.by_tensor)


def graphs_with_fewest_conversions(statement: Kernel) -> list[Graph]:
    """Graphs whose topological orders are the direct orders or, if there are none, convert least."""
    edges = _Edges(statement)
    if not (loosest := edges.graph_without(edges.by_tensor)).cyclic:
        for converted_sets in _by_rising_size(edges):
            graphs = [graph for graph in map(edges.graph_without, converted_sets) if not graph.cyclic]
            if _has_candidate(statement, graphs):
                return graphs
    return [loosest]


class _Edges:
    """A statement's edges, by the tensor whose conversion removes them."""

    def __init__(self, statement: Kernel) -> None:
        self._loops = statement.loops
        self._fixed: set[Edge] = set(dependence_edges(statement))
        self.by_tensor: dict[str, set[Edge]] = {}
        for use, edges in constraints(statement):
            (self.by_tensor.setdefault(use.tensor, set()) if use.convertible else self._fixed).update(edges)

    def graph_without(self, converted: Collection[str]) -> Graph:
        held = (edges for tensor, edges in self.by_tensor.items() if tensor not in converted)
        return Graph(self._loops, self._fixed.union(*held))


def _by_rising_size(edges: _Edges) -> Iterator[Iterable[Collection[str]]]:
    tensors, tried = list(edges.by_tensor), 0
    for size in range(len(tensors) + 1):
        if (tried := tried + math.comb(len(tensors), size)) > _MOST_SETS:
            random = Random(0)
            found = dict.fromkeys(_greedy_set(edges, random) for _ in range(_GREEDY_TRIES))
            least = min(map(len, found))
            yield [converted for converted in found if len(converted) == least]
            return
        yield combinations(tensors, size)


def _greedy_set(edges: _Edges, random: Random) -> frozenset[str]:
    """Starts with every tensor converted, and takes back in random order each one that closes no cycle."""
    converted = frozenset(edges.by_tensor)
    for tensor in random.sample(list(edges.by_tensor), len(converted)):
        if not edges.graph_without(converted - {tensor}).cyclic:
            converted -= {tensor}
    return converted


def _has_candidate(statement: Kernel, graphs: Collection[Graph]) -> bool:
    """An order may yet break a dependence, or a converted tensor may not follow its blocks."""
    return any(
        candidate_if_possible(statement, order)
        for graph in graphs
        for order in islice(graph.topological_orders(), _MOST_ORDERS_TRIED // len(graphs))
    )
