"""What is known at one place in a nest: the values of the enclosing loops."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import field
from typing import NamedTuple

from autotune.frozen import frozen, replace
from autotune.language.index import Division, Index
from autotune.loops.arithmetic import add, binary, multiply
from autotune.loops.ir import TRUE, Const, Expr
from autotune.nests.loop import NestLoop

Range = tuple[Expr, Expr]


class Place(NamedTuple):
    at: Expr
    is_there: Expr = TRUE


@frozen
class Scope:
    loops: Mapping[str, NestLoop]
    extents: Mapping[str, Expr]
    """Of each loop, and of each that some were split from."""
    values: Mapping[str, Expr] = field(default_factory=dict)
    ranges: Mapping[str, Range] = field(default_factory=dict)
    """For loops that run over only a part of their extent, such as a thread's share or a panel."""
    places: Mapping[Hashable, Place] = field(default_factory=dict)
    """Of the values that have been reached, by their cursors' keys."""
    in_lanes: bool = False
    """Whether an enclosing loop is tiled, so that a condition may differ from lane to lane."""
    filters: bool = False
    """The mark of the nest's loops, which also holds for the levels that are looked up between them."""

    @property
    def fixed_extents(self) -> dict[str, int]:
        return {name: loop.extent.sample for name, loop in self.loops.items() if loop.extent.symbol is None}

    def binding(self, loop: str, value: Expr) -> Scope:
        return replace(self, values={**self.values, loop: value})

    def limiting(self, loop: str, start: Expr, stop: Expr) -> Scope:
        return replace(self, ranges={**self.ranges, loop: (start, stop)})

    def range(self, loop: str) -> Range:
        return self.ranges.get(loop) or (Const(0), self.extents[loop])

    def unbound(self, index: Index) -> list[str]:
        return [loop for loop in index.loops if loop not in self.values]

    def evaluate(self, index: Index) -> Expr:
        total: Expr = Const(0)
        for atom, factor in index.terms:
            if isinstance(atom, str):
                value = self.values[atom]
            else:
                assert isinstance(atom, Division)
                value = binary("%" if atom.remainder else "//", self.evaluate(atom.numerator), atom.divisor)
            total = binary("+" if factor > 0 else "-", total, multiply(value, abs(factor)))
        return add(total, index.constant)

    def reach(self, index: Index) -> Range:
        """The least and the greatest value that the index can still take."""
        free = self.unbound(index)
        base = self.evaluate(index.without(free))
        least, greatest = index.only(free).span(self.fixed_extents)
        if math.isinf(greatest):
            # Only a bare loop can have an extent that is read at run time.
            return Const(0), add(self.extents[free[0]], -1)
        return add(base, int(least)), add(base, int(greatest))
