"""Machine code from MLIR, bound to its operands."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from autotune.compiler import jit, runtime
from autotune.errors import ToolError
from autotune.interop.mlir import abi
from autotune.interop.mlir.writer import Stored
from autotune.language import Format
from autotune.language.extents import Problem
from autotune.language.views import Shape
from autotune.storage.operands import Operands
from autotune.storage.pack import pack
from autotune.storage.packed import Array, Packed, address, zeros
from autotune.storage.unpack import to_entries, to_scipy

# Operands padded to whole blocks, which all candidates share as they do the others.
_PADDED: weakref.WeakKeyDictionary[Operands, dict[object, Array | Packed]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class MlirBuilt:
    code: bytes
    problem: Problem
    """As compiled: with the widths stated, and the extents rounded up to whole blocks."""
    arguments: tuple[Stored, ...]
    argument_words: int
    output_format: Format | None
    """As built, before any conversion."""

    @property
    def fingerprint(self) -> str:
        # The same code may serve other conversions, which are charged to the candidate too.
        return hashlib.sha256(self.code + repr((self.arguments, self.output_format)).encode()).hexdigest()[
            :32
        ]

    def bind(self, operands: Operands, out: Array | None = None) -> MlirRunner:
        return MlirRunner(self, operands, out)


class MlirRunner:
    def __init__(self, built: MlirBuilt, operands: Operands, out: Array | None) -> None:
        self._built, self._operands, self._called = built, operands, False
        problem = built.problem
        self._kernel = problem.kernel
        self._tensors = [self._input(name, format) for name, format in built.arguments]
        if built.output_format:
            out = zeros(0, self._kernel.numpy_dtype)
        else:
            if out is None or out.shape != problem.output_shape:
                out = zeros(problem.output_shape, self._kernel.numpy_dtype, "The output")
            self._tensors.append(out)
        self._out = out
        words = [word for tensor in self._tensors for word in abi.argument_words(tensor)]
        if len(words) != built.argument_words:
            raise ToolError("This build of MLIR passes sparse tensors in another layout than MLIR 22 does.")
        room = abi.result_length(built.output_format, problem.output_shape)
        self._words = np.array([address(out), *words, *[0] * room], np.int64)
        self._result_words = self._words[-room:]
        library = jit.Library(built.code)
        self._entry = library.address(abi.ENTRY)
        weakref.finalize(self, _release, library).atexit = False

    def repeat(self, count: int) -> float:
        self._called = True
        return runtime.time_calls(self._entry, address(self._words), count)

    def poison(self) -> None:
        self._out.fill(np.nan)
        if self._called and self._built.output_format:
            self._sparse_output().arrays["values"].fill(np.nan)

    def result(self) -> Any:
        shape = self._operands.problem.output_shape
        if self._built.output_format:
            return to_scipy(self._converted_output())
        if not self._called:
            self.repeat(1)
        whole = abi.dense_result(self._result_words.tolist(), self._out.shape, self._out.dtype)
        return np.array(whole[_corner(shape)])

    @property
    def conversions(self) -> Mapping[str, Callable[[], object]]:
        formats, output = self._kernel.formats, self._kernel.output.tensor
        found: dict[str, Callable[[], object]] = {}
        for name in formats:
            targets = [
                f for tensor, f in self._built.arguments if tensor == name and f and f != formats[name]
            ]
            if targets:
                found[name] = partial(self._convert, self._operands.packed(name, formats[name]), targets)
        if self._built.output_format != formats.get(output):
            found[output] = self._converted_output
        return found

    def _convert(self, source: Packed, targets: list[Format]) -> list[Packed]:
        return [pack(source, format, self._kernel.numpy_dtype, copy=False) for format in targets]

    def _input(self, name: str, format: Format | None) -> Array | Packed:
        shape, source = self._built.problem.shapes[name], self._operands.sources[name]
        if shape == source.shape:
            return self._operands.packed(name, format) if format else self._operands.dense(name)
        shared = _PADDED.setdefault(self._operands, {})
        if (name, format, shape) not in shared:
            shared[name, format, shape] = self._padded(name, format, shape)
        return shared[name, format, shape]

    def _padded(self, name: str, format: Format | None, shape: Shape) -> Array | Packed:
        source = self._operands.sources[name]
        if format:
            return pack(replace(to_entries(source), shape=shape), format, self._kernel.numpy_dtype)
        padded = zeros(shape, self._kernel.numpy_dtype, name)
        padded[_corner(source.shape)] = self._operands.dense(name)
        return padded

    def _sparse_output(self) -> Packed:
        assert self._built.output_format
        if not self._called:
            self.repeat(1)
        words, shape = self._result_words.tolist(), self._built.problem.output_shape
        return abi.sparse_result(words, self._built.output_format, shape, self._kernel.numpy_dtype)

    def _converted_output(self) -> Packed:
        """A copy, in the kernel's format and at the operands' shape."""
        built, shape = self._sparse_output(), self._operands.problem.output_shape
        format = self._kernel.formats[self._kernel.output.tensor]
        if built.shape == shape:
            return pack(built, format, self._kernel.numpy_dtype)
        entries = to_entries(built)
        inside = np.all([column < extent for column, extent in zip(entries.coordinates, shape)], axis=0)
        return pack(replace(entries.where(inside), shape=shape), format, self._kernel.numpy_dtype)


def _corner(shape: Shape) -> tuple[slice, ...]:
    return tuple(slice(extent) for extent in shape)


def _release(library: jit.Library) -> None:
    runtime.time_calls(library.address(abi.RELEASE), 0, 1)
