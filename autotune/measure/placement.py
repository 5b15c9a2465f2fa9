"""Copies of the operands at other addresses.

The same code can take several times as long once its arrays are allocated anew: their addresses decide
which of them share sets of the caches. A time that is to hold for the next allocation must average over many.
"""

from __future__ import annotations

from collections.abc import Mapping
from random import Random

from autotune.errors import LimitError
from autotune.frozen import replace
from autotune.language.formats import Format
from autotune.native.arrays import ALIGNMENT, Array, DType, address, zeros
from autotune.storage.operands import Operands
from autotune.storage.packed import Packed

_PAGE_BYTES = 4096


class Placement(Operands):
    """Each array is copied when it is first asked for. The original packs, so that happens once."""

    def __init__(self, original: Operands, seed: int) -> None:
        vars(self).update(vars(original))
        self._original, self._random = original, Random(seed)
        self._dense_copies: dict[str, Array] = {}
        self._packed_copies: dict[tuple[str, Format], Packed] = {}
        self.copied_bytes = 0
        self.targets = {tensor: self.dense(tensor) for tensor in original.targets}
        self.sources = {**original.sources, **self.targets}

    def dense(self, tensor: str) -> Array:
        if tensor not in self._dense_copies:
            self._dense_copies[tensor] = self.copy(self._original.dense(tensor))
        return self._dense_copies[tensor]

    def packed(self, tensor: str, format: Format, types: Mapping[str, DType] | None = None) -> Packed:
        if (tensor, format) not in self._packed_copies:
            packed = self._original.packed(tensor, format, types)
            arrays = {name: self.copy(array) for name, array in packed.arrays.items()}
            self._packed_copies[tensor, format] = replace(packed, arrays=arrays)
        return self._packed_copies[tensor, format]

    def copy(self, array: Array) -> Array:
        """At a random cache line of a page, as far into it as the array starts. Past the memory, no copy."""
        skipped = ALIGNMENT * self._random.randrange(_PAGE_BYTES // ALIGNMENT)
        try:
            room = zeros(array.nbytes + _PAGE_BYTES, "uint8", offset=address(array) % ALIGNMENT)
        except (LimitError, MemoryError):
            return array
        copy = room[skipped : skipped + array.nbytes].view(array.dtype).reshape(array.shape)
        copy[...] = array
        self.copied_bytes += room.nbytes
        return copy
