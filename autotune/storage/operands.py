"""A kernel's inputs, checked once and packed on demand."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from autotune.errors import DataError, Error, located, suggestion
from autotune.frozen import cached_property
from autotune.language.extents import Problem, infer_problem
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.native.arrays import ALIGNMENT, Array, address, aligned_copy, contiguous
from autotune.storage.checking import (
    Checked,
    Prepared,
    checked,
    numeric_array,
    shape_of,
    values_of,
    with_values,
)
from autotune.storage.foreign import adopted
from autotune.storage.index_arrays import IndexArray
from autotune.storage.pack import arrays_of, pack
from autotune.storage.packed import Packed, index_types
from autotune.storage.unpack import to_entries
from autotune.storage.values import DType, fitting


def require_names(kernel: Kernel, given: object, complete: bool = True) -> None:
    if not isinstance(given, Mapping):
        raise DataError(f"The operands must be a dictionary by name, not {type(given).__name__}.")
    for name in given:
        if name not in kernel.inputs:
            raise DataError(f'The kernel has no input "{name}". {suggestion(str(name), kernel.inputs)}')
    if complete and len(given) < len(kernel.inputs):
        missing = ", ".join(name for name in kernel.inputs if name not in given)
        raise DataError(f"The operand {missing} is missing. The kernel takes {', '.join(kernel.inputs)}.")


def problem_for(kernel: Kernel, given: Mapping[str, Any], fallback: int | None = None) -> Problem:
    require_names(kernel, given, complete=False)
    shapes, reaches = {}, {}
    for name, operand in given.items():
        with located(name):
            if name in kernel.index_arrays:
                indices = IndexArray.of(operand)
                shapes[name], reaches[name] = indices.shape, indices.reach
            else:
                shapes[name] = shape_of(operand)
    return infer_problem(kernel, shapes, fallback, reaches)


class Operands:
    """Without `copy`, packed tensors share their arrays with the caller's where they can.

    `problem` is the given one, with any dynamic extents set to those of these operands.
    """

    def __init__(self, problem: Problem, given: Mapping[str, Any], copy: bool = True) -> None:
        kernel = problem.kernel
        require_names(kernel, given)
        self.targets: dict[str, Array] = {}
        """The caller's arrays that a `+=` adds to."""
        self._compiled_for, self._copy = problem, copy
        self._packed: dict[tuple[str, Format], Packed] = {}
        self._dtypes = _input_types(kernel)
        self.index_arrays: dict[str, IndexArray] = {}
        sources: dict[str, Checked] = {}
        for name, dtype in self._dtypes.items():
            try:
                if name in kernel.outputs:
                    sources[name] = self.targets[name] = _target(given[name], dtype)
                elif name in kernel.index_arrays:
                    indices = IndexArray.of(given[name], dtype)
                    self.index_arrays[name] = indices = indices.private() if copy else indices
                    sources[name] = indices.array
                else:
                    sources[name] = _fitted(checked(given[name]), dtype)
            except DataError as error:
                raise type(error)(f"{name}: {error}") from None
        if problem.dynamic:
            reaches = {name: indices.reach for name, indices in self.index_arrays.items()}
            problem = problem.resized({name: tuple(each.shape) for name, each in sources.items()}, reaches)
        self.problem = problem
        self.sources: dict[str, Checked] = {}
        for name, source in sources.items():
            if source.shape != problem.shapes[name]:
                raise DataError(
                    f"{name} has the shape {source.shape}, "
                    f"but this kernel was made for {problem.shapes[name]}."
                )
            self.sources[name] = source if name in kernel.formats else _contiguous(source, self._dtypes[name])
        for name, indices in self.index_arrays.items():
            with located(name):
                indices.require_within(problem.room_for[name])
        for name, target in self.targets.items():
            self._keep_apart(name, target)

    def dense(self, tensor: str) -> Array:
        """A plain input: row-major, and of its type in memory. For a target, see `copy_back`."""
        array = self.sources[tensor]
        assert isinstance(array, np.ndarray)
        return array

    def packed(self, tensor: str, format: Format, types: Mapping[str, DType] | None = None) -> Packed:
        """Its index arrays have the widths that the code was compiled for, whatever its dynamic extents."""
        if (packed := self._packed.get((tensor, format))) is None:
            types = types or index_types(format, self._compiled_for.shapes[tensor])
            try:
                packed = pack(self.sources[tensor], format, self._dtypes[tensor], self._copy, types)
            except Error:
                # Entering `located` on every call would cost as much as a small kernel.
                with located(tensor):
                    raise
            self._packed[tensor, format] = packed
        return packed

    def prepared(self, tensor: str) -> Prepared | None:
        """It is the same object for as long as the input has the same pattern."""
        return self.index_arrays.get(tensor)

    def copy_in(self) -> None:
        """Before a repeated call: the caller may have changed a target since `copy_back`."""
        for name, target in self.targets.items():
            if self.sources[name] is not target:
                self.dense(name)[...] = target

    def copy_back(self) -> None:
        """After a call: updates each target that was strided or overlapped an input, and so was copied."""
        for name, target in self.targets.items():
            if self.sources[name] is not target:
                target[...] = self.sources[name]

    def _keep_apart(self, name: str, target: Array) -> None:
        """The code assumes that nothing it reads lies in what it writes."""
        for other, source in self.sources.items():
            if other in self.targets:
                if other != name and np.shares_memory(target, self.targets[other]):
                    raise DataError(f"{name} and {other} are both added to, so they must not share memory.")
            elif any(np.may_share_memory(self.dense(name), array) for array in arrays_of(source)):
                self.sources[name] = aligned_copy(target)

    @cached_property
    def digest(self) -> str:
        return digest_of({name: self.sources[name] for name in self.problem.kernel.inputs})

    def misalignments(self) -> dict[str, int]:
        """How far into a cache line each plain input starts, which changes the speed of vector loads."""
        formats = self.problem.kernel.formats
        return {name: address(self.dense(name)) % ALIGNMENT for name in self.sources if name not in formats}

    def __getstate__(self) -> tuple[Problem, Problem, dict[str, Checked], dict[str, int]]:
        return self._compiled_for, self.problem, self.sources, self.misalignments()

    def __setstate__(self, state: tuple[Problem, Problem, dict[str, Checked], dict[str, int]]) -> None:
        self._compiled_for, self.problem, self.sources, offsets = state
        self._copy, self._packed, self._dtypes = True, {}, _input_types(self.problem.kernel)
        for name, offset in offsets.items():
            self.sources[name] = aligned_copy(self.dense(name), offset=offset)
        self.index_arrays = {name: IndexArray(self.dense(name)) for name in self.problem.kernel.index_arrays}
        self.targets = {
            name: self.dense(name) for name in self.sources if name in self.problem.kernel.outputs
        }


