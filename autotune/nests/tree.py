"""The nest tree: the one description of a schedule, read by the lowering, cost model and MLIR writer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from autotune.language.expression import Expression
from autotune.language.extents import Problem
from autotune.language.types import ElementType
from autotune.nests.loop import Loop
from autotune.nests.values import Element, Storage


@dataclass(frozen=True)
class Update:
    """Combines a value into an element, wherever the value is present.

    An element that no update reaches holds the reducer's identity.
    """

    target: Element
    reducer: str
    value: Expression
    type: ElementType
    """Of the arithmetic."""
    resets: bool = False
    """Instead, it sets the element to the identity wherever the value is present."""


@dataclass(frozen=True)
class For:
    loop: Loop
    body: Nest
    tile: int = 0
    """How many iterations run side by side in the lanes of vectors."""
    jam: int = 0
    """How many iterations share the loops inside."""
    threads: int = 1
    divides: Loop | None = None
    """The loop inside whose range the threads share out, if not this one's."""


@dataclass(frozen=True)
class Sequence:
    """Runs its parts in turn. Its temporaries are made by some parts, read by later ones, and dropped."""

    parts: tuple[Nest, ...]
    temporaries: tuple[Storage, ...] = ()


@dataclass(frozen=True)
class Copy:
    """Copies a dense tensor into another layout."""

    source: Element
    target: Element
    loops: tuple[Loop, ...]


@dataclass(frozen=True)
class Panels:
    """Runs a loop `size` iterations at a time, with copies before and after each such panel."""

    start: str
    """The name by which subscripts refer to the panel's first iteration."""
    size: int
    before: tuple[Copy, ...]
    body: For
    after: tuple[Copy, ...]


Nest = Update | For | Sequence | Copy | Panels


@dataclass(frozen=True)
class Fallback:
    """Runs after a tree that has taken zeros for absent values."""

    checked: tuple[Storage, ...]
    nests: tuple[Nest, ...]
    """They compute the results of the last phase again, if some checked value is not finite."""
    saved: tuple[Storage, ...] = ()
    """The outputs that are added to in place. They are copied beforehand, and put back for the second run."""


@dataclass(frozen=True)
class Tree:
    problem: Problem
    nests: tuple[Nest, ...]
    """They run one after another. A temporary that no `Sequence` declares lives through them all."""
    fallback: Fallback | None = None
    kept: Mapping[str, str] = field(default_factory=dict)
    """The temporaries that are not to be fused away, and how much of each is kept: "whole" or a "row"."""
    factor: bool = False
    """Whether every factor is to leave the sums that do not change it."""
    threads: int = 1
    """For copying and clearing. A `For` has its own count."""
    vector_bits: int = 0
    """0 is the CPU's width."""
    long_rows: bool = True
    """Whether a sum over a long row of a sparse level is taken a vector at a time."""
    gallop: bool = False
    """Whether an intersection searches for the next common coordinate."""
    filter_loops: bool = False
    """Whether a compound subscript is met by scanning its level, instead of sliding a window."""
