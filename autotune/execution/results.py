"""The arrays that a call writes its dense outputs to."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from autotune.errors import LimitError
from autotune.execution.interface import Port
from autotune.execution.slots import Slots
from autotune.language.fullness import advising
from autotune.native.arrays import Array, address, empty
from autotune.storage.operands import Operands

_WORTH_ALIGNING = 4096
"""Below this many elements, aligning a result to a cache line costs more than it saves in one call."""
_NOTHING = np.empty(0)


def poison(values: Array) -> None:
    """Fills the array with what a right result is unlikely to hold."""
    values.fill(np.iinfo(values.dtype).max // 3 if values.dtype.kind in "iu" else np.nan)


class DenseResult:
    def __init__(self, port: Port, shape: tuple[int, ...], slots: Slots) -> None:
        self._port, self._shape, self._dtype, self._slots = port, shape, port.type.numpy, slots
        self._words, self._place = slots.words, slots.places[port.name]
        self._aligned = partial(empty, shape, self._dtype, "The result")
        self._new = (
            self._aligned if math.prod(shape) >= _WORTH_ALIGNING else partial(np.empty, shape, self._dtype)
        )
        self.array = _NOTHING
        """The one that the code writes."""

    def take(self, operands: Operands, out: Array | None, is_free: bool) -> None:
        try:
            self.array = self._aligned() if out is None else out
        except LimitError:
            with advising(operands.problem.kernel, self._port.tensor):
                raise
        self._slots.put(self._port.name, self.array)

    def placed_anew(self) -> Array:
        """A new array, which the code will write, and which the caller must keep alive."""
        array: Array = self._new()
        self._words[self._place] = address(array)
        return array

    def accept(self, out: Any, free: Mapping[str, Any], used: list[Array]) -> bool:
        """Takes an unchecked `out`, if the code can write it and it lies apart from `used`. Adds it there."""
        if out is None:
            self.array = self.placed_anew()
            return True
        if type(out) is not np.ndarray or out.dtype != self._dtype or out.shape != self._shape:
            return False
        if not out.flags.carray:
            return False
        for other in used:
            if np.may_share_memory(out, other):
                return False
        used.append(out)
        self.array, self._words[self._place] = out, address(out)
        return True

    def value(self) -> Array:
        return self.array

    def hand_over(self) -> Array:
        """The value, of which it keeps nothing."""
        array, self.array = self.array, _NOTHING
        return array

    def poison(self) -> None:
        poison(self.array)


class AddedResult(DenseResult):
    """The target of a `+=`. The code may work on a copy of the caller's array."""

    def take(self, operands: Operands, out: Array | None, is_free: bool) -> None:
        tensor = self._port.tensor
        super().take(operands, operands.dense(tensor), is_free)
        self._target = operands.targets[tensor]
        self._bound_target = None if is_free else self._target
        self.is_in_place = self.array is self._target

    def accept(self, out: Any, free: Mapping[str, Any], used: list[Array]) -> bool:
        self._target = target = free.get(self._port.tensor, self._bound_target)
        return out is None and target is not None and DenseResult.accept(self, target, free, used)

    def value(self) -> Array:
        return self._target

    def hand_over(self) -> Array:
        target, array = self._target, self.array
        if array is not target:
            target[...] = array
        self._target = self.array = _NOTHING
        return target

    def poison(self) -> None:
        """Its values are an input too, so they stay."""
