"""The quick way to call again: the last call's argument words, with only the changed addresses rewritten."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Mapping, MutableSequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from autotune import limits
from autotune.errors import Error
from autotune.execution.counts import END, FIELDS, LIMIT, SPARE
from autotune.execution.entry import Arguments, Entry
from autotune.execution.executable import Bound
from autotune.execution.interface import Port
from autotune.execution.results import GROWTH, SparseResult
from autotune.language.expression import Access, Number, Product
from autotune.language.kernel import Kernel
from autotune.native.indexing import is_canonical, is_in_range
from autotune.runtime.code import StoredSchedule
from autotune.storage.checking import numeric_array
from autotune.storage.packed import Array, address, empty
from autotune.storage.values import DType, converted

# Below this many elements, aligning a result to a cache line costs more than it saves.
_WORTH_ALIGNING = 4096
_KNOBS_THAT_ONLY_WALK = frozenset(("accumulators", "jam", "prefetch", "stream", "tile", "vector_bits"))
_PARTS = ("pos1", "crd1", "values")
_CLASSES = (sparse.csr_array, sparse.csr_matrix), (sparse.csc_array, sparse.csc_matrix)
"""By the dimension of the outer level."""


class Replay:
    """For one native call with dense results, or one compressed matrix. One thread at a time may use it.

    It takes *free* operands of the last call's shapes: anything dense, and CSR or CSC arrays that the code
    can read as they are. It keeps none of them alive.
    """

    def __init__(self, bound: Bound, free: Collection[str], spelling: StoredSchedule) -> None:
        interface, problem = bound.executable.interface, bound.operands.problem
        place = {name: n for n, name in enumerate(interface.buffers)}
        self._arguments, self._entry = bound.arguments, bound.executable.entries[0]
        self._words, self._count = bound.arguments.words, len(free)
        passed = [port for port in interface.operands if port.tensor in free]
        self._dense = [
            (port.tensor, place[port.name], port.type.numpy, problem.shapes[port.tensor])
            for port in passed
            if port.format is None
        ]
        check = is_in_range if _takes_any_order(problem.kernel, spelling) else is_canonical
        self._matrices = [
            _Matrix(port, problem.shapes[port.tensor], place, check) for port in passed if port.format
        ]
        self._targets = {name: None if name in free else x for name, x in bound.operands.targets.items()}
        self._results: list[tuple[str, int, DType, tuple[int, ...], Callable[[], Array]]] = []
        outputs, builds = problem.kernel.outputs, interface.phases[0].builds
        for port in sorted(interface.dense_outputs, key=lambda port: outputs.index(port.tensor)):
            dtype, shape = port.type.numpy, problem.shapes[port.tensor]
            large = math.prod(shape) >= _WORTH_ALIGNING
            new = partial(empty, shape, dtype, "The result") if large else partial(np.empty, shape, dtype)
            self._results.append((port.tensor, place[port.name], dtype, shape, new))
        self._built = _BuiltMatrix(builds[0], bound.result(), place) if builds else None
        changing = {
            name for port in (*passed, *interface.dense_outputs, *builds) for name in _buffers_of(port)
        }
        self._kept = [array for name, array in bound.arrays.items() if name not in changing]
        self._bound_dense = [
            bound.operands.dense(port.tensor)
            for port in interface.operands
            if port.format is None and port.tensor not in free and port.tensor not in self._targets
        ]
        self._is_simple = len(self._results) == 1 and not self._targets

    @staticmethod
    def can_repeat(bound: Bound, free: Mapping[str, Any]) -> bool:
        """Whether a replay could take operands like these."""
        interface, operands = bound.executable.interface, bound.operands
        ports = [port for port in interface.operands if port.tensor in free]
        if any(port.format and not isinstance(free[port.tensor], _CLASSES) for port in ports):
            return False
        builds, used = interface.phases[0].builds, set(interface.buffers)
        if len(interface.phases) > 1 or bound.executable.checked:
            return False
        if builds and not (len(builds) == 1 and _BuiltMatrix.serves(builds[0], interface.problem.kernel)):
            return False
        return (
            all(operands.dense(name) is target for name, target in operands.targets.items())
            and {port.tensor for port in ports} | operands.targets.keys() >= set(free)
            and not any(s.guide and s.guide[0] in free for s in interface.sharing.values())
            and all(port.format is None or _is_plain_matrix(port) for port in ports)
            and all(used.issuperset(_buffers_of(port)) for port in (*ports, *builds))
        )

    def __call__(self, given: Mapping[str, Any], out: Any) -> Any:
        """None, with no effect, if these operands need the general path. That has all the messages."""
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
        for matrix in self._matrices:
            if not (arrays := matrix.placed(given.get(matrix.tensor), words)):
                return None
            read += arrays
        if out is None and self._is_simple:
            _, place, _, _, new = self._results[0]
            result = new()
            words[place] = address(result)
        elif self._built:
            return self._built.by(self._arguments, self._entry) if out is None else None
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


class _Matrix:
    """A free operand in CSR or CSC."""

    def __init__(
        self, port: Port, shape: tuple[int, ...], place: Mapping[str, int], check: Callable[..., bool]
    ) -> None:
        assert port.format
        outer, inner = port.format.dimensions
        self.tensor, self._classes, self._shape, self._check = port.tensor, _CLASSES[outer], shape, check
        self._extent, self._places = shape[inner], [place[name] for name in _buffers_of(port)]
        widths = (port.index_types[part].itemsize for part in _PARTS[:2])
        self._layout = *widths, port.type.numpy, shape[outer] + 1

    def placed(self, matrix: Any, words: MutableSequence[int]) -> tuple[Array, ...]:
        """Its arrays, now in the words, if they are sound and of the code's types. Otherwise nothing."""
        if type(matrix) not in self._classes or matrix.shape != self._shape:
            return ()
        arrays = positions, indices, values = matrix.indptr, matrix.indices, matrix.data
        if not (
            type(positions) is type(indices) is type(values) is np.ndarray
            and (positions.itemsize, indices.itemsize, values.dtype, positions.size) == self._layout
            and values.shape == indices.shape
            and (flags := values.flags).c_contiguous
            and flags.aligned
            and self._check(positions, indices, self._extent)
        ):
            return ()
        first, second, third = self._places
        words[first], words[second], words[third] = address(positions), address(indices), address(values)
        return arrays


