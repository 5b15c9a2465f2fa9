"""How the sparsifier passes tensors, and an entry point `void (ptr)` around its function.

A dense tensor is one memref. A sparse one is a memref for each of its arrays, then its levels' sizes and its
arrays' lengths. Calling that function directly copies nothing, whatever the format.
"""

from __future__ import annotations

import ctypes
import math
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from autotune.errors import ToolError
from autotune.language.formats import Format
from autotune.language.views import Shape
from autotune.levels.layout import coordinate_array
from autotune.mlir.writing.writer import FUNCTION
from autotune.native.arrays import Array, address
from autotune.storage.packed import Packed, index_types

ENTRY, RELEASE = "autotune_entry", "autotune_release"
_VECTOR_WORDS = 5


def argument_words(tensor: Array | Packed) -> list[int]:
    if isinstance(tensor, np.ndarray):
        strides = [math.prod(tensor.shape[d + 1 :]) for d in range(tensor.ndim)]
        return [address(tensor), address(tensor), 0, *tensor.shape, *strides]
    arrays = [tensor.arrays[name] for name in _array_names(tensor.format, tensor.shape)]
    sizes = [level.size(tensor.shape) for level in tensor.format.levels]
    memrefs = [word for array in arrays for word in argument_words(array)]
    return [*memrefs, *sizes, *(array.size for array in arrays)]


def result_length(format: Format | None, shape: Shape) -> int:
    if format is None:
        return 3 + 2 * len(shape)
    return (_VECTOR_WORDS + 1) * len(_array_names(format, shape)) + len(format.levels)


def dense_result(words: Sequence[int], shape: Shape, dtype: np.dtype[Any]) -> Array:
    return _array_at(words, math.prod(shape), dtype).reshape(shape)


def sparse_result(words: Sequence[int], format: Format, shape: Shape, dtype: np.dtype[Any]) -> Packed:
    """Views of MLIR's memory, which last until the next call."""
    types = {**index_types(format, shape), "values": dtype}
    names = _array_names(format, shape)
    arrays = {
        name: _array_at(words[_VECTOR_WORDS * number :], length, types[name])
        for number, (name, length) in enumerate(zip(names, words[-len(names) :]))
    }
    return Packed(format, shape, arrays)


def _array_names(format: Format, shape: Shape) -> list[str]:
    names = [(f"pos{depth}", coordinate_array(format, depth)[0]) for depth in range(len(format.levels))]
    stored = index_types(format, shape)
    return [*dict.fromkeys(name for pair in names for name in pair if name in stored), "values"]


def _array_at(memref: Sequence[int], length: int, dtype: np.dtype[Any]) -> Array:
    _, aligned, offset = map(int, memref[:3])
    memory = (ctypes.c_char * (int(length) * dtype.itemsize)).from_address(aligned + offset * dtype.itemsize)
    return np.frombuffer(memoryview(memory), dtype)


def with_entry(module: str, zeroed_bytes: Sequence[int]) -> tuple[str, int]:
    """Adds the entry point to LLVM IR, and counts the words of the function's arguments.

    The entry takes words: each buffer to zero, then the function's arguments, then room for its results.
    """
    header = re.search(rf"^define (.+) @{FUNCTION}\((.*)\)[^()]*\{{$", module, re.MULTILINE)
    if header is None:
        raise ToolError("mlir-translate gave LLVM IR without the kernel's function.")
    lines, arguments, word = [], [], len(zeroed_bytes)
    for number, size in enumerate(zeroed_bytes):
        lines.append(f"%buffer{number} = getelementptr i64, ptr %words, i64 {number}")
        lines.append(f"%zeroed{number} = load ptr, ptr %buffer{number}")
        lines.append(f"call ptr @memset(ptr %zeroed{number}, i32 0, i64 {size})")
    for number, type in enumerate(re.findall(r"(ptr|i64|\{[^}]*\}) %\w+", header[2])):
        lines.append(f"%field{number} = getelementptr i64, ptr %words, i64 {word}")
        lines.append(f"%argument{number} = load {type}, ptr %field{number}")
        arguments.append(f"{type} %argument{number}")
        word += sum(map(int, re.findall(r"\[(\d+) x i64\]", type))) or 1
    loads = "\n  ".join(lines)
    entry = f"""
define void @{ENTRY}(ptr %words) {{
  call void @{RELEASE}()
  {loads}
  %result = call {header[1]} @{FUNCTION}({", ".join(arguments)}) noinline
  %room = getelementptr i64, ptr %words, i64 {word}
  store {header[1]} %result, ptr %room
  ret void
}}
"""
    module = re.sub(r"^declare .*@(malloc|free)\(.*$", "", module, flags=re.MULTILINE)
    module = re.sub(r"@(malloc|free)\(", r"@tracked_\1(", module)
    parts = ["heap.ll", "bfloat.ll"] if "bfloat" in module else ["heap.ll"]
    support = "".join(files("autotune.mlir.running").joinpath(name).read_text() for name in parts)
    return module + support + entry, word - len(zeroed_bytes)
