"""Checks of operands that the code can read as they are. They take microseconds, and have no messages.

Each `accept` gives the arrays that it has put into their slots. Where it gives none, the operand goes through
`storage.operands`, which converts it or says what is wrong.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from autotune.errors import Error
from autotune.execution.interface import Port
from autotune.execution.slots import Slots
from autotune.language import formats
from autotune.language.expression import Access, Number, Product
from autotune.language.extents import Problem
from autotune.language.kernel import Kernel
from autotune.native.arrays import Array, address
from autotune.native.indexing import is_canonical, is_in_range, rows_are_canonical
from autotune.storage.checking import numeric_array
from autotune.storage.index_arrays import IndexArray
from autotune.storage.values import converted

_KNOBS_THAT_ONLY_WALK = frozenset(("accumulators", "jam", "prefetch", "stream", "tile", "vector_bits"))
_PARTS = ("pos1", "crd1", "values")
_CLASSES = (sparse.csr_array, sparse.csr_matrix), (sparse.csc_array, sparse.csc_matrix)
"""By the dimension of the outer level."""
_VECTOR, _VECTOR_CLASSES = formats.of_kinds("compressed"), (sparse.coo_array, sparse.csr_array)
# Than a check of the whole matrix, which runs in vectors.
_SLOWER_ROW_BY_ROW = 16


class DenseInput:
    def __init__(self, port: Port, shape: tuple[int, ...], slots: Slots) -> None:
        self.tensor, self._dtype, self._shape = port.tensor, port.type.numpy, shape
        self._words, self._place = slots.words, slots.places[port.name]

    def accept(self, array: Any) -> tuple[Array, ...]:
        """One of another type or order is copied."""
        if type(array) is not np.ndarray or array.dtype != self._dtype or not array.flags.carray:
            try:
                array = np.require(converted(numeric_array(array), self._dtype), self._dtype, ("C", "A"))
            except Error:
                return ()
        if array.shape != self._shape:
            return ()
        self._words[self._place] = address(array)
        return (array,)


class MatrixInput:
    """In CSR or CSC."""

    def __init__(self, port: Port, shape: tuple[int, ...], slots: Slots, may_be_unsorted: bool) -> None:
        assert port.format
        outer, inner = port.format.dimensions
        self.tensor, self._classes, self._shape = port.tensor, _CLASSES[outer], shape
        self._check, self._extent = is_in_range if may_be_unsorted else is_canonical, shape[inner]
        self._words, self._places = slots.words, [slots.places[f"{port.name}.{part}"] for part in _PARTS]
        widths = (port.index_types[part].itemsize for part in _PARTS[:2])
        self._layout = *widths, port.type.numpy, shape[outer] + 1

    def accept(self, matrix: Any, rows: Array | None = None) -> tuple[Array, ...]:
        """If the code reads only some `rows`, and those are few, no others are checked."""
        if type(matrix) not in self._classes or matrix.shape != self._shape:
            return ()
        arrays = positions, indices, values = matrix.indptr, matrix.indices, matrix.data
        if not (
            type(positions) is type(indices) is type(values) is np.ndarray
            and (positions.itemsize, indices.itemsize, values.dtype, positions.size) == self._layout
            and values.shape == indices.shape
            and (flags := values.flags).c_contiguous
            and flags.aligned
        ):
            return ()
        if not (
            rows_are_canonical(positions, indices, self._extent, rows)
            if rows is not None and _SLOWER_ROW_BY_ROW * rows.size < positions.size
            else self._check(positions, indices, self._extent)
        ):
            return ()
        words, (first, second, third) = self._words, self._places
        words[first], words[second], words[third] = address(positions), address(indices), address(values)
        return arrays

    def listed(self, arrays: tuple[Array, ...]) -> Array:
        """The coordinates of its last level, from the arrays that it has accepted."""
        return arrays[1][: arrays[0].item(-1)]


class VectorInput:
    """A sparse vector, in COO or CSR. Its coordinates are few, and are copied."""

    def __init__(self, port: Port, shape: tuple[int, ...], slots: Slots) -> None:
        self.tensor, self._port, self._shape, self._slots = port.tensor, port, shape, slots

    def accept(self, vector: Any) -> tuple[Array, ...]:
        if type(vector) not in _VECTOR_CLASSES or vector.shape != self._shape:
            return ()
        is_listed, values, types = vector.format == "coo", vector.data, self._port.index_types
        indices = vector.coords[0] if is_listed else vector.indices
        if not (type(values) is type(indices) is np.ndarray and values.shape == indices.shape):
            return ()
        ends = np.array([0, values.size]) if is_listed else vector.indptr
        if not (
            values.dtype == self._port.type.numpy
            and values.flags.carray
            and is_canonical(ends, indices, self._shape[0])
            and len(ends) == 2
        ):
            return ()
        parts = {"pos0": ends.astype(types["pos0"]), "crd0": indices[: ends[1]].astype(types["crd0"])}
        self._slots.put_parts(self._port.name, parts | {"values": values})
        return *parts.values(), values

    def listed(self, arrays: tuple[Array, ...]) -> Array:
        return arrays[1]


class IndexInput:
    """An index array, with all the ports that read it."""

    def __init__(self, tensor: str, ports: Iterable[Port], problem: Problem, slots: Slots) -> None:
        self.tensor, self._slots, self._room = tensor, slots, problem.room_for[tensor]
        self._ports = [(port, port.shape(problem.extents)) for port in ports if port.tensor == tensor]
        self._dtype, self._shape = problem.kernel.type_of(tensor).numpy, problem.shapes[tensor]
        sized = problem.dimensions.sized_by_values
        self._sets_a_size = any(sized.get(variable) == tensor for variable in problem.dynamic)

    def accept(self, operand: Any) -> tuple[Array, ...]:
        try:
            indices = IndexArray.of(operand, self._dtype)
        except Error:
            return ()
        fits = indices.reach == self._room if self._sets_a_size else indices.reach <= self._room
        if not fits or indices.shape != self._shape:
            return ()
        arrays = [indices.array]
        for port, shape in self._ports:
            if port.format:
                parts = indices.packed(port.format, shape[-1], port.index_types).arrays
                self._slots.put_parts(port.name, parts)
                arrays += parts.values()
            else:
                self._slots.put(port.name, indices.array)
        return tuple(arrays)

    def listed(self, arrays: tuple[Array, ...]) -> Array:
        return arrays[0]


ListingInput = MatrixInput | VectorInput | IndexInput


def may_accept(port: Port, operand: Any, slots: Slots) -> bool:
    """Whether one of these classes serves the port, and operands of this one's type."""
    if (format := port.format) is None:
        return port.name in slots.places
    if format == _VECTOR:
        return isinstance(operand, _VECTOR_CLASSES)
    return (
        isinstance(operand, _CLASSES)
        and format.is_csr_or_csc
        and not port.depends_on_values
        and all(f"{port.name}.{part}" in slots.places for part in _PARTS)
    )


def takes_unsorted_rows(kernel: Kernel, port: Port, knobs: Collection[str]) -> bool:
    """Whether the one sparse operand is a plain factor, whose rows are only summed into a dense result."""
    if (
        kernel.is_program
        or kernel.views
        or kernel.lookups
        or len(kernel.formats) != 1
        or not kernel.sparse_inputs
    ):
        return False
    (tensor, format), right = next(iter(kernel.formats.items())), kernel.right
    uses = [access for access in kernel.accesses if access.tensor == tensor]
    return (
        len(uses) == 1
        and port.format == format
        and isinstance(right, Product)
        and all(isinstance(factor, Access | Number) for factor in right.factors)
        and all(index.bare for access in kernel.accesses for index in access.subscripts)
        and len(uses[0].loops) == 2
        and uses[0].loops[format.dimensions[-1]] not in kernel.output.loops
        and kernel.type_of(tensor) == kernel.arithmetic
        and _KNOBS_THAT_ONLY_WALK.issuperset(knobs)
    )