class _BuiltMatrix:
    """A result in CSR or CSC that one thread appends to. It has room for somewhat more than the last."""

    def __init__(self, port: Port, last: Any, place: Mapping[str, int]) -> None:
        # SciPy's constructor takes longer than a small kernel, so each result is a copy of this shell.
        self._shell = copy.copy(last)
        self._shell.indptr = self._shell.indices = self._shell.data = None
        self._parents, self._entries = len(last.indptr), len(last.data)
        self._index, self._dtype = last.indices.dtype, last.data.dtype
        self._counts = np.zeros(FIELDS, np.uint64)
        self._places = [place[name] for name in (*_buffers_of(port), f"{port.name}.counts")]

    @staticmethod
    def serves(port: Port, kernel: Kernel) -> bool:
        if kernel.outputs != (port.tensor,) or port.pattern or port.structure or port.threads > 1:
            return False
        as_in_scipy = {type.itemsize for type in port.index_types.values()} == {4} and not port.type.is_narrow
        return as_in_scipy and _is_plain_matrix(port) and not SparseResult.needs_converting(port, kernel)

    def by(self, arguments: Arguments, entry: Entry) -> Any:
        """None if it lacked room."""
        room = int(GROWTH * self._entries)
        if room > limits.MAX_ENTRIES or self._index != np.int32:
            return None
        self._counts[LIMIT] = self._counts[SPARE] = room
        positions = np.empty(self._parents, self._index)
        indices, values = np.empty(room + 1, self._index), np.empty(room + 1, self._dtype)
        for place, array in zip(self._places, (positions, indices, values, self._counts)):
            arguments.words[place] = address(array)
        arguments.run(entry)
        self._entries = entries = int(self._counts[END])
        if entries > room:
            return None
        matrix = copy.copy(self._shell)
        matrix.indptr, matrix.indices, matrix.data = positions, indices[:entries], values[:entries]
        if 2 * entries < room:
            matrix.indices, matrix.data = matrix.indices.copy(), matrix.data.copy()
        return matrix


def _buffers_of(port: Port) -> list[str]:
    return [f"{port.name}.{part}" for part in _PARTS] if port.format else [port.name]


def _is_plain_matrix(port: Port) -> bool:
    format = port.format
    assert format
    return format.kinds == ("dense", "compressed") and not format.blocked and not port.rests_on_values


def _takes_any_order(kernel: Kernel, spelling: StoredSchedule) -> bool:
    """Whether the one sparse operand is a plain factor, whose rows are only summed into a dense result."""
    if kernel.is_program or kernel.views or len(kernel.formats) != 1 or not kernel.sparse_inputs:
        return False
    (tensor, format), right = next(iter(kernel.formats.items())), kernel.right
    uses = [access for access in kernel.accesses if access.tensor == tensor]
    return (
        len(uses) == 1
        and isinstance(right, Product)
        and all(isinstance(factor, Access | Number) for factor in right.factors)
        and all(index.bare for access in kernel.accesses for index in access.subscripts)
        and len(uses[0].loops) == 2
        and uses[0].loops[format.dimensions[-1]] not in kernel.output.loops
        and kernel.type_of(tensor) == kernel.arithmetic
        and _KNOBS_THAT_ONLY_WALK.issuperset(spelling.knobs)
        and not spelling.convert
    )


def _conformed(operand: Any, dtype: DType) -> Array | None:
    try:
        return np.require(converted(numeric_array(operand), dtype), dtype, ("C", "A"))
    except Error:
        return None
