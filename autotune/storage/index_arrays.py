"""Index arrays: checked, and stored as the patterns that generated code walks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from autotune import forks, limits
from autotune.errors import DataError
from autotune.frozen import cached_property
from autotune.language.formats import Format
from autotune.native.arrays import Array, DType, aligned_copy, as_indices, contiguous
from autotune.native.indexing import group_by_value
from autotune.storage.checking import Prepared, numeric_array
from autotune.storage.entries import Entries
from autotune.storage.pack import pack
from autotune.storage.packed import Packed, index_types
from autotune.storage.values import converted

if TYPE_CHECKING:
    from autotune.storage.statistics import Statistics


class IndexArray(Prepared):
    """Integers of which none is negative. Its array must not change while it is in use."""

    def __init__(self, operand: Any, dtype: DType | None = None) -> None:
        array = numeric_array(operand)
        if array.dtype.kind not in "iu" and array.size:
            raise DataError(f"It is an index array, so it must hold integers, but holds {array.dtype}.")
        limits.require_within(array.size, limits.MAX_ENTRIES, "The number of indices")
        self.array = contiguous(converted(array, dtype or _native_integer(array.dtype)))
        self.shape, self.dtype = array.shape, self.array.dtype
        # Read as unsigned, a negative index is a huge one, so one pass finds both faults.
        self.reach = int(as_indices(self.array).max()) + 1 if array.size else 0
        """Its largest value plus one."""
        if self.dtype.kind == "i" and self.reach > 2 ** (8 * self.dtype.itemsize - 1):
            raise self._refusal(self.array < 0, "is below zero")
        self._forms: dict[tuple[Format, int], Packed] = {}

    @staticmethod
    def of(operand: Any, dtype: DType | None = None) -> IndexArray:
        if not isinstance(operand, IndexArray):
            return IndexArray(operand, dtype)
        return operand if dtype is None or dtype == operand.dtype else IndexArray(operand.array, dtype)

    def private(self) -> IndexArray:
        """A copy that nobody else can change, and so needs checking and grouping only once."""
        return IndexArray(aligned_copy(self.array))

    def require_within(self, extent: int) -> None:
        if self.reach > extent:
            raise self._refusal(self.array >= extent, f"is out of range for the extent {extent}")

    def packed(self, format: Format, extent: int, types: Mapping[str, DType] | None = None) -> Packed:
        """For a dimension of this extent, which its values must be within."""
        if (packed := self._forms.get((format, extent))) is None:
            shape = (*self.shape, extent)
            arrays = self._arrays(format, shape, types or index_types(format, shape))
            # The code reads no values, but others count them.
            arrays["values"] = np.ndarray(self.array.size, bool, b"\x01", strides=(0,))
            packed = self._forms[format, extent] = Packed(format, shape, arrays)
        return packed

    @cached_property
    def statistics(self) -> Statistics:
        """Of its pattern as a matrix, with a row for each of its elements."""
        with forks.importing():
            from autotune.storage.statistics import index_statistics
        return index_statistics(self.array.ravel(), self.reach)

    def _arrays(self, format: Format, shape: tuple[int, ...], types: Mapping[str, DType]) -> dict[str, Array]:
        values, rank = as_indices(self.array).reshape(-1), len(self.shape)
        if format.kinds[-1] == "singleton":
            return {f"crd{rank}": values}
        if format.dimensions[0] == rank:
            arrays = _grouped(values.reshape(self.shape).transpose(format.dimensions[1:]), shape[-1])
            return {name: array.astype(types[name], copy=False) for name, array in arrays.items()}
        columns = *np.unravel_index(np.arange(len(values)), self.shape), values.astype(np.int64)
        entries = Entries(shape, columns, np.ones(len(values), bool))
        return dict(pack(entries, format, np.dtype(bool), False, types).arrays)

    def _refusal(self, wrong: Array, reason: str) -> DataError:
        place = np.unravel_index(np.argmax(wrong), self.shape)
        return DataError(
            f"The index at [{','.join(map(str, place))}] is {self.array[place]}, which {reason}."
        )


def _grouped(values: Array, extent: int) -> dict[str, Array]:
    """A dense level of the values, and under it a compressed one for each dimension of the array."""
    starts, places = group_by_value(values.ravel(), extent)
    arrays = {}
    for depth in range(values.ndim, 1, -1):
        outer = places // values.shape[depth - 1]
        arrays[f"crd{depth}"] = places - outer * values.shape[depth - 1]
        opens = np.ones(len(places) + 1, bool)
        np.not_equal(outer[1:], outer[:-1], out=opens[1:-1])
        opens[starts] = True
        if opens.all():
            arrays[f"pos{depth}"], places = np.arange(len(opens), dtype=starts.dtype), outer
        else:
            arrays[f"pos{depth}"], places = np.flatnonzero(opens), outer[opens[:-1]]
            starts = np.cumsum(opens, dtype=starts.dtype)[starts] - 1
    return {"pos1": starts, "crd1": places, **arrays}


def _native_integer(dtype: DType) -> DType:
    return dtype.newbyteorder("=") if dtype.kind in "iu" else np.dtype(np.int64)
