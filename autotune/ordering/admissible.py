"""Which tensors stand in an order's way, and how they are stored once converted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from autotune.errors import KernelError
from autotune.frozen import frozen, replace
from autotune.language.kernel import Kernel
from autotune.ordering.graph import Edge, edges_between, edges_of
from autotune.ordering.lookups import groupings, with_lookups_placed
from autotune.ordering.spelling import Order, joined_order, read_order, statement_orders
from autotune.ordering.sweeps import Conflict, placements_for
from autotune.ordering.uses import Use, uses_of


@frozen
class Candidate:
    """A loop order, outermost first, and the tensors that must be converted for it."""

    order: tuple[str, ...]
    convert: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ",".join(self.order) + (f" (converts {', '.join(self.convert)})" if self.convert else "")


@frozen
class Obstacle:
    use: Use | None
    """None for a dependence."""
    reason: str
    removable: bool


def opening_edges(kernel: Kernel, output: Use) -> list[Edge]:
    """The loops of all but the last level of an output with a format must open the order."""
    if output.format is None or kernel.recurs:
        return []
    edges: list[Edge] = []
    later = list(kernel.loops)
    for loop in dict.fromkeys(loop for level in output.levels[:-1] for loop in level.loops):
        later.remove(loop)
        edges += [(loop, other) for other in later]
    return edges


@lru_cache(maxsize=1024)
def constraints(kernel: Kernel) -> tuple[tuple[Use, tuple[Edge, ...]], ...]:
    """A statement's uses that have a format, each with the edges that a direct order must keep."""
    return tuple(
        (use, (*edges_of(use, kernel.parallel), *(opening_edges(kernel, use) if use.is_output else ())))
        for use in dict.fromkeys(uses_of(kernel))
        if use.format
    )


def _broken(edges: Iterable[Edge], order: Sequence[str]) -> Edge | None:
    for outer, inner in edges:
        if order.index(outer) > order.index(inner):
            return outer, inner
    return None


def can_build(kernel: Kernel, output: Use, order: Sequence[str]) -> bool:
    """Whether the output can be appended to in this order, with at most a one-dimensional workspace."""
    return _broken(opening_edges(kernel, output), order) is None


def _in_the_way(kernel: Kernel, order: Sequence[str]) -> Iterator[tuple[Use, Edge]]:
    for use, edges in constraints(kernel):
        if edge := _broken(edges, order):
            yield use, edge


def _removable(kernel: Kernel, use: Use, order: Sequence[str]) -> bool:
    """Whether a conversion makes the tensor follow the order. A level over two block loops may not."""
    if not use.convertible or use.is_output or not kernel.blocks:
        return use.convertible
    levels = (use.levels[depth] for depth in use.depths_following(order))
    return not _broken(edges_between(levels, True, kernel.parallel), order)


def _reason(kernel: Kernel, use: Use, edge: Edge) -> str:
    outer, inner = edge
    if edge not in edges_of(use, kernel.parallel):
        cause = f"only the last level of {use.tensor} can be built under a sum"
    elif use.is_index_array:
        cause = f"the index array {use.tensor} gives {inner} from {outer}"
    elif any({outer, inner} <= set(level.loops) for level in use.levels):
        cause = f"{use.access} walks its windows by {outer} first"
    else:
        cause = f"{use.tensor} stores {outer} first"
    return f"{inner} outside {outer}: {cause}"


def obstacles(kernel: Kernel, order: Sequence[str]) -> list[Obstacle]:
    if kernel.is_program:
        return [
            replace(obstacle, reason=f"in the statement for {statement.output.tensor}, {obstacle.reason}")
            for statement, own in zip(kernel.statements, statement_orders(kernel, order))
            for obstacle in obstacles(statement, own)
        ]
    if isinstance(orders := _orders_run(kernel, order), Conflict):
        return [Obstacle(None, orders.reason, False)]
    return [
        Obstacle(use, _reason(kernel, use, edge), _removable(kernel, use, own))
        for own in orders
        for use, edge in _in_the_way(kernel, own)
    ]


def _orders_run(statement: Kernel, order: Sequence[str]) -> Iterable[Sequence[str]] | Conflict:
    """A recurrence may finish its elements in orders of their own."""
    if not statement.recurs:
        return [order]
    if isinstance(placements := placements_for(statement, tuple(order)), Conflict):
        return placements
    return dict.fromkeys([tuple(order), *(placement.order for placement in placements)])


def candidate_if_possible(kernel: Kernel, order: Sequence[str]) -> Candidate | None:
    if kernel.is_program:
        return joined(kernel, map(candidate_if_possible, kernel.statements, statement_orders(kernel, order)))
    convert: dict[str, None] = {}
    if isinstance(orders := _orders_run(kernel, order), Conflict):
        return None
    for own in orders:
        for use, _ in _in_the_way(kernel, own):
            if not _removable(kernel, use, own):
                return None
            convert[use.tensor] = None
    return Candidate(tuple(order), tuple(convert))


def tidy_candidate(statement: Kernel, order: Sequence[str]) -> Candidate | None:
    """As `candidate_if_possible`, but with its index arrays read in their best places, where that is free."""
    candidate = candidate_if_possible(statement, order)
    if not (candidate and statement.lookups):
        return candidate
    tidy = candidate_if_possible(statement, placed := with_lookups_placed(statement, order))
    groups_less = groupings(statement, placed) < groupings(statement, order)
    return tidy if tidy and (groups_less or set(tidy.convert) <= set(candidate.convert)) else candidate


def joined(kernel: Kernel, parts: Iterable[Candidate | None]) -> Candidate | None:
    """The kernel's candidate, from one for each statement. None if any is None."""
    found = [part for part in parts if part]
    if len(found) < len(kernel.statements):
        return None
    convert = dict.fromkeys(tensor for part in found for tensor in part.convert)
    return Candidate(joined_order(kernel, [part.order for part in found]), tuple(convert))


def candidate_for(kernel: Kernel, order: Order | Candidate) -> Candidate:
    """The candidate that runs the loops in this order, converting what it must."""
    loops = read_order(kernel, order.order if isinstance(order, Candidate) else order)
    if candidate := candidate_if_possible(kernel, loops):
        return candidate
    obstacle = next(obstacle for obstacle in obstacles(kernel, loops) if not obstacle.removable)
    fixed = f", and {obstacle.use.tensor} cannot be converted" if obstacle.use else ""
    raise KernelError(f"The order {','.join(loops)} has {obstacle.reason}{fixed}.")


def converted_uses(kernel: Kernel, order: Sequence[str]) -> tuple[Use, ...]:
    """The uses as the loops meet them, after any conversion."""
    converts = []
    for statement, own in zip(kernel.statements, statement_orders(kernel, order)):
        in_the_way = {use for use, _ in _in_the_way(statement, own)}
        converts += [use in in_the_way for use in uses_of(statement)]
    return tuple(use.following(order) if convert else use for use, convert in zip(uses_of(kernel), converts))
