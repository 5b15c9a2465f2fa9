"""Notices when a sparse tensor no longer has the values that `Sparse.of` took from it."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from torch import Tensor

from autotune.errors import DataError

# By the id of the values. Each keeps its sparse tensor alive.
_IS_CURRENT: dict[int, Callable[[Tensor], bool]] = {}


def remember_source(values: Tensor, source: Tensor) -> None:
    version, arrangement, is_shared = _version(source), _arrangement(source), _shares(source, values)

    def is_current(values: Tensor) -> bool:
        if _version(source) == version:
            return True
        return is_shared and _arrangement(source) == arrangement and _shares(source, values)

    _IS_CURRENT[id(values)] = is_current
    weakref.finalize(values, _IS_CURRENT.pop, id(values))


def require_current(name: str, values: Tensor) -> None:
    if (is_current := _IS_CURRENT.get(id(values))) and not is_current(values):
        raise DataError(
            f"{name}: The tensor given to Sparse.of has changed, and the Sparse could not follow it. "
            "Call Sparse.of again after each change."
        )


def _version(source: Tensor) -> int:
    """An inference tensor counts no versions, but its values' address tells when they are replaced."""
    return _stored(source).data_ptr() if source.is_inference() else source._version


def _arrangement(source: Tensor) -> tuple[object, ...]:
    return source.shape, source.is_sparse and source.is_coalesced()


def _shares(source: Tensor, values: Tensor) -> bool:
    stored = _stored(source)
    return stored.data_ptr() == values.data_ptr() and stored.shape == values.shape


def _stored(source: Tensor) -> Tensor:
    return source._values() if source.is_sparse else source.detach().values()
