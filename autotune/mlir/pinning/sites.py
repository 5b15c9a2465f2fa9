"""The operations of a module that work on sparse tensors, and the orders that each can be given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.errors import KernelError
from autotune.frozen import cached_property
from autotune.mlir.hazards import keeps_result
from autotune.mlir.pinning.source import Source
from autotune.mlir.pinning.stand_in import StandIn, stand_in_for
from autotune.mlir.pinning.written import Written, written
from autotune.mlir.reading.constants import is_fill
from autotune.mlir.reading.generic import Generic, inputs_and_outputs, is_pinned, read_generic
from autotune.mlir.reading.operations import Operation, parse_module
from autotune.mlir.reading.types import has_encoding
from autotune.ordering import Candidate
from autotune.ordering.candidates import pool
from autotune.planning.rule.caution import default_of, stored_as_in_mlir


@dataclass(frozen=True, eq=False)
class Site:
    """One such operation. What needs its maps or types raises an Error if they cannot be read."""

    source: Source
    operation: Operation
    number: int

    @property
    def title(self) -> str:
        return f"{self.operation.name} on line {self.operation.line}"

    @property
    def named(self) -> bool:
        return self.operation.name != "linalg.generic"

    @property
    def pinned(self) -> bool:
        return is_pinned(self.operation)

    @cached_property
    def generic(self) -> Generic:
        return read_generic(self.operation)

    @cached_property
    def written(self) -> Written:
        return written(self.source, self.operation)

    @cached_property
    def stand_in(self) -> StandIn:
        return stand_in_for(self.generic, self.title)

    @property
    def default(self) -> Candidate | None:
        """MLIR's own pick, or None where it gives up."""
        return default_of(self.stand_in.kernel)

    @cached_property
    def indices(self) -> list[Operation]:
        return [inner for inner in self.operation.walk() if inner.name == "linalg.index"]

    @cached_property
    def candidates(self) -> list[Candidate]:
        kernel = self.stand_in.kernel
        if kernel.blocks and self.indices:
            raise KernelError("it reads a loop's index, and blocks split its loops")
        if not (found := list(filter(self.admits, pool(kernel).candidates))):
            raise KernelError("MLIR cannot build its sparse result in any order")
        return found

    def admits(self, candidate: Candidate) -> bool:
        kernel, default = self.stand_in.kernel, self.default
        whole_bytes = all(type.has_whole_bytes for type in self.stand_in.types)
        return stored_as_in_mlir(kernel, candidate, default) and keeps_result(
            kernel, candidate.order, default.order if default else None, self.stand_in.sums, whole_bytes
        )

    def takes(self, tensor: str, shape: Sequence[int]) -> bool:
        """Whether this operand may have the shape. Files hold a vector as one column or row."""
        stand_in = self.stand_in
        wanted = next(type.shape for type, a in zip(stand_in.types, stand_in.accesses) if a.tensor == tensor)
        if len(wanted) == 1 and len(shape) == 2 and 1 in shape:
            shape = [max(shape)]
        return len(wanted) == len(shape) and all(static in (None, n) for static, n in zip(wanted, shape))

    @property
    def remarks(self) -> tuple[str, ...]:
        remarks = []
        if not self.stand_in.sums:
            remarks.append("its reduction is no sum, so only parallel loops may move")
        if self.indices and self.default and self.default.order != self.stand_in.loops:
            remarks.append(
                "unpinned, MLIR 22 permutes its loops but not its linalg.index, and so gives a wrong result"
            )
        return tuple(remarks)

    @property
    def is_converted(self) -> bool:
        """Whether its result goes straight into a conversion, which MLIR may fold into the operation."""
        return any(user.name in ("sparse_tensor.convert", "tensor.cast") for user in self.operation.users())


def sites_in(text: str) -> list[Site]:
    source = Source(text)
    operations = filter(_is_sparse, parse_module(text).walk())
    return [Site(source, operation, number) for number, operation in enumerate(operations, 1)]


def _is_sparse(operation: Operation) -> bool:
    if not operation.name.startswith("linalg.") or not has_encoding(operation.items):
        return False
    types = (type for operands in inputs_and_outputs(operation) for _, type in operands)
    return any(map(has_encoding, types)) and not is_fill(operation)
