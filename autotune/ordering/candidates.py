"""Lists a kernel's candidates."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, islice
from random import Random

from autotune import limits
from autotune.errors import KernelError, LimitError
from autotune.language import Kernel
from autotune.ordering.admissible import Candidate, candidate_if_possible, opening_edges
from autotune.ordering.graph import Graph, edges_of
from autotune.ordering.strategy import CONFINED, Choice, load_strategy
from autotune.ordering.uses import uses_of

# Past this many orders, a sample is drawn from the graph and the orders are never listed.
_LISTED_FOR_SAMPLING = 2_000
_MOST_CONVERSION_SETS = 5_000


@dataclass(frozen=True)
class Pool:
    """The candidates that a choice is made from: all of them, or a seeded sample where they are too many."""

    candidates: tuple[Candidate, ...]
    complete: bool


def orders(kernel: Kernel, convert: bool = False) -> list[Candidate]:
    """The direct orders and the confined strategies' picks; with `convert`, all converting orders too."""
    require_kernel(kernel)
    graphs = _graphs(kernel, convert)
    if any(graph.has_more_orders_than(limits.MAX_LISTED_ORDERS) for graph in graphs):
        raise LimitError(
            f"The kernel has more orders than the limit of {limits.MAX_LISTED_ORDERS:,} that can be listed. "
            "`autotune run` still measures a sample of them."
        )
    return _gathered(kernel, (order for graph in graphs for order in graph.topological_orders()))


def require_kernel(kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        raise KernelError(f"Expected a Kernel, not {kernel!r}. Make one with autotune.Kernel or load_kernel.")


@lru_cache(maxsize=1024)
def pool(kernel: Kernel, convert: bool = False) -> Pool:
    graphs = _graphs(kernel, convert)
    if complete := not any(graph.has_more_orders_than(_LISTED_FOR_SAMPLING) for graph in graphs):
        found = orders(kernel, convert)
    else:
        random = Random(0)
        found = _gathered(
            kernel, (random.choice(graphs).random_order(random) for _ in range(_LISTED_FOR_SAMPLING))
        )
    if not found:
        fixed = dict.fromkeys(
            str(use.access) for use in uses_of(kernel) if use.format and not use.convertible
        )
        raise KernelError(
            f"The kernel has no loop order: none follows the storage of {' and '.join(fixed)}. "
            "An operand that is blocked, structured or batched, or has a compound subscript, is never "
            "converted. Use another format."
        )
    return Pool(tuple(found), complete)


def sample(candidates: Sequence[Candidate], picks: Iterable[Candidate | None], most: int) -> list[Candidate]:
    """Every pick, and a seeded sample of the others up to `most` in all."""
    kept = list(dict.fromkeys(pick for pick in picks if pick))
    others = [candidate for candidate in candidates if candidate not in kept]
    return kept + Random(0).sample(others, max(0, min(len(others), most - len(kept))))


@lru_cache(maxsize=1024)
def confined_picks(kernel: Kernel) -> dict[str, Candidate | None]:
    return {name: load_strategy(name).pick(Choice(kernel)) for name in CONFINED}


def _gathered(kernel: Kernel, found: Iterable[tuple[str, ...]]) -> list[Candidate]:
    candidates = [
        *(candidate_if_possible(kernel, order) for order in found),
        *confined_picks(kernel).values(),
    ]
    return sorted(filter(None, dict.fromkeys(candidates)), key=lambda candidate: len(candidate.convert))


def _graphs(kernel: Kernel, convert: bool) -> list[Graph]:
    """Graphs whose topological orders are the direct orders or else those with the fewest conversions."""
    tensors = list(dict.fromkeys(use.tensor for use in uses_of(kernel) if use.convertible))
    for count in () if convert else range(len(tensors) + 1):
        freed_sets = islice(combinations(tensors, count), _MOST_CONVERSION_SETS)
        graphs = [graph for freed in freed_sets if not (graph := _graph_without(kernel, freed)).cyclic]
        if any(candidate_if_possible(kernel, order) for graph in graphs for order in _first_orders(graph)):
            return graphs
    return [_graph_without(kernel, tensors)]


def _first_orders(graph: Graph) -> Iterator[tuple[str, ...]]:
    return islice(graph.topological_orders(), _LISTED_FOR_SAMPLING)


def _graph_without(kernel: Kernel, freed: Sequence[str]) -> Graph:
    held = [use for use in uses_of(kernel) if use.format and not (use.tensor in freed and use.convertible)]
    edges = [edge for use in held for edge in edges_of(use, kernel.parallel)]
    edges += [edge for use in held if use.is_output for edge in opening_edges(kernel, use)]
    return Graph(kernel.loops, edges)
