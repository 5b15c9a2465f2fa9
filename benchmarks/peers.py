"""SciPy and MKL, each by its quickest route: outputs are allocated, and matrices inspected, beforehand."""

from __future__ import annotations

import ctypes
import os
import sys
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy import sparse
from scipy.sparse import _sparsetools

from autotune.storage.packed import Array, aligned_copy, zeros

Call = Callable[[], Any]
_PLAIN, _ROW_MAJOR, _GENERAL = 10, 101, 20
_COUNT_ENTRIES, _FINISH_PRODUCT = 91, 92
_EXPECTED_CALLS = 1_000_000


class _Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diagonal", ctypes.c_int))


_ANY = _Description(_GENERAL, 0, 0)


@cache
def _library() -> ctypes.CDLL:
    os.environ["MKL_THREADING_LAYER"] = "SEQUENTIAL"
    if not (found := sorted(Path(sys.prefix, "lib").glob("libmkl_rt.so*"))):
        raise click.ClickException('MKL is missing. Install the extra: pip install ".[benchmarks]"')
    return ctypes.CDLL(str(found[-1]))


def _mkl(name: str, *arguments: object) -> None:
    if status := getattr(_library(), f"mkl_sparse_{name}")(*arguments):
        raise click.ClickException(f"mkl_sparse_{name} failed with status {status}")


def _pointer(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class _Handle:
    def __init__(self, matrix: Any = None) -> None:
        self.value = ctypes.c_void_p()
        weakref.finalize(self, _library().mkl_sparse_destroy, self.value)
        if matrix is not None:
            self.letter = "s" if matrix.dtype == np.float32 else "d"
            positions, indices = (aligned_copy(a, np.int32) for a in (matrix.indptr, matrix.indices))
            self._arrays = positions, positions[1:], indices, aligned_copy(matrix.data)
            _mkl(
                f"{self.letter}_create_csr",
                ctypes.byref(self.value),
                0,
                *matrix.shape,
                *map(_pointer, self._arrays),
            )

    def to_scipy(self) -> Any:
        numbers = [ctypes.c_int() for _ in range(3)]
        starts, ends, indices = (ctypes.POINTER(ctypes.c_int)() for _ in range(3))
        values = ctypes.POINTER(ctypes.c_double)()
        _mkl("d_export_csr", self.value, *map(ctypes.byref, (*numbers, starts, ends, indices, values)))
        shape = numbers[1].value, numbers[2].value
        positions = np.append(0, np.ctypeslib.as_array(ends, shape[:1]))
        arrays = (np.ctypeslib.as_array(array, (positions[-1],)).copy() for array in (values, indices))
        return sparse.csr_array((*arrays, positions), shape=shape)


def times_dense(matrix: Any, dense: Array) -> dict[str, Call]:
    """A CSR matrix times a vector or a row-major matrix. MKL runs with and without inspection."""
    matrix = sparse.csr_array(
        (matrix.data.astype(dense.dtype), matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)),
        matrix.shape,
    )
    out = zeros((matrix.shape[0], *dense.shape[1:]), dense.dtype)
    product = _sparsetools.csr_matvec if dense.ndim == 1 else _sparsetools.csr_matvecs
    arguments = (
        *matrix.shape,
        *dense.shape[1:],
        matrix.indptr,
        matrix.indices,
        matrix.data,
        dense.ravel(),
        out.ravel(),
    )

    def by_scipy() -> Array:
        out.fill(0)
        product(*arguments)
        return out

    return {
        "SciPy": by_scipy,
        "MKL": _by_mkl(matrix, dense, out, True),
        "MKL uninspected": _by_mkl(matrix, dense, out, False),
    }


def _by_mkl(matrix: Any, dense: Array, out: Array, inspect: bool) -> Call:
    handle = _Handle(matrix)
    one, zero = map(ctypes.c_float if handle.letter == "s" else ctypes.c_double, (1, 0))
    if dense.ndim == 1:
        name, hint, rest = "mv", (), (_pointer(dense), zero, _pointer(out))
    else:
        width = dense.shape[1]
        name, hint, rest = (
            "mm",
            (_ROW_MAJOR, width),
            (_ROW_MAJOR, _pointer(dense), width, width, zero, _pointer(out), width),
        )
    if inspect:
        _mkl(f"set_{name}_hint", handle.value, _PLAIN, _ANY, *hint, _EXPECTED_CALLS)
        _mkl("optimize", handle.value)
    function = getattr(_library(), f"mkl_sparse_{handle.letter}_{name}")

    def call() -> Array:
        function(_PLAIN, one, handle.value, _ANY, *rest)
        return out

    out.fill(np.nan)
    return call


def times_sparse(left: Any, right: Any) -> dict[str, tuple[Call, Call]]:
    """For each peer: the call to time, which leaves a sorted product, and one that gives it to SciPy."""
    first, second, counted = _Handle(left), _Handle(right), _Handle()

    def by_scipy() -> Any:
        product = left @ right
        product.sort_indices()
        return product

    def at_once() -> _Handle:
        product = _Handle()
        _mkl("spmm", _PLAIN, first.value, second.value, ctypes.byref(product.value))
        _mkl("order", product.value)
        return product

    def stage(request: int) -> None:
        _mkl(
            "sp2m",
            _PLAIN,
            _ANY,
            first.value,
            _PLAIN,
            _ANY,
            second.value,
            request,
            ctypes.byref(counted.value),
        )

    def after_counting() -> _Handle:
        stage(_FINISH_PRODUCT)
        _mkl("order", counted.value)
        return counted

    stage(_COUNT_ENTRIES)
    return {
        "SciPy": (by_scipy, by_scipy),
        "MKL": (at_once, lambda: at_once().to_scipy()),
        "MKL counted": (after_counting, lambda: after_counting().to_scipy()),
    }