def digest_of(sources: Mapping[str, Checked]) -> str:
    """A hash of these operands' shapes, indices and values."""
    digest = hashlib.sha256()
    for name, source in sources.items():
        arrays, kind = arrays_of(source), "dense" if isinstance(source, np.ndarray) else "entries"
        if isinstance(source, Packed):
            kind = str(source.format)
        digest.update(repr((name, source.shape, kind, [(a.dtype.str, a.size) for a in arrays])).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return digest.hexdigest()[:32]


def _input_types(kernel: Kernel) -> dict[str, DType]:
    return {name: kernel.type_of(name).numpy for name in kernel.inputs}


def _target(operand: Any, dtype: DType) -> Array:
    array = adopted(operand)
    if not isinstance(array, np.ndarray) or array.dtype != dtype:
        found = (
            f"an array of {array.dtype}" if isinstance(array, np.ndarray) else f"a {type(operand).__name__}"
        )
        raise DataError(f"+= adds to it in place, so it must be a dense array of {dtype}, not {found}.")
    if not array.flags.writeable:
        raise DataError("+= adds to it in place, but it is read-only.")
    return numeric_array(array)


def _fitted(source: Checked, dtype: DType) -> Checked:
    """Refuses values that `dtype` cannot hold."""
    values = values_of(source)
    return source if (fit := fitting(values, dtype)) is values else with_values(source, fit)


def _contiguous(source: Checked, dtype: np.dtype[Any]) -> Array:
    if not isinstance(source, np.ndarray):
        return to_entries(source).to_dense(dtype)
    return contiguous(source) if source.dtype == dtype else aligned_copy(source, dtype)
