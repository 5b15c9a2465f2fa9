"""What compiled code asks of its caller: which arrays and extents, and what to do between its phases.

It names no part of the compiler, so that code from the cache runs without importing one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from autotune.execution.shares import Sharing
    from autotune.execution.waves import WaveSteps
    from autotune.language.extents import Problem
    from autotune.language.formats import Format
    from autotune.language.types import ElementType
    from autotune.loops.ir import Buffer
    from autotune.native.arrays import DType
    from autotune.nests.loop import Extent
    from autotune.storage.operands import Operands
    from autotune.storage.packed import Packed


class Port(NamedTuple):
    """A tensor's arrays, as the code reads or writes them."""

    tensor: str
    name: str
    """Of its storage. The names of its buffers start with this."""
    format: Format | None
    type: ElementType
    extents: tuple[Extent, ...]
    index_types: Mapping[str, DType]
    largest_shape: tuple[int, ...]
    """That those types can index."""
    threads: int
    """How many write it."""
    is_added_to: bool
    in_order: bool
    """False for a sparse result that is built as a list of entries, to be sorted and merged afterwards."""
    pattern: str | None
    """For a sparse result that has an operand's entries, the name of that operand's storage."""
    structure: str | None
    """For a sparse result whose entries an inspector finds, the name of the storage that lists them."""

    def shape(self, symbols: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(extent.value(symbols) for extent in self.extents)

    def packed(self, operands: Operands) -> Packed:
        assert self.format
        if not self.format.indexing:
            return operands.packed(self.tensor, self.format, self.index_types)
        extent = self.extents[-1].value(operands.problem.extents)
        return operands.index_arrays[self.tensor].packed(self.format, extent, self.index_types)

    @property
    def depends_on_values(self) -> bool:
        """Whether its format holds only some of the values that its type has."""
        return bool(self.format and (self.format.values or self.format.triangle))


class Phase(NamedTuple):
    entry: str
    """The name of its entry point."""
    reads: tuple[Port, ...]
    """The sparse results of earlier phases that it reads."""
    builds: tuple[Port, ...]
    """Its own sparse results."""


class Interface(NamedTuple):
    problem: Problem
    buffers: tuple[str, ...]
    """In the order of the argument words."""
    scratch: tuple[Buffer, ...]
    """The buffers that the caller allocates, and that are zero between calls."""
    extents: Mapping[str, str]
    """The dynamic variables that the code reads, in the order of the words, by the code's names for them."""
    operands: tuple[Port, ...]
    dense_outputs: tuple[Port, ...]
    phases: tuple[Phase, ...]
    sharing: Mapping[str, Sharing | WaveSteps]
    """By the name of the buffer that takes the shares."""
    threads: int
    row_pickers: Mapping[str, str]
    """For each matrix of which the code reads only some rows, the operand that lists them: by storage."""
    structure_is_fixed: bool
    needs_points: bool
    """Whether the code takes a temporary for present because no loop that fills it is empty."""

    def serves(self, problem: Problem) -> bool:
        """Whether the code is right for a problem with other extents, whose indices may be too wide."""
        if problem.extents == self.problem.extents:
            return True
        if self.needs_points and 0 in problem.extents.values():
            return False
        ports = (*self.operands, *(port for phase in self.phases for port in (*phase.reads, *phase.builds)))
        return all(
            extent <= largest
            for port in ports
            if port.format
            for extent, largest in zip(port.shape(problem.extents), port.largest_shape)
        )
