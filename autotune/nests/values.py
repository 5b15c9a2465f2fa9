"""The values that the nest tree computes: the language's expressions, with leaves that know their storage.

Products are kept flat: `v if c` is `v * when(c)`, and `a / b` is `a * divisor(b)`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import field
from typing import Literal, Self

from autotune.frozen import cached_property, frozen, replace
from autotune.language.absence import Present, absence_causes, needed_accesses
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Number,
    Precedence,
    Product,
    Stored,
    multiply,
    rewritten,
    walk,
)
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.language.operators import Cost, cost_of
from autotune.language.types import TYPES, ElementType
from autotune.levels.base import Level
from autotune.levels.tensor import kinds_of
from autotune.nests.loop import Extent
from autotune.ordering.uses import level_indices

ZERO, ONE = Number(0), Number(1)
COUNT = TYPES["i64"]
Kept = Literal["fused", "row", "whole"]
# Below this many elements or iterations, the work is over before the other threads wake.
WORTH_SHARING = 4096


@frozen
class Storage:
    """One tensor's arrays in one format. A tensor that is read in two formats has two."""

    name: str
    shape: tuple[Extent, ...]
    type: ElementType
    role: Literal["input", "output", "temporary"]
    format: Format | None = None
    kept: Kept = "fused"
    """Asks fusion to keep at least this much of a temporary. In a finished tree, its shape tells."""
    regrouped: bool = False
    """It holds some factors of a product. It has one reader."""
    flagged: bool = False
    """A dense temporary with a flag for each element, which is false where the element is absent."""
    initialised: bool = False
    """It needs no clearing: it is added to in place, or the tree resets the elements that it uses."""
    masks: tuple[Element, ...] = field(default=(), compare=False)
    """For a fused temporary, the sparse elements without which it is neither written nor read."""
    pattern: Element | None = None
    """For a sparse result, the operand whose entries it has."""
    in_order: bool = True
    """False for a sparse result whose entries come in any order. Unless `inspected`, they are then sorted."""
    inspected: bool = False
    """A sparse result whose structure is found once, when the operands are bound."""
    ranks: int = 1
    """For a `max`: each element keeps so many of its largest values, and reads as the least of them."""
    recurs: bool = False
    """A recurrence reads and writes it in place. If it is sparse, guards by its `pattern` list its loops."""

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def dense_bytes(self) -> int:
        return math.prod(extent.sample for extent in self.shape) * self.type.size * self.ranks

    def shared_by(self, threads: int) -> int:
        """How many of these threads are worth waking to clear or copy it."""
        return threads if math.prod(extent.sample for extent in self.shape) >= WORTH_SHARING else 1


