"""A kernel's inputs, checked once and packed on demand."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from autotune.errors import DataError, located, suggestion
from autotune.language import Format, Kernel
from autotune.language.extents import Problem, infer_problem
from autotune.storage.checking import Checked, checked, shape_of
from autotune.storage.entries import Entries
from autotune.storage.pack import pack
from autotune.storage.packed import ALIGNMENT, Array, Packed, address, aligned_copy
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


def problem_for(kernel: Kernel, given: Mapping[str, Any]) -> Problem:
    require_names(kernel, given, complete=False)
    shapes = {}
    for name, operand in given.items():
        with located(name):
            shapes[name] = shape_of(operand)
    return infer_problem(kernel, shapes)


class Operands:
    """Without `copy`, packed tensors share their arrays with the caller's where they can."""

    def __init__(self, problem: Problem, given: Mapping[str, Any], copy: bool = True) -> None:
        kernel = problem.kernel
        require_names(kernel, given)
        self.problem = problem
        self.sources: dict[str, Checked] = {}
        self._copy = copy
        self._packed: dict[tuple[str, Format], Packed] = {}
        for name in kernel.inputs:
            try:
                source = _fitted(checked(given[name]), kernel.numpy_dtype)
            except DataError as error:
                raise type(error)(f"{name}: {error}") from None
            if source.shape != problem.shapes[name]:
                raise DataError(
                    f"{name} has the shape {source.shape}, "
                    f"but this kernel was made for {problem.shapes[name]}."
                )
            self.sources[name] = source if name in kernel.formats else _contiguous(source, kernel.numpy_dtype)

    def dense(self, tensor: str) -> Array:
        """A plain input: row-major, and of the kernel's type."""
        array = self.sources[tensor]
        assert isinstance(array, np.ndarray)
        return array

    def packed(self, tensor: str, format: Format) -> Packed:
        if (packed := self._packed.get((tensor, format))) is None:
            with located(tensor):
                packed = pack(self.sources[tensor], format, self.problem.kernel.numpy_dtype, self._copy)
            self._packed[tensor, format] = packed
        return packed

    @cached_property
    def digest(self) -> str:
        return self.digest_of(self.problem.kernel.inputs)

    def digest_of(self, tensors: Iterable[str]) -> str:
        """A hash of these inputs' shapes, indices and values."""
        digest = hashlib.sha256()
        for name in tensors:
            source = self.sources[name]
            if isinstance(source, Packed):
                kind, arrays = str(source.format), list(source.arrays.values())
            elif isinstance(source, np.ndarray):
                kind, arrays = "dense", [source]
            else:
                kind, arrays = "entries", [*source.coordinates, source.values]
            digest.update(repr((name, source.shape, kind, [(a.dtype.str, a.size) for a in arrays])).encode())
            for array in arrays:
                digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
        return digest.hexdigest()[:32]

    def misalignments(self) -> dict[str, int]:
        """How far into a cache line each plain input starts, which changes the speed of vector loads."""
        formats = self.problem.kernel.formats
        return {name: address(self.dense(name)) % ALIGNMENT for name in self.sources if name not in formats}

    def __getstate__(self) -> tuple[Problem, dict[str, Checked], dict[str, int]]:
        return self.problem, self.sources, self.misalignments()

    def __setstate__(self, state: tuple[Problem, dict[str, Checked], dict[str, int]]) -> None:
        self.problem, self.sources, offsets = state
        self._copy, self._packed = True, {}
        for name, offset in offsets.items():
            self.sources[name] = aligned_copy(self.dense(name), offset=offset)


def _fitted(source: Checked, dtype: DType) -> Checked:
    values = source.arrays["values"] if isinstance(source, Packed) else getattr(source, "values", source)
    assert isinstance(values, np.ndarray)
    if (fit := fitting(values, dtype)) is values:
        return source
    if isinstance(source, Packed):
        return replace(source, arrays={**source.arrays, "values": fit})
    return replace(source, values=fit) if isinstance(source, Entries) else fit


def _contiguous(source: Checked, dtype: np.dtype[Any]) -> Array:
    if not isinstance(source, np.ndarray):
        return to_entries(source).to_dense(dtype)
    flags = source.flags
    return (
        source
        if source.dtype == dtype and flags.c_contiguous and flags.aligned
        else aligned_copy(source, dtype)
    )
