"""AMD's AOCL-Sparse, which ships inside the wheel `aoclda`."""

from __future__ import annotations

import ctypes
import weakref
from ctypes import byref
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from autotune.native.arrays import Array
from peers import native
from peers.native import Call, Product, pointer

_PLAIN, _ROW_MAJOR = 111, 0
_COUNT_ENTRIES, _FINISH_PRODUCT = 0, 1
_TRIANGULAR = 3


@cache
def _library() -> ctypes.CDLL:
    if not (wheel := find_spec("aoclda")) or not wheel.origin:
        raise native.missing("AOCL-Sparse")
    folder = Path(wheel.origin).parent
    # Only the extension module knows where the wheel's libraries are.
    ctypes.CDLL(str(next(folder.glob("_aoclda*.so"))))
    return ctypes.CDLL(str(next(folder.with_name("aoclda.libs").glob("libaoclsparse*"))))


def _aocl(name: str, *arguments: object) -> None:
    native.checked_call(getattr(_library(), f"aoclsparse_{name}"), *arguments)


@cache
def _general() -> ctypes.c_void_p:
    description = ctypes.c_void_p()
    _aocl("create_mat_descr", byref(description))
    return description


@cache
def _lower_triangle() -> ctypes.c_void_p:
    description = ctypes.c_void_p()
    _aocl("create_mat_descr", byref(description))
    _aocl("set_mat_type", description, _TRIANGULAR)
    return description


def code_path() -> str:
    instructions, of_thread, processor = (ctypes.create_string_buffer(256) for _ in range(3))
    threads = ctypes.c_int()
    _aocl("debug_get", instructions, byref(threads), of_thread, byref(ctypes.c_bool()), processor)
    forced = f", held to {instructions.value.decode()}" if instructions.value else ""
    return f"AOCL-Sparse runs its code for {processor.value.decode()}{forced} (threads: {threads.value})"


class _Handle:
    def __init__(self, matrix: Any = None) -> None:
        self.value = ctypes.c_void_p()
        weakref.finalize(self, _library().aoclsparse_destroy, byref(self.value))
        if matrix is not None:
            self._arrays = [pointer(array) for array in native.aligned_arrays(matrix)]
            letter = native.LETTERS[matrix.dtype.name]
            _aocl(f"create_{letter}csr", byref(self.value), 0, *matrix.shape, matrix.nnz, *self._arrays)

    def to_scipy(self) -> Any:
        base, rows, columns, entries = (ctypes.c_int() for _ in range(4))
        positions, indices = (ctypes.POINTER(ctypes.c_int)() for _ in range(2))
        values = ctypes.POINTER(ctypes.c_double)()
        _aocl(
            "export_dcsr", self.value, *map(byref, (base, rows, columns, entries, positions, indices, values))
        )
        ends = ctypes.cast(byref(positions.contents, ctypes.sizeof(ctypes.c_int)), type(positions))
        return native.exported((rows.value, columns.value), ends, indices, values)


def times_dense(matrix: Any, dense: Array, out: Array, inspect: bool) -> Call:
    handle, letter = _Handle(matrix), native.LETTERS[dense.dtype.name]
    one, zero = (native.scalar(value, dense.dtype) for value in (1, 0))
    if dense.ndim == 1:
        name, hint, scale, rest = "mv", "mv", byref(one), (pointer(dense), byref(zero), pointer(out))
    else:
        width = dense.shape[1]
        name, hint, scale = "csrmm", "mm", one
        rest = (_ROW_MAJOR, pointer(dense), width, width, zero, pointer(out), width)
    if inspect:
        _aocl(f"set_{hint}_hint", handle.value, _PLAIN, _general(), native.EXPECTED_CALLS)
        _aocl("optimize", handle.value)
    function, general = getattr(_library(), f"aoclsparse_{letter}{name}"), _general()

    def call() -> Array:
        native.checked_call(function, _PLAIN, scale, handle.value, general, *rest)
        return out

    return call


def forward_substitution(matrix: Any, b: Array, out: Array, inspect: bool) -> Call:
    handle, lower, arrays = _Handle(matrix), _lower_triangle(), (pointer(b), pointer(out))
    if inspect:
        _aocl("set_sv_hint", handle.value, _PLAIN, lower, native.EXPECTED_CALLS)
        _aocl("optimize", handle.value)
    function, one = _library().aoclsparse_dtrsv, ctypes.c_double(1)

    def call() -> Array:
        native.checked_call(function, _PLAIN, one, handle.value, lower, *arrays)
        return out

    return call


def product_from_scratch(left: Any, right: Any) -> Product:
    first, second = _Handle(left), _Handle(right)

    def call() -> _Handle:
        product = _Handle()
        _aocl("spmm", _PLAIN, first.value, second.value, byref(product.value))
        _aocl("order_mat", product.value)
        return product

    return Product(call, _Handle.to_scipy)


def product_on_known_structure(left: Any, right: Any) -> Product:
    """It saves the counting pass, but writes the columns again."""
    first, second, product, general = _Handle(left), _Handle(right), _Handle(), _general()

    def stage(request: int) -> _Handle:
        _aocl(
            "sp2m", _PLAIN, general, first.value, _PLAIN, general, second.value, request, byref(product.value)
        )
        return product

    stage(_COUNT_ENTRIES)
    return Product(lambda: stage(_FINISH_PRODUCT), _Handle.to_scipy)
