"""Intel's MKL, through its inspector and executor."""

from __future__ import annotations

import ctypes
import re
import sys
import weakref
from ctypes import byref
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from autotune.native.arrays import Array
from peers import native
from peers.native import Call, Product, pointer

_PLAIN, _ROW_MAJOR, _GENERAL = 10, 101, 20
_COUNT_ENTRIES, _FINISH_PRODUCT, _FINISH_STRUCTURE = 91, 92, 94


class _Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diagonal", ctypes.c_int))


_ANY = _Description(_GENERAL, 0, 0)
_LOWER_TRIANGLE, _SYMMETRIC = _Description(23, 40, 50), _Description(21, 40, 50)


@cache
def _library() -> ctypes.CDLL:
    if not (found := sorted(Path(sys.prefix, "lib").glob("libmkl_rt.so*"))):
        raise native.missing("MKL")
    return ctypes.CDLL(str(found[-1]))


def _mkl(name: str, *arguments: object) -> None:
    native.checked_call(getattr(_library(), f"mkl_sparse_{name}"), *arguments)


def code_path() -> str:
    """MKL loads one library for the processor that it finds."""
    mapped = " ".join(region.path for region in psutil.Process().memory_maps())
    loaded = re.search(r"libmkl_(def|mc3?|avx\w*)", mapped)
    if not loaded:
        return "MKL has not run"
    generic = ", its generic code" if loaded[1] == "def" else ""
    return f"MKL runs {loaded[0]}{generic} (threads: {_library().MKL_Get_Max_Threads()})"


class _Handle:
    def __init__(self, matrix: Any = None) -> None:
        self.value = ctypes.c_void_p()
        weakref.finalize(self, _library().mkl_sparse_destroy, self.value)
        if matrix is not None:
            positions, indices, values = native.aligned_arrays(matrix)
            self._arrays = [pointer(array) for array in (positions, positions[1:], indices, values)]
            letter = native.LETTERS[matrix.dtype.name]
            _mkl(f"{letter}_create_csr", byref(self.value), 0, *matrix.shape, *self._arrays)

    def to_scipy(self) -> Any:
        base, rows, columns = (ctypes.c_int() for _ in range(3))
        starts, ends, indices = (ctypes.POINTER(ctypes.c_int)() for _ in range(3))
        values = ctypes.POINTER(ctypes.c_double)()
        _mkl("d_export_csr", self.value, *map(byref, (base, rows, columns, starts, ends, indices, values)))
        return native.exported((rows.value, columns.value), ends, indices, values)


def times_dense(matrix: Any, dense: Array, out: Array, inspect: bool) -> Call:
    handle = _Handle(matrix)
    one, zero = (native.scalar(value, dense.dtype) for value in (1, 0))
    if dense.ndim == 1:
        name, hint, rest = "mv", (), (pointer(dense), zero, pointer(out))
    else:
        width = dense.shape[1]
        name, hint = "mm", (_ROW_MAJOR, width)
        rest = (_ROW_MAJOR, pointer(dense), width, width, zero, pointer(out), width)
    if inspect:
        _mkl(f"set_{name}_hint", handle.value, _PLAIN, _ANY, *hint, native.EXPECTED_CALLS)
        _mkl("optimize", handle.value)
    function = getattr(_library(), f"mkl_sparse_{native.LETTERS[dense.dtype.name]}_{name}")

    def call() -> Array:
        native.checked_call(function, _PLAIN, one, handle.value, _ANY, *rest)
        return out

    return call


def forward_substitution(matrix: Any, b: Array, out: Array, inspect: bool) -> Call:
    handle, arrays = _Handle(matrix), (pointer(b), pointer(out))
    if inspect:
        _mkl("set_sv_hint", handle.value, _PLAIN, _LOWER_TRIANGLE, native.EXPECTED_CALLS)
        _mkl("optimize", handle.value)
    function, one = _library().mkl_sparse_d_trsv, ctypes.c_double(1)

    def call() -> Array:
        native.checked_call(function, _PLAIN, one, handle.value, _LOWER_TRIANGLE, *arrays)
        return out

    return call


def symmetric_sweep(matrix: Any, b: Array, x: Array) -> Call:
    """Gauss-Seidel, forward and then backward, on `x` in place."""
    handle, arrays = _Handle(matrix), (pointer(b), pointer(x))
    _mkl("set_symgs_hint", handle.value, _PLAIN, _SYMMETRIC, native.EXPECTED_CALLS)
    _mkl("optimize", handle.value)
    function, one = _library().mkl_sparse_d_symgs, ctypes.c_double(1)

    def call() -> Array:
        native.checked_call(function, _PLAIN, handle.value, _SYMMETRIC, one, *arrays)
        return x

    return call


def product_from_scratch(left: Any, right: Any) -> Product:
    first, second = _Handle(left), _Handle(right)

    def call() -> _Handle:
        product = _Handle()
        _mkl("spmm", _PLAIN, first.value, second.value, byref(product.value))
        _mkl("order", product.value)
        return product

    return Product(call, _Handle.to_scipy)


def product_on_known_structure(left: Any, right: Any) -> Product:
    first, second, product = _Handle(left), _Handle(right), _Handle()

    def stage(request: int) -> _Handle:
        _mkl("sp2m", _PLAIN, _ANY, first.value, _PLAIN, _ANY, second.value, request, byref(product.value))
        return product

    stage(_COUNT_ENTRIES)
    stage(_FINISH_STRUCTURE)
    return Product(lambda: stage(_FINISH_PRODUCT), _Handle.to_scipy)
