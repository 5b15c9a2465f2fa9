"""Integer functions of the loops: subscripts, and the coordinates that views and blocks make of them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from autotune.frozen import cached_property, frozen, replace


@frozen
class Division:
    """`numerator floordiv divisor`, or `numerator mod divisor`."""

    numerator: Index
    divisor: int
    remainder: bool

    @property
    def loops(self) -> tuple[str, ...]:
        return self.numerator.loops

    def __str__(self) -> str:
        return f"(({self.numerator}) {'mod' if self.remainder else 'floordiv'} {self.divisor})"


@frozen
class Lookup:
    """An element of an index array, such as `src[e]`. It is always a whole subscript."""

    array: str
    loops: tuple[str, ...]
    """The array's own subscripts."""

    def __str__(self) -> str:
        return f"{self.array}[{','.join(self.loops)}]"


Atom = str | Division | Lookup


@frozen
class Index:
    """A constant plus whole multiples of atoms, in the order in which they were written."""

    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0
    is_shifted: bool = False
    """Written as `i+0`. Unlike a bare loop, it need not run over the whole of its dimension."""

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(atom: Atom) -> Index:
        return Index(((atom, 1),))

    @staticmethod
    def sum(terms: Iterable[tuple[Atom, int]], constant: int = 0) -> Index:
        merged: dict[Atom, int] = {}
        for atom, factor in terms:
            merged[atom] = merged.get(atom, 0) + factor
        return Index(tuple((atom, factor) for atom, factor in merged.items() if factor), constant)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        return Index.sum(self.terms + other.terms, self.constant + other.constant)

    def __mul__(self, scale: int) -> Index:
        return Index.sum(((atom, factor * scale) for atom, factor in self.terms), self.constant * scale)

    @cached_property
    def loops(self) -> tuple[str, ...]:
        found: list[str] = []
        for atom, _ in self.terms:
            found += [atom] if isinstance(atom, str) else atom.loops
        return tuple(dict.fromkeys(found))

    @cached_property
    def bare(self) -> str | None:
        """The loop, if this is one loop and nothing else."""
        match self.terms, self.constant:
            case [(str(loop), 1)], 0 if not self.is_shifted:
                return loop
        return None

    @property
    def lookup(self) -> Lookup | None:
        return next((atom for atom, _ in self.terms if isinstance(atom, Lookup)), None)

    def stride(self, loop: str) -> int | None:
        """The change when `loop` grows by one, or None where that is not constant."""
        if any(not isinstance(atom, str) and loop in atom.loops for atom, _ in self.terms):
            return None
        return dict(self.terms).get(loop, 0)

    def only(self, loops: Iterable[str]) -> Index:
        """The terms that use any of `loops`."""
        wanted = set(loops)
        return Index(tuple(term for term in self.terms if wanted.intersection(Index((term,)).loops)))

    def without(self, loops: Iterable[str]) -> Index:
        return self + self.only(loops) * -1

    def span(self, extents: Mapping[str, int]) -> tuple[float, float]:
        """The least and the greatest value. A loop of unknown extent has no upper end."""
        least: float = self.constant
        greatest: float = self.constant
        for atom, factor in self.terms:
            ends = [factor * end for end in _atom_span(atom, extents)]
            least, greatest = least + min(ends), greatest + max(ends)
        return least, greatest

    def divided(self, divisor: int, remainder: bool, extents: Mapping[str, int]) -> Index:
        """`floordiv` or `mod`, with no division left where the extents show that none is needed."""
        carried, constant = divmod(self.constant, divisor)
        whole = Index(tuple((atom, n // divisor) for atom, n in self.terms if n % divisor == 0), carried)
        rest = Index(tuple((atom, n) for atom, n in self.terms if n % divisor), constant)
        least, greatest = rest.span(extents)
        if least >= 0 and greatest < divisor:
            return rest if remainder else whole
        division = Index(((Division(rest, divisor, remainder), 1),))
        return division if remainder else whole + division

    def substituted(self, values: Mapping[str, Index], extents: Mapping[str, int]) -> Index:
        """The loops of a lookup can only be given other names."""
        if self.bare:
            return values.get(self.bare, self)
        total = Index((), self.constant)
        for atom, factor in self.terms:
            if isinstance(atom, str):
                total += values.get(atom, Index.of(atom)) * factor
            elif isinstance(atom, Lookup):
                total += Index.of(Lookup(atom.array, tuple(str(values.get(v, v)) for v in atom.loops)))
            else:
                numerator = atom.numerator.substituted(values, extents)
                total += numerator.divided(atom.divisor, atom.remainder, extents) * factor
        return replace(total, is_shifted=self.is_shifted)

    def __str__(self) -> str:
        parts = [
            f"{n:+d}*{atom}" if abs(n) != 1 else f"{'+' if n > 0 else '-'}{atom}" for atom, n in self.terms
        ]
        if self.constant or self.is_shifted or not parts:
            parts.append(f"{self.constant:+d}")
        return "".join(parts).removeprefix("+")


def _atom_span(atom: Atom, extents: Mapping[str, int]) -> tuple[float, float]:
    if isinstance(atom, str):
        return 0, max(0, extents.get(atom, math.inf) - 1)
    if isinstance(atom, Lookup):
        return 0, math.inf
    if atom.remainder:
        return 0, atom.divisor - 1
    least, greatest = (
        end if math.isinf(end) else end // atom.divisor for end in atom.numerator.span(extents)
    )
    return least, greatest
