"""Gives any square matrix a diagonal that a recurrence can safely divide by."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from autotune.language.expression import Access
from autotune.language.kernel import Kernel
from autotune.native.arrays import Array


def divided_matrices(kernel: Kernel) -> list[str]:
    """The inputs whose diagonal a recurrence reads: their own, or that of a result with their entries."""
    found = []
    for statement in kernel.statements if kernel.recurs else ():
        for access in filter(_is_on_diagonal, statement.accesses):
            is_own = statement.pattern and access.tensor == statement.output.tensor
            found.append(statement.pattern.input.tensor if statement.pattern and is_own else access.tensor)
    return [
        tensor for tensor in dict.fromkeys(found) if tensor in kernel.inputs and tensor not in kernel.views
    ]


def with_dominant_diagonal(matrix: Any) -> Any:
    """Each element of the diagonal is positive, and outweighs the rest of its row and column together."""
    entries = sparse.coo_array(matrix)
    rows, columns, values = (array[entries.row != entries.col] for array in (*entries.coords, entries.data))
    size, places = entries.shape[0], np.arange(entries.shape[0])
    weights: Array = 1 + sum(np.bincount(each, np.abs(values), size) for each in (rows, columns))  # type: ignore[assignment]
    coordinates = np.append(rows, places), np.append(columns, places)
    dominant = sparse.csr_array((np.append(values, weights), coordinates), entries.shape)
    return dominant if sparse.issparse(matrix) else dominant.toarray()


def _is_on_diagonal(access: Access) -> bool:
    return len(access.subscripts) == 2 and access.subscripts[0] == access.subscripts[1]
