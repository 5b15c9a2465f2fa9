"""Lists a kernel's candidates."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import product
from random import Random

from autotune import limits
from autotune.errors import KernelError, LimitError
from autotune.frozen import frozen
from autotune.language.kernel import Kernel, require_kernel
from autotune.ordering.admissible import Candidate, candidate_if_possible, joined, tidy_candidate
from autotune.ordering.conversions import graph_with_all_converted, graphs_with_fewest_conversions
from autotune.ordering.graph import Graph
from autotune.ordering.lookups import grouped_by
from autotune.ordering.strategy import CONFINED, Choice, load_strategy
from autotune.ordering.uses import uses_of

# Past this many orders, a sample is drawn from the graph and the orders are never listed.
_LISTED_FOR_SAMPLING = 2_000


@frozen
class Pool:
    """The candidates that a choice is made from: all of them, or a seeded sample where they are too many."""

    candidates: tuple[Candidate, ...]
    complete: bool


def orders(kernel: Kernel, convert: bool = False) -> list[Candidate]:
    """The direct orders, their groupings and the confined strategies' picks. `convert` adds all others."""
    require_kernel(kernel)
    graphs = [_graphs(statement, convert) for statement in kernel.statements]
    most = limits.MAX_LISTED_ORDERS
    counts = [_count(own, most) for own in graphs]
    # Many orders differ only in where an index array is read, and count as one.
    if (max(counts) if kernel.lookups else math.prod(counts)) <= most:
        parts = [_listed(statement, own) for statement, own in zip(kernel.statements, graphs)]
        if math.prod(map(len, parts)) <= most:
            return _with_picks(kernel, _with_groupings(kernel, list(product(*parts))))
    raise LimitError(
        f"The kernel has more orders than the limit of {most:,} that can be listed. "
        "`autotune run` still measures a sample of them."
    )


def _with_groupings(kernel: Kernel, chosen: Sequence[Sequence[Candidate]]) -> Iterator[Candidate | None]:
    """These choices for the statements, as they are, and then all grouped by each index array."""
    yield from (joined(kernel, parts) for parts in chosen)
    for array in kernel.index_arrays:
        grouped = [cache(partial(grouped_candidate, statement, array)) for statement in kernel.statements]
        yield from (joined(kernel, (own(part) for own, part in zip(grouped, parts))) for parts in chosen)


def grouped_candidate(statement: Kernel, array: str, candidate: Candidate) -> Candidate | None:
    return candidate_if_possible(statement, grouped_by(statement, array, candidate.order))


def pool(kernel: Kernel, convert: bool = False) -> Pool:
    """Raises if the kernel has no order at all."""
    if not kernel.pinned:
        return _unpinned_pool(kernel, convert)
    # Kernels that differ only in their pins are equal, so a cache must never see a pinned one.
    unpinned = _unpinned_pool(kernel.replace(pinned=None), convert)
    return Pool(tuple(_with_picks(kernel, unpinned.candidates)), unpinned.complete)


@lru_cache(maxsize=1024)
def _unpinned_pool(kernel: Kernel, convert: bool) -> Pool:
    if not (kernel.is_program or kernel.lookups):
        return _statement_pool(kernel, convert, _LISTED_FOR_SAMPLING)
    share = _LISTED_FOR_SAMPLING // len(kernel.statements)
    pools = [_statement_pool(statement, convert, share) for statement in kernel.statements]
    parts = [own.candidates for own in pools]
    chosen: Iterable[Sequence[Candidate]] = product(*parts)
    if too_many := math.prod(map(len, parts)) > _LISTED_FOR_SAMPLING:
        random = Random(0)
        chosen = ([random.choice(part) for part in parts] for _ in range(share))
    found = _with_picks(kernel, _with_groupings(kernel, list(chosen)))
    return Pool(tuple(found), not too_many and all(own.complete for own in pools))


def _statement_pool(kernel: Kernel, convert: bool, most: int) -> Pool:
    graphs = _graphs(kernel, convert)
    if complete := _count(graphs, most) <= most:
        found = _listed(kernel, graphs)
    else:
        random = Random(0)
        drawn = (random.choice(graphs).random_order(random) for _ in range(most))
        found = _with_picks(kernel, (tidy_candidate(kernel, order) for order in drawn))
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


def confined_picks(kernel: Kernel) -> dict[str, Candidate | None]:
    if kernel.pinned:
        return dict.fromkeys(CONFINED, candidate_if_possible(kernel, kernel.pinned))
    return _sorted_picks(kernel)


@lru_cache(maxsize=1024)
def _sorted_picks(kernel: Kernel) -> dict[str, Candidate | None]:
    if kernel.is_program:
        picks = [confined_picks(statement) for statement in kernel.statements]
        return {name: joined(kernel, (own[name] for own in picks)) for name in CONFINED}
    return {name: load_strategy(name).pick(Choice(kernel)) for name in CONFINED}


def _graphs(statement: Kernel, convert: bool) -> list[Graph]:
    return [graph_with_all_converted(statement)] if convert else graphs_with_fewest_conversions(statement)


def _count(graphs: Iterable[Graph], most: int) -> int:
    """How many orders the graphs have, or some number past `most`."""
    total = 0
    for graph in graphs:
        if (total := total + graph.count_orders(most - total)) > most:
            break
    return total


def _listed(statement: Kernel, graphs: Iterable[Graph]) -> list[Candidate]:
    found = (order for graph in graphs for order in graph.topological_orders())
    return _with_picks(statement, (tidy_candidate(statement, order) for order in found))


def _with_picks(kernel: Kernel, found: Iterable[Candidate | None]) -> list[Candidate]:
    """Each candidate once, with the confined strategies' picks; those that convert least come first."""
    candidates = dict.fromkeys([*found, *confined_picks(kernel).values()])
    return sorted(filter(None, candidates), key=lambda candidate: len(candidate.convert))
