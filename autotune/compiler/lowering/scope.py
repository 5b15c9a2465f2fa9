"""What is known at one place in a nest: the values of the enclosing loops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from autotune.language.index import Index
from autotune.loops.arithmetic import add, binary, multiply
from autotune.loops.ir import Const, Expr

Range = tuple[Expr, Expr]


@dataclass(frozen=True)
class Scope:
    extents: Mapping[str, int]
    values: Mapping[str, Expr] = field(default_factory=dict)
    ranges: Mapping[str, Range] = field(default_factory=dict)
    """For loops that run over only a part of their extent: a thread's share, or a panel."""
    positions: Mapping[int, Expr] = field(default_factory=dict)
    """Of the values that have been reached, by cursor number."""

    def binding(self, loop: str, value: Expr) -> Scope:
        return replace(self, values={**self.values, loop: value})

    def limiting(self, loop: str, start: Expr, stop: Expr) -> Scope:
        return replace(self, ranges={**self.ranges, loop: (start, stop)})

    def range(self, loop: str) -> Range:
        return self.ranges.get(loop) or (Const(0), Const(self.extents[loop]))

    def unbound(self, index: Index) -> list[str]:
        return [loop for loop in index.loops if loop not in self.values]

    def evaluate(self, index: Index) -> Expr:
        total: Expr = Const(0)
        for atom, factor in index.terms:
            if isinstance(atom, str):
                value = self.values[atom]
            else:
                value = binary("%" if atom.remainder else "//", self.evaluate(atom.numerator), atom.divisor)
            total = binary("+" if factor > 0 else "-", total, multiply(value, abs(factor)))
        return add(total, index.constant)

    def reach(self, index: Index) -> Range:
        """The least and the greatest value that the index can still take."""
        free = self.unbound(index)
        base = self.evaluate(index.without(free))
        least, greatest = index.only(free).span(self.extents)
        return add(base, int(least)), add(base, int(greatest))
