"""What a search has found, in the cache. It was measured, so it outlives a refit of the weights."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autotune.cache import cached
from autotune.codegen.cpu import host
from autotune.runtime.code import StoredSchedule, problem_key
from autotune.storage.operands import Operands


class Winners(NamedTuple):
    bound: list[StoredSchedule]
    """The finalists, fastest first."""
    direct: StoredSchedule | None
    """For direct calls. None where there was no time for it."""


def winners(operands: Operands, setting: object, budget: float, search: Callable[[], Winners]) -> Winners:
    """The result of `search`, or of an earlier one of at least this budget. `setting` says how it times."""
    key = "winners", problem_key(operands.problem), _patterns(operands), setting, host()
    return cached(key, lambda: (budget, search()), suffices=lambda earlier: earlier[0] >= budget)[1]


def _patterns(operands: Operands) -> str:
    """A hash of the positions and coordinates as the code reads them. No value changes a speed."""
    kernel, digest = operands.problem.kernel, hashlib.sha256()
    for tensor in kernel.sparse_inputs:
        for name, array in operands.packed(tensor, kernel.formats[tensor]).arrays.items():
            digest.update(f"{tensor}.{name}[{array.size}]".encode())
            if name != "values":
                digest.update(np.ascontiguousarray(array).data)
    for indices in operands.index_arrays.values():
        digest.update(indices.array.ravel().data)
    return digest.hexdigest()
