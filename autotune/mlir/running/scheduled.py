"""A module as MLIR's sparsification pass receives it: loops scheduled, and subscripts in storage order."""

from __future__ import annotations

import re
from collections.abc import Sequence

from autotune.language.index import Index
from autotune.measure.backend import Unbuildable
from autotune.mlir.reading.affine import dimension
from autotune.mlir.reading.generic import Generic, read_generic
from autotune.mlir.reading.operations import parse_module
from autotune.mlir.reading.types import has_encoding
from autotune.mlir.writing.generics import is_copy, operands_of
from autotune.nests import walking
from autotune.nests.tree import Nest

PRINT_SCHEDULED = ("--mlir-print-ir-before=sparsification", "--mlir-disable-threading")
"""With these flags mlir-opt prints that module to standard error."""
_HEADING = "// -----//"


class Scheduled:
    def __init__(self, printed: str) -> None:
        # Diagnostics may come before the module and after it.
        dump = re.search(rf"^{_HEADING}.*?^module .*?^\}}$", printed, re.MULTILINE | re.DOTALL)
        self._text = dump[0] if dump else ""
        operations = parse_module(self._text).walk() if dump else ()
        self.generics = [read_generic(each) for each in operations if each.name == "linalg.generic"]

    @property
    def complete(self) -> bool:
        """False where the sorter gave up on an operation."""
        return bool(self.generics) and all(each.pinned or not _is_sparse(each) for each in self.generics)

    @property
    def converted_arguments(self) -> set[int]:
        return set(map(int, re.findall(r"sparse_tensor\.convert %arg(\d+)", self._text)))

    def has(self, nest: Nest) -> bool:
        return is_copy(nest) or any(_is_nest(generic, nest) for generic in self.generics)

    def require(self, nests: Sequence[Nest]) -> None:
        for nest in nests:
            if not self.has(nest):
                order = ",".join(walking.loops(nest))
                raise Unbuildable("reordered", f"MLIR did not keep the loops in the order {order}")


def _is_sparse(generic: Generic) -> bool:
    return any(has_encoding(type) for _, type in generic.operands)


def _is_nest(generic: Generic, nest: Nest) -> bool:
    """MLIR may drop or add an operand that gives only a shape, so the others' maps decide."""
    numbers = {loop: Index.of(dimension(number)) for number, loop in enumerate(walking.loops(nest))}
    found = iter([list(map(_unordered, affine.results)) for affine in generic.maps])
    return len(generic.iterators) == len(numbers) and all(
        [_unordered(index.substituted(numbers, {})) for index in operand.levels] in found
        for operand in operands_of(nest)
    )


def _unordered(index: Index) -> tuple[frozenset[object], int]:
    return frozenset(index.terms), index.constant
