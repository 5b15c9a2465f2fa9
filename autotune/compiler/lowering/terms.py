"""The right side as it is lowered: each access is a cursor that descends, and at last becomes a value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from autotune.compiler.lowering.levels import Dense, Level, Position, Tensor
from autotune.language.index import Index
from autotune.loops.arithmetic import all_of, any_of, select, subtract
from autotune.loops.ir import TRUE, Buffer, Const, Expr, Load


@dataclass(frozen=True)
class WindowStarts:
    """Where the current window starts in one level, under each parent from the position `first` on."""

    depth: int
    places: Buffer
    first: Expr | None
    """None where the window has one parent."""

    def of(self, parent: Position) -> Expr:
        return Load(self.places, subtract(parent.at, self.first) if self.first else Const(0))


@dataclass(frozen=True)
class Cursor:
    number: int
    tensor: Tensor
    indices: tuple[Index, ...]
    """The coordinate in each level."""
    guards: tuple[tuple[Index, int], ...] = ()
    """Indices that must be at least 0 and below a bound; elsewhere the access falls in a view's padding."""
    depth: int = 0
    position: Position = Position()
    present: Expr = TRUE
    sought: Expr | None = None
    """Where the walk of the next level starts, if that was found ahead of its loop."""
    windows: tuple[WindowStarts, ...] = ()

    @property
    def window(self) -> WindowStarts | None:
        """That of the next level."""
        return next((starts for starts in self.windows if starts.depth == self.depth), None)

    @property
    def ahead(self) -> list[tuple[Level, Index]]:
        return list(zip(self.tensor.levels, self.indices))[self.depth :]

    @property
    def dense(self) -> bool:
        """Whether every element that is left to reach is there."""
        return not self.guards and all(isinstance(level, Dense) for level, _ in self.ahead)

    def descended(self, position: Position, present: Expr | None = None) -> Cursor:
        return replace(
            self, depth=self.depth + 1, position=position, present=present or self.present, sought=None
        )


@dataclass(frozen=True)
class Value:
    """Code branches on `present`. It only masks by `real`, which changes from lane to lane."""

    expr: Expr
    present: Expr = TRUE
    real: Expr = TRUE

    @property
    def masked(self) -> Expr:
        return select(self.real, self.expr)

    @property
    def or_zero(self) -> Expr:
        return select(all_of(self.present, self.real), self.expr)


@dataclass(frozen=True)
class Multiply:
    children: tuple[Node, ...]


@dataclass(frozen=True)
class Add:
    children: tuple[Node, ...]


@dataclass(frozen=True)
class Term:
    """A part of the whole sum, with the reduction loops that it is summed over."""

    body: Node
    summed: frozenset[str]


Leaf = Cursor | Value
Node = Leaf | Multiply | Add | Term


def children(node: Node) -> tuple[Node, ...]:
    return (
        (node.body,) if isinstance(node, Term) else node.children if isinstance(node, Multiply | Add) else ()
    )


def cursors(node: Node) -> Iterator[Cursor]:
    if isinstance(node, Cursor):
        yield node
    for child in children(node):
        yield from cursors(child)


def terms(node: Node) -> list[Term]:
    return [node] if isinstance(node, Term) else [term for child in children(node) for term in terms(child)]


def factors(node: Node) -> tuple[Node, ...]:
    return node.children if isinstance(node, Multiply) else (node,)


def product(parts: tuple[Node, ...] | list[Node]) -> Node:
    flat = tuple(factor for part in parts for factor in factors(part))
    return flat[0] if len(flat) == 1 else Multiply(flat)


def rewritten(node: Node, change: Callable[[Leaf], Node | None]) -> Node | None:
    """Changes each leaf. None is a structural zero, which takes its products with it."""
    match node:
        case Term(body, summed):
            return (changed := rewritten(body, change)) and Term(changed, summed)
        case Multiply(parts) | Add(parts):
            kept = tuple(filter(None, (rewritten(part, change) for part in parts)))
            if isinstance(node, Multiply):
                return product(kept) if len(kept) == len(parts) else None
            return Add(kept) if len(kept) > 1 else next(iter(kept), None)
    return change(node)


def replaced(node: Node, by_number: Mapping[int, Node | None]) -> Node:
    changed = rewritten(
        node, lambda leaf: by_number.get(leaf.number, leaf) if isinstance(leaf, Cursor) else leaf
    )
    assert changed is not None
    return changed


def presence(node: Node, overrides: Mapping[int, Expr] | None = None) -> Expr:
    """Whether the node can be nonzero: a product needs all of its parts, and a sum any."""
    if isinstance(node, Cursor) and overrides and node.number in overrides:
        return overrides[node.number]
    if isinstance(node, Cursor | Value):
        return node.present
    return (any_of if isinstance(node, Add) else all_of)(
        *(presence(child, overrides) for child in children(node))
    )


def assuming_present(node: Node) -> Node:
    """Clears the flags that must hold wherever the whole node is present."""
    match node:
        case Cursor() | Value():
            return replace(node, present=TRUE)
        case Term(body, summed):
            return Term(assuming_present(body), summed)
        case Multiply(parts):
            return Multiply(tuple(map(assuming_present, parts)))
    return node
