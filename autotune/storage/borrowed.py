"""Dense operands that a bound call uses in place, by their addresses, long after it has checked them."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from autotune.errors import DataError, located
from autotune.native.arrays import Array, address
from autotune.storage.foreign import adopted
from autotune.storage.tensor_memory import has_tangent, is_tensor, require_resolved


class BorrowedArray:
    """Its memory stays where it is, unless it was made from a tensor."""

    def __init__(self, name: str, array: Array) -> None:
        root = _root(array)
        # NumPy refuses to resize an array that has a weak reference, even with refcheck=False.
        self._lock = weakref.ref(root)
        self._name, self._address = name, address(root)
        self._tensor: Any = root.base if root.size and is_tensor(root.base) else None
        self.has_changed()

    def has_changed(self) -> bool:
        if self._tensor is not None and self._tensor.data_ptr() != self._address:
            raise DataError(
                f"{self._name} was made from a tensor whose storage has moved since, as by share_memory_(). "
                "Bind the tensor itself, which the call then follows."
            )
        return False


class BorrowedTensor:
    """Nothing keeps its storage from being moved or replaced."""

    def __init__(self, name: str, tensor: Any) -> None:
        with located(name):
            adopted(tensor)
            require_resolved(tensor)
        self._name, self._tensor, self._shape, self._state = name, tensor, tensor.shape, _state_of(tensor)

    def has_changed(self) -> bool:
        """Whether it must be checked and bound again."""
        if self._tensor.shape != self._shape:
            raise DataError(
                f"{self._name} was bound with the shape {tuple(self._shape)}, "
                f"and now has {tuple(self._tensor.shape)}. Bind it again."
            )
        return _state_of(self._tensor) != self._state


def borrowed(name: str, operand: Any) -> BorrowedArray | BorrowedTensor | None:
    """None for what is no dense array."""
    if isinstance(operand, np.ndarray):
        return BorrowedArray(name, operand)
    return BorrowedTensor(name, operand) if may_move(operand) else None


def may_move(operand: Any) -> bool:
    """Whether it is a dense tensor, or an array in the memory of one."""
    if isinstance(operand, np.ndarray):
        return is_tensor(_root(operand).base)
    return is_tensor(operand) and str(operand.layout) == "torch.strided"


def _state_of(tensor: Any) -> tuple[Any, ...]:
    memory = tensor.data_ptr(), tensor.untyped_storage().nbytes(), tensor.dtype, tensor.stride()
    return memory, tensor.is_conj(), tensor.is_neg(), tensor.requires_grad, has_tangent(tensor)


def _root(array: Array) -> Array:
    """The last array among those that it is a view of. `as_strided` puts another object between two."""
    root, base = array, array.base
    while base is not None:
        root = base if isinstance(base, np.ndarray) else root
        base = getattr(base, "base", None)
    return root
