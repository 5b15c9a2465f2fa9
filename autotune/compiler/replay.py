"""The quick way to call again: the last call's argument words, with only the changed addresses rewritten."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from autotune.compiler.executable import Bound
from autotune.compiler.interface import Port
from autotune.errors import Error
from autotune.language import Format
from autotune.native.indexing import is_canonical
from autotune.storage.checking import numeric_array
from autotune.storage.packed import Array, address, empty
from autotune.storage.values import DType, converted

# Below this many elements, aligning a result to a cache line costs more than it saves.
_WORTH_ALIGNING = 4096
_PARTS = ("pos1", "crd1", "values")
_CLASSES = (sparse.csr_array, sparse.csr_matrix), (sparse.csc_array, sparse.csc_matrix)
"""By the dimension of the outer level."""


class Replay:
    """For one native call with dense results. One thread at a time may use it.

    It takes *free* operands of the last call's shapes: anything dense, and CSR or CSC arrays that the code
    can read as they are. It keeps none of them alive.
    """

    def __init__(self, bound: Bound, free: Collection[str]) -> None:
        interface, problem = bound.executable.interface, bound.operands.problem
        place = {name: n for n, name in enumerate(interface.buffers)}
        self._arguments, self._entry = bound.arguments, bound.executable.entries[0]
        self._words, self._count = bound.arguments.words, len(free)
        self._dense: list[tuple[str, int, DType, tuple[int, ...]]] = []
        self._compressed: list[tuple[str, int, tuple[int, ...], list[tuple[int, DType]]]] = []
        self._results: list[tuple[str, int, DType, tuple[int, ...], Any]] = []
        changing = set()
        for port in (port for port in interface.operands if port.tensor in free):
            name, shape = port.name, problem.shapes[port.tensor]
            if port.format is None:
                self._dense.append((port.tensor, place[name], port.type.numpy, shape))
                changing.add(name)
            else:
                names = [f"{name}.{part}" for part in _PARTS]
                parts = [(place[each], bound.arrays[each].dtype) for each in names]
                self._compressed.append((port.tensor, port.format.dimensions[0], shape, parts))
                changing.update(names)
        outputs = problem.kernel.outputs
        self._targets = {name: None if name in free else x for name, x in bound.operands.targets.items()}
        for port in sorted(interface.dense_outputs, key=lambda port: outputs.index(port.tensor)):
            dtype, shape = port.type.numpy, problem.shapes[port.tensor]
            large = math.prod(shape) >= _WORTH_ALIGNING
            new = partial(empty, shape, dtype, "The result") if large else partial(np.empty, shape, dtype)
            self._results.append((port.tensor, place[port.name], dtype, shape, new))
            changing.add(port.name)
        self._kept = [array for name, array in bound.arrays.items() if name not in changing]
        self._bound_dense = [
            bound.operands.dense(port.tensor)
            for port in interface.operands
            if port.format is None and port.tensor not in free and port.tensor not in self._targets
        ]
        self._is_simple = len(self._results) == 1 and not self._targets

    @staticmethod
    def can_repeat(bound: Bound, free: Collection[str]) -> bool:
        interface, operands = bound.executable.interface, bound.operands
        if len(interface.phases) > 1 or interface.phases[0].builds or bound.executable.checked:
            return False
        ports = [port for port in interface.operands if port.tensor in free]
        used = set(interface.buffers)
        return (
            all(operands.dense(name) is target for name, target in operands.targets.items())
            and {port.tensor for port in ports} | operands.targets.keys() >= set(free)
            and not any(s.guide and s.guide[0] in free for s in interface.sharing.values())
            and all(_is_read_in_place(port, used) for port in ports)
        )

    def __call__(self, given: Mapping[str, Any], out: Any) -> Any:
        """None, with nothing done, if these operands need the general path. That has all the messages."""
        if len(given) != self._count:
            return None
        words, read = self._words, []
        for name, place, dtype, shape in self._dense:
            array = given.get(name)
            if type(array) is not np.ndarray or array.dtype != dtype or not array.flags.carray:
                array = _conformed(array, dtype)
            if array is None or array.shape != shape:
                return None
            words[place] = address(array)
            read.append(array)
        for name, outer, shape, parts in self._compressed:
            matrix: Any = given.get(name)
            if (
                type(matrix) not in _CLASSES[outer]
                or matrix.shape != shape
                or not (arrays := _arrays(matrix, outer, parts))
            ):
                return None
            for (place, _), array in zip(parts, arrays):
                words[place] = address(array)
            read += arrays
        if out is None and self._is_simple:
            _, place, _, _, new = self._results[0]
            result = new()
            words[place] = address(result)
        elif (result := self._placed_results(given, out, read)) is None:
            return None
        self._arguments.run(self._entry)
        return result

    def _placed_results(self, given: Mapping[str, Any], out: Any, read: list[Array]) -> Any:
        several = len(self._results) > 1
        outs = [None] * len(self._results) if out is None else out if several else (out,)
        if not isinstance(outs, list | tuple) or len(outs) != len(self._results):
            return None
        results: list[Array] = []
        for (name, place, dtype, shape, new), array in zip(self._results, outs):
            if name in self._targets and (
                array is not None or (array := given.get(name, self._targets[name])) is None
            ):
                return None
            if array is None:
                array = new()
            elif (
                type(array) is not np.ndarray
                or array.dtype != dtype
                or array.shape != shape
                or not array.flags.carray
                or any(np.may_share_memory(array, other) for other in (*read, *self._bound_dense, *results))
            ):
                return None
            self._words[place] = address(array)
            results.append(array)
        return tuple(results) if several else results[0]


def _is_read_in_place(port: Port, used: Collection[str]) -> bool:
    name, format = port.name, port.format
    if format is None:
        return name in used
    return (
        _is_plain_matrix(format)
        and not port.rests_on_values
        and all(f"{name}.{part}" in used for part in _PARTS)
    )


def _is_plain_matrix(format: Format) -> bool:
    return format.kinds == ("dense", "compressed") and not format.blocked and format.rank == 2


def _conformed(operand: Any, dtype: DType) -> Array | None:
    try:
        return np.require(converted(numeric_array(operand), dtype), dtype, "CA")
    except Error:
        return None


def _arrays(matrix: Any, outer: int, parts: list[tuple[int, DType]]) -> list[Array] | None:
    """Its positions, coordinates and values, if they are sound and sorted, and of the code's widths."""
    positions, indices, values, shape = matrix.indptr, matrix.indices, matrix.data, matrix.shape
    (_, position_type), (_, index_type), (_, dtype) = parts
    usable = (
        type(values) is type(indices) is type(positions) is np.ndarray
        and (values.dtype, values.shape) == (dtype, indices.shape)
        and (flags := values.flags).c_contiguous
        and flags.aligned
        and (positions.itemsize, indices.itemsize) == (position_type.itemsize, index_type.itemsize)
        and positions.shape == (shape[outer] + 1,)
        and is_canonical(positions, indices, shape[1 - outer])
    )
    return [positions, indices, values] if usable else None