@frozen
class Element(Access):
    """An access to storage. Its subscripts are in terms of the tree's loops, with any views applied."""

    storage: Storage
    levels: tuple[Index, ...]
    """The coordinate in each level of the format."""
    bounds: tuple[tuple[Index, Extent], ...] = ()
    """Indices that must lie from 0 up to an extent. Elsewhere the access falls in a view's padding."""
    part: str = ""
    """Of a matrix that marks its diagonal: the part outside which this access is absent."""
    places: frozenset[int] = field(default=frozenset(), compare=False)
    """The kernel's accesses that it stands for, counted from 0 and from left to right."""
    written: Access | None = field(default=None, compare=False)
    """The access as the kernel has it."""
    gathers: bool = field(default=False, compare=False)
    """For an index array: its value only picks what is read, so it leaves no point of its own loops out."""

    def __hash__(self) -> int:
        """Quicker than hashing every field, and it tells most elements of a tree apart."""
        return hash((self.tensor, self.loops))

    @staticmethod
    def of(storage: Storage, subscripts: tuple[Index, ...], blocks: Mapping[str, int] = {}) -> Element:
        """`blocks` has the extents of the loops within blocks."""
        return Element(storage.name, subscripts, storage, level_indices(storage.format, subscripts, blocks))

    @cached_property
    def free_loops(self) -> frozenset[str]:
        return frozenset(self.loops).union(*(index.loops for index, _ in self.bounds))

    @cached_property
    def sparse(self) -> bool:
        return self.storage.format is not None and self.storage.format.sparse and not self.storage.recurs

    @property
    def is_diagonal(self) -> bool:
        """Whether it reads a matrix's diagonal that is stored by itself, as a vector would be."""
        return self.storage.format is not None and self.storage.format.part == "==" and not self.sparse

    @cached_property
    def is_index_array(self) -> bool:
        """It then has an entry where its last subscript is the array's value at the others."""
        return self.storage.format is not None and self.storage.format.indexing

    @cached_property
    def is_walked_index(self) -> bool:
        """Whether it is an index array that gives its value, as opposed to one that is grouped by it."""
        return self.is_index_array and self.storage.format.kinds[-1] == "singleton"  # type: ignore[union-attr]

    @cached_property
    def array_loops(self) -> frozenset[str]:
        """Of an index array: its own loops, without that over its value."""
        return frozenset(loop for index in self.subscripts[:-1] for loop in index.loops)

    @cached_property
    def kinds(self) -> tuple[type[Level], ...]:
        """Of its levels. They declare what the properties below sum up."""
        return () if self.storage.recurs else kinds_of(self.storage.format)

    @cached_property
    def listed_loops(self) -> frozenset[str]:
        """The loops of the levels that list only some of their coordinates."""
        levels = zip(self.kinds, self.levels)
        return frozenset(loop for kind, index in levels if not kind.full for loop in index.loops)

    @cached_property
    def seekable(self) -> bool:
        return all(kind.seekable for kind in self.kinds)

    @cached_property
    def compact(self) -> bool:
        return all(kind.compact for kind in self.kinds)

    @cached_property
    def has_gaps(self) -> bool:
        return any(kind.has_gaps for kind in self.kinds)

    @property
    def in_bounds(self) -> bool:
        return any(kind.in_bounds for kind in self.kinds)

    @cached_property
    def lockstep(self) -> bool:
        return any(kind.lockstep for kind in self.kinds)

    @cached_property
    def lanes(self) -> int:
        """How many rows are walked side by side."""
        return self.storage.format.levels[0].group if self.storage.format and self.lockstep else 1

    @property
    def window(self) -> int | None:
        """Within which its rows are permuted."""
        return self.kinds[0].window if self.kinds else 1

    @property
    def row_order(self) -> Hashable:
        """Equal for elements whose slices have the same rows, and so can share a loop over them."""
        return self.lanes, self.window != 1 and (self.tensor, self.storage.format)

    def stored_in(self, storage: Storage, blocks: Mapping[str, int] = {}) -> Element:
        levels = level_indices(storage.format, self.subscripts, blocks)
        return replace(self, storage=storage, levels=levels)

    def substituted(self, values: Mapping[str, Index], blocks: Mapping[str, int]) -> Self:
        return replace(
            self,
            subscripts=tuple(index.substituted(values, blocks) for index in self.subscripts),
            levels=tuple(index.substituted(values, blocks) for index in self.levels),
            bounds=tuple((index.substituted(values, blocks), extent) for index, extent in self.bounds),
        )

    def __str__(self) -> str:
        part = f"{{{self.levels[1]} {self.part} {self.levels[0]}}}" if self.part else ""
        return f"{self.storage.name}[{','.join(map(str, self.subscripts))}]{part}"


@frozen
class Coordinate(Expression):
    """A function of the loops, as a number."""

    index: Index

    @cached_property
    def free_loops(self) -> frozenset[str]:
        return frozenset(self.index.loops)

    def substituted(self, values: Mapping[str, Index], blocks: Mapping[str, int]) -> Self:
        return replace(self, index=self.index.substituted(values, blocks))

    def __str__(self) -> str:
        return self.index.bare or f"({self.index})"


@frozen
class IndexTest(Coordinate):
    """Compares a function of the loops with 0, exactly whatever the kernel's type."""

    comparison: str

    @property
    def precedence(self) -> Precedence:
        return Precedence.COMPARISON

    def __str__(self) -> str:
        return f"{self.index} {self.comparison} 0"


@frozen
class Size(Expression):
    """An extent, as a number."""

    extent: Extent

    def __str__(self) -> str:
        return str(self.extent)


@frozen
class Exists(Present):
    """As `Present`, where the answer counts even if a zero would do no harm, so that flags must be kept."""


