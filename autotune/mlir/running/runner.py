"""Machine code from MLIR, bound to its operands."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from autotune.codegen import jit
from autotune.errors import ToolError
from autotune.execution import entry as runtime
from autotune.execution.results import poison
from autotune.frozen import frozen, replace
from autotune.language.extents import Problem
from autotune.language.formats import Format
from autotune.language.views import Shape
from autotune.mlir.running import abi
from autotune.mlir.writing.writer import Stored, output_formats
from autotune.native.arrays import Array, address, zeros
from autotune.storage.operands import Operands
from autotune.storage.pack import pack
from autotune.storage.packed import Packed
from autotune.storage.unpack import to_entries, to_scipy

# Operands padded to whole blocks, which all candidates share as they do the others.
_PADDED: weakref.WeakKeyDictionary[Operands, dict[object, Array | Packed]] = weakref.WeakKeyDictionary()


@frozen
class MlirBuilt:
    code: bytes
    problem: Problem
    """As compiled: with the widths stated, and the extents rounded up to whole blocks."""
    arguments: tuple[Stored, ...]
    argument_words: int
    results: tuple[Stored, ...]
    """As built, before any conversion."""

    @property
    def fingerprint(self) -> str:
        # The same code may serve other conversions, which are charged to the candidate too.
        return hashlib.sha256(self.code + repr((self.arguments, self.results)).encode()).hexdigest()[:32]

    def bind(self, operands: Operands, out: Array | None = None) -> MlirRunner:
        return MlirRunner(self, operands, out)


class MlirRunner:
    def __init__(self, built: MlirBuilt, operands: Operands, out: Array | None) -> None:
        self._built, self._operands, self._called = built, operands, False
        self._kernel = built.problem.kernel
        self._shapes = (operands.problem if built.problem.dynamic else built.problem).shapes
        self._results = dict(built.results)
        self._dense = {name: self._buffer(name, out) for name, format in built.results if not format}
        self._zeroed = [array for name, array in self._dense.items() if name not in self._kernel.inputs]
        self._tensors = [*(self._input(*stored) for stored in built.arguments), *self._dense.values()]
        words = [word for tensor in self._tensors for word in abi.argument_words(tensor)]
        if len(words) != built.argument_words:
            raise ToolError("This build of MLIR passes sparse tensors in another layout than MLIR 22 does.")
        rooms = [abi.result_length(format, self._shapes[name]) for name, format in built.results]
        self._words = np.array([*map(address, self._zeroed), *words, *[0] * sum(rooms)], np.int64)
        self._result_words = dict(zip(self._results, np.split(self._words[-sum(rooms) :], np.cumsum(rooms))))
        library = jit.Library(built.code)
        self._entry = library.address(abi.ENTRY)
        weakref.finalize(self, _release, library).atexit = False

    def repeat(self, count: int) -> float:
        self._called = True
        return runtime.time_calls(self._entry, address(self._words), count)

    def poison(self) -> None:
        built = [name for name, format in self._results.items() if format and self._called]
        for values in (*self._zeroed, *(self._sparse_output(name).arrays["values"] for name in built)):
            poison(values)

    def result(self) -> Any:
        results = tuple(map(self._output, self._results))
        return results if results[1:] else results[0]

    @property
    def conversions(self) -> Mapping[str, Callable[[], object]]:
        found: dict[str, Callable[[], object]] = {}
        for name, own in self._kernel.formats.items():
            if targets := [f for tensor, f in self._built.arguments if tensor == name and f and f != own]:
                found[name] = partial(self._convert, name, self._operands.packed(name, own), targets)
        for name, format in output_formats(self._kernel).items():
            if format != self._results[name]:
                found[name] = partial(self._converted_output, name)
        return found

    def _dtype(self, name: str) -> np.dtype[Any]:
        return self._kernel.type_of(name).numpy

    def _convert(self, name: str, source: Packed, targets: list[Format]) -> list[Packed]:
        return [pack(source, format, self._dtype(name), copy=False) for format in targets]

    def _buffer(self, name: str, shared: Array | None) -> Array:
        """Of a dense output."""
        if name in self._kernel.inputs:
            return self._operands.dense(name)
        if shared is not None and shared.shape == self._shapes[name]:
            return shared
        return zeros(self._shapes[name], self._dtype(name), "The output")

    def _input(self, name: str, format: Format | None) -> Array | Packed:
        shape, source = self._shapes[name], self._operands.sources[name]
        if shape == source.shape:
            return self._operands.packed(name, format) if format else self._operands.dense(name)
        shared = _PADDED.setdefault(self._operands, {})
        if (name, format, shape) not in shared:
            shared[name, format, shape] = self._padded(name, format, shape)
        return shared[name, format, shape]

    def _padded(self, name: str, format: Format | None, shape: Shape) -> Array | Packed:
        source = self._operands.sources[name]
        if format:
            return pack(replace(to_entries(source), shape=shape), format, self._dtype(name))
        padded = zeros(shape, self._dtype(name), name)
        padded[_corner(source.shape)] = self._operands.dense(name)
        return padded

    def _returned(self, name: str) -> list[int]:
        if not self._called:
            self.repeat(1)
        return self._result_words[name].tolist()

    def _output(self, name: str) -> Any:
        if self._results[name]:
            return to_scipy(self._converted_output(name))
        whole = abi.dense_result(self._returned(name), self._shapes[name], self._dtype(name))
        return np.array(whole[_corner(self._operands.problem.shapes[name])])

    def _sparse_output(self, name: str) -> Packed:
        format = self._results[name]
        assert format
        return abi.sparse_result(self._returned(name), format, self._shapes[name], self._dtype(name))

    def _converted_output(self, name: str) -> Packed:
        """A copy, in the kernel's format and at the operands' shape."""
        built, shape = self._sparse_output(name), self._operands.problem.shapes[name]
        format = output_formats(self._kernel)[name]
        assert format
        if built.shape == shape:
            return pack(built, format, self._dtype(name))
        entries = to_entries(built)
        inside = np.all([column < extent for column, extent in zip(entries.coordinates, shape)], axis=0)
        return pack(replace(entries.where(inside), shape=shape), format, self._dtype(name))


def _corner(shape: Shape) -> tuple[slice, ...]:
    return tuple(slice(extent) for extent in shape)


def _release(library: jit.Library) -> None:
    runtime.time_calls(library.address(abi.RELEASE), 0, 1)
