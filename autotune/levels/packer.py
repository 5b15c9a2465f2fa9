"""Packing from compressed rows, by routines in the loop IR.

A kind's `pack_rows` only asks a `Packer` for arrays, and has it run routines on them. So one method serves
Python, where each step happens at once, and the C export, where each becomes a line of the header.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from autotune.native.arrays import Array, DType, zeros

if TYPE_CHECKING:
    from autotune.native.routine import Routine

Count = Any
"""An `int`, or in the C export a symbol, which can be added to, multiplied and divided by an `int`."""
Handle = Any
"""An array that only routines may read and write."""


@dataclass
class Packer(ABC):
    """It has a matrix in CSR, sorted and with no repeats, whose rows are the wanted format's first level."""

    rows: Count
    columns: Count
    entries: Count
    pos: Handle
    ends: Handle
    """Of the rows. That is where the next one starts, unless a level `packs_from_ends`."""
    crd: Handle
    values: Handle
    """They are only moved, so any type may stand in for theirs. A gap is left as zero."""
    types: Mapping[str, DType]
    """Of the wanted arrays."""
    arrays: dict[str, Handle] = field(default_factory=dict)
    """The wanted arrays that have been made so far."""

    @abstractmethod
    def output(self, name: str, length: Count) -> Handle:
        """One of the wanted arrays, all zeros. It replaces any earlier one of that name."""

    @abstractmethod
    def keep(self, name: str, array: Handle, length: Count) -> None:
        """Makes a wanted array of one of those that it has."""

    @abstractmethod
    def scratch(self, length: Count, type: Any) -> Handle:
        """Zeros that last until the packing ends."""

    @abstractmethod
    def run(self, routine: Routine, *arguments: Handle | Count, **constants: Hashable) -> Count: ...

    @abstractmethod
    def last(self, array: Handle) -> Count:
        """Its last element."""


class NumPyPacker(Packer):
    def output(self, name: str, length: int) -> Array:
        self.arrays[name] = zeros(length, self.types[name], "The re-stored matrix")
        return self.arrays[name]

    def keep(self, name: str, array: Array, length: int) -> None:
        self.arrays[name] = array

    def scratch(self, length: int, type: Any) -> Array:
        return zeros(length, type, "Re-storing the matrix")

    def run(self, routine: Routine, *arguments: Array | int, **constants: Hashable) -> int:
        return routine(*arguments, **constants)

    def last(self, array: Array) -> int:
        return int(array[-1])
