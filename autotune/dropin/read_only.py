"""Views of arrays through which nothing can be written."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.native.arrays import Array


def read_only(array: Array) -> Array:
    """Unlike a view whose flag is merely cleared, it cannot be made writable again."""
    return np.frombuffer(memoryview(array.view(np.uint8).data).toreadonly(), array.dtype)


def read_only_values(array: Array) -> Array:
    return read_only(array).view(_Values)


def is_same_view(given: Any, own: Array) -> bool:
    return isinstance(given, np.ndarray) and given.__array_interface__ == own.__array_interface__


class _Values(np.ndarray[Any, Any]):
    """`np.add.at`, with which matrices are assembled, ignores that an array is read-only."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "at" and not inputs[0].flags.writeable:
            raise ValueError("output array is read-only")
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        if "where" in options:
            options["where"] = _plain(options["where"])
        return getattr(ufunc, method)(*map(_plain, inputs), **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def _plain(operand: Any) -> Any:
    return np.asarray(operand) if isinstance(operand, _Values) else operand
