"""Patterns that `bind` has checked and copied.

They pass through autograd and the tracers as plain tensors, and are known again by their memory.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from autotune.native.arrays import DType
from autotune.native.indexing import equal
from autotune.storage.checking import checked
from autotune.storage.foreign import SparseArrays
from autotune.storage.held import HeldTensor
from autotune.storage.index_arrays import IndexArray
from autotune.storage.tensor_memory import shared_array
from autotune.storage.values import converted
from autotune.torch.tensors import Sparse, to_arrays


class _Pattern:
    """A sparse operand's own copy for each type of values. One call at a time gives it its values."""

    def __init__(self) -> None:
        self._lock, self._held = threading.RLock(), dict[Any, HeldTensor]()

    @contextmanager
    def holding(self, arrays: SparseArrays, dtype: DType) -> Iterator[HeldTensor]:
        with self._lock:
            if (held := self._held.get(dtype)) is None:
                held = self._held[dtype] = HeldTensor(arrays, dtype)
            elif not equal(values := converted(arrays.data, dtype), held.arrays.data):
                held.assign(values)
            yield held


_BY_ADDRESS: dict[int, IndexArray | _Pattern] = {}


def prepared_indices(indices: IndexArray) -> Tensor:
    """Nobody else may have its array."""
    with torch.inference_mode(False):
        return _known_as(torch.from_numpy(indices.array), indices)


def prepared_pattern(operand: Sparse) -> tuple[Tensor, ...]:
    """Private copies of its indices."""
    checked(to_arrays(operand))
    with torch.inference_mode(False):
        *others, last = (
            tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in operand.indices
        )
    return *others, _known_as(last, _Pattern())


def _known_as(tensor: Tensor, prepared: IndexArray | _Pattern) -> Tensor:
    if tensor.numel():
        _BY_ADDRESS[tensor.data_ptr()] = prepared
        weakref.finalize(tensor.untyped_storage(), _BY_ADDRESS.pop, tensor.data_ptr(), None)
    return tensor


def indices_of(tensor: Tensor) -> Any:
    """As a kernel's call takes an index array."""
    array, known = shared_array(tensor), _BY_ADDRESS.get(tensor.data_ptr())
    return known if isinstance(known, IndexArray) and known.shape == array.shape else array


def matrix_of(operand: Sparse, dtype: DType, held: ExitStack) -> Any:
    """As a kernel's call takes a sparse operand, for as long as `held` is open."""
    arrays, known = to_arrays(operand), _BY_ADDRESS.get(operand.indices[-1].data_ptr())
    return held.enter_context(known.holding(arrays, dtype)) if isinstance(known, _Pattern) else arrays