def when(condition: Expression) -> Expression:
    """A factor that is 1 where the condition holds, and absent elsewhere."""
    return Guard(ONE, condition)


def entry_of(element: Element) -> Element:
    """For an element of a sparse recurrence: that of its pattern, at whose position it lies."""
    pattern = element.storage.pattern
    assert pattern and pattern.storage.format
    subscripts = (
        element.levels[pattern.storage.format.dimensions.index(d)] for d in range(len(element.levels))
    )
    return Element(
        pattern.tensor, tuple(subscripts), pattern.storage, element.levels, element.bounds, element.part
    )


def stored(element: Element) -> Expression:
    """The condition that a sparse element has an entry. Fusion may yet make a computed one dense."""
    return Stored(element) if element.storage.role == "input" else Present.of(element)


def divisor(value: Expression) -> Expression:
    return Call("/", (ONE, value))


def is_divisor(factor: Expression) -> bool:
    return isinstance(factor, Call) and factor.operator == "/" and factor.arguments[0] == ONE


def divided_by(factor: Expression) -> Element | None:
    """The element, if the factor divides by one or by its conjugate."""
    divisor = factor.children[1] if is_divisor(factor) else None
    divisor = divisor.arguments[0] if isinstance(divisor, Call) and divisor.operator == "conj" else divisor
    return divisor if isinstance(divisor, Element) else None


def is_diagonal_guard(factor: Expression) -> bool:
    test = factor.condition if isinstance(factor, Guard) else None
    return isinstance(test, IndexTest) and test.comparison == "==" and len(test.free_loops) > 1


def factors(value: Expression) -> tuple[Expression, ...]:
    return value.factors if isinstance(value, Product) else (value,)


def without_guards(value: Expression) -> tuple[Expression, list[Expression]]:
    """The product of its other factors, and its guards."""
    others = [factor for factor in factors(value) if not isinstance(factor, Guard)]
    return multiply(others or [ONE]), [factor for factor in factors(value) if isinstance(factor, Guard)]


def elements_in(value: Expression) -> Iterator[Element]:
    return (node for node in walk(value) if isinstance(node, Element))


def needed_elements(value: Expression) -> list[Element]:
    """The sparse elements whose absence alone makes the value absent."""
    return [access for access in needed_accesses(value) if isinstance(access, Element) and access.sparse]


def substituted(value: Expression, values: Mapping[str, Index], blocks: Mapping[str, int]) -> Expression:
    return rewritten(
        value, lambda e: e.substituted(values, blocks) if isinstance(e, Element | Coordinate) else e
    )


def always_present(value: Expression, given: Collection[Element], partial: Collection[str]) -> bool:
    """Whether the value is never absent where the `given` elements are stored.

    `partial` names the dense temporaries that may have absent elements.
    """
    match value:
        case Element():
            return (
                value in given
                or value.gathers
                or not (value.sparse or value.bounds or value.tensor in partial)
            )
        case Guard(_, condition) if not isinstance(condition, Stored):
            return False
    groups = absence_causes(value)
    return all(any(always_present(child, given, partial) for child in group) for group in groups)


def as_partial_sum(value: Expression, summed: Collection[str]) -> Expression:
    """For a sum over only these loops. At one value of an index array, it may meet no point at all."""

    def marked(node: Expression) -> Expression:
        if isinstance(node, Element) and node.gathers and node.subscripts[-1].bare not in summed:
            return replace(node, gathers=False)
        return node

    return rewritten(value, marked)


def pruned(value: Expression, leaves: Mapping[Expression, Expression | None]) -> Expression | None:
    """Replaces some leaves. None stands for an absent value, which may take its parents with it."""
    if not value.children:
        return leaves.get(value, value)
    children = {id(child): pruned(child, leaves) for child in value.children}
    if any(child is None for child in children.values()) and any(
        all(children[id(child)] is None for child in group) for group in absence_causes(value)
    ):
        return None
    kept = [children[id(child)] for child in value.children]
    if isinstance(value, Call):
        return value.with_children([child or ZERO for child in kept])
    return value.with_children(list(filter(None, kept)))


def call_cost(call: Call, type: ElementType) -> Cost:
    last = call.arguments[-1]
    return cost_of(call.operator, type.kind, last.value if isinstance(last, Number) else None)
