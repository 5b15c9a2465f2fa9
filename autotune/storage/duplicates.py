"""Duplicates add up in the type of the arithmetic, so an operand that has them is stored in that type."""

from __future__ import annotations

from typing import Any

from autotune.language.kernel import Kernel
from autotune.language.types import ElementType, widest
from autotune.levels.packing import starts_of_runs
from autotune.storage.checking import checked
from autotune.storage.entries import Entries, sort_order


def too_narrow_for_sums(kernel: Kernel) -> dict[str, ElementType]:
    """The inputs whose type in memory might not hold a sum of duplicates, each with the type that does."""
    sums = {name: kernel.summed_in(name) for name in kernel.inputs if name not in kernel.outputs}
    return {
        name: type
        for name, type in sums.items()
        if widest([type, kernel.type_of(name)]) != kernel.type_of(name)
    }


def has_duplicates(operand: Any) -> bool:
    if not isinstance(entries := checked(operand), Entries):
        return False
    order = sort_order(entries.coordinates, entries.shape)
    columns = [column if order is None else column[order] for column in entries.coordinates]
    return not starts_of_runs(columns, len(entries.values)).all()
