"""Which tensors stand in an order's way, and how they are stored once converted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.errors import KernelError
from autotune.language import Kernel
from autotune.ordering.graph import Edge, edges_of
from autotune.ordering.uses import Use, uses_of


@dataclass(frozen=True)
class Candidate:
    """A loop order, outermost first, and the tensors that must be converted for it."""

    order: tuple[str, ...]
    convert: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ",".join(self.order) + (f" (converts {', '.join(self.convert)})" if self.convert else "")


@dataclass(frozen=True)
class Obstacle:
    use: Use
    reason: str
    removable: bool


def opening_edges(kernel: Kernel, output: Use) -> list[Edge]:
    """The loops of all but the last level of an output with a format must open the order."""
    if output.format is None:
        return []
    edges: list[Edge] = []
    later = list(kernel.loops)
    for loop in dict.fromkeys(loop for level in output.levels[:-1] for loop in level.loops):
        later.remove(loop)
        edges += [(loop, other) for other in later]
    return edges


def _broken(edges: Sequence[Edge], order: Sequence[str]) -> Edge | None:
    return next(((u, v) for u, v in edges if order.index(u) > order.index(v)), None)


def can_build(kernel: Kernel, output: Use, order: Sequence[str]) -> bool:
    """Whether the output can be appended to in this order, with at most a one-dimensional workspace."""
    return _broken(opening_edges(kernel, output), order) is None


def obstacles(kernel: Kernel, order: Sequence[str]) -> list[Obstacle]:
    found = []
    for use in uses_of(kernel):
        if use.format is None:
            continue
        if edge := _broken(edges_of(use, kernel.parallel), order):
            outer, inner = edge
            same_level = any({outer, inner} <= set(level.loops) for level in use.levels)
            cause = (
                f"{use.access} walks its windows by {outer}" if same_level else f"{use.tensor} stores {outer}"
            )
            removable = use.convertible and (
                use.is_output or not _broken(edges_of(use.following(order), kernel.parallel), order)
            )
            found.append(Obstacle(use, f"{inner} outside {outer}: {cause} first", removable))
        elif use.is_output and (edge := _broken(opening_edges(kernel, use), order)):
            reason = (
                f"{edge[1]} outside {edge[0]}: only the last level of {use.tensor} can be built under a sum"
            )
            found.append(Obstacle(use, reason, use.convertible))
    return found


def candidate_if_possible(kernel: Kernel, order: Sequence[str]) -> Candidate | None:
    found = obstacles(kernel, order)
    if not all(obstacle.removable for obstacle in found):
        return None
    return Candidate(tuple(order), tuple(dict.fromkeys(obstacle.use.tensor for obstacle in found)))


def candidate_for(kernel: Kernel, order: Sequence[str] | str | Candidate) -> Candidate:
    """The candidate that runs the loops in this order, converting what it must."""
    if isinstance(order, Candidate):
        order = order.order
    if isinstance(order, str):
        order = order.replace(",", " ").split()
    if not isinstance(order, Sequence) or sorted(map(str, order)) != sorted(kernel.loops):
        shown = ",".join(map(str, order)) if isinstance(order, Sequence) else repr(order)
        raise KernelError(f"The order {shown} must name each of the loops {','.join(kernel.loops)} once.")
    if candidate := candidate_if_possible(kernel, order):
        return candidate
    obstacle = next(obstacle for obstacle in obstacles(kernel, order) if not obstacle.removable)
    raise KernelError(
        f"The order {','.join(order)} has {obstacle.reason}, and {obstacle.use.tensor} cannot be converted."
    )


def converted_uses(kernel: Kernel, order: Sequence[str]) -> tuple[Use, ...]:
    """The inputs and the output as the loops meet them, after any conversion."""
    in_the_way = {obstacle.use for obstacle in obstacles(kernel, order)}
    return tuple(use.following(order) if use in in_the_way else use for use in uses_of(kernel))
