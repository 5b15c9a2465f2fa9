"""What calling a library through ctypes takes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import click
import numpy as np
from scipy import sparse

from autotune.native.arrays import Array, aligned_copy

Call = Callable[[], Any]
LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
EXPECTED_CALLS = 1_000_000


class Product(NamedTuple):
    call: Call
    """What is timed."""
    to_scipy: Callable[[Any], Any] = lambda result: result


def missing(library: str) -> click.ClickException:
    return click.ClickException(f'{library} is missing. Install the extra: pip install ".[benchmarks]"')


def checked_call(function: Any, *arguments: object) -> None:
    if status := function(*arguments):
        raise click.ClickException(f"{function.__name__} failed with status {status}")


def pointer(array: Array) -> ctypes.c_void_p:
    """It keeps the array alive."""
    return array.ctypes.data_as(ctypes.c_void_p)


def scalar(value: float, dtype: np.dtype[Any]) -> Any:
    """To be passed by value."""
    part = ctypes.c_float if dtype in (np.float32, np.complex64) else ctypes.c_double
    if dtype.kind != "c":
        return part(value)
    return type("Complex", (ctypes.Structure,), {"_fields_": (("real", part), ("imag", part))})(value, 0)


def with_32_bit_indices(matrix: Any) -> Any:
    indices, positions = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sparse.csr_array((matrix.data, indices, positions), matrix.shape)


def aligned_arrays(matrix: Any) -> tuple[Array, Array, Array]:
    return (
        aligned_copy(matrix.indptr, np.int32),
        aligned_copy(matrix.indices, np.int32),
        aligned_copy(matrix.data),
    )


def exported(shape: tuple[int, int], ends: Any, indices: Any, values: Any) -> Any:
    """A copy of a library's CSR matrix. `ends` points to the position at which each row ends."""
    positions = np.append(0, np.ctypeslib.as_array(ends, shape[:1]))
    arrays = (np.ctypeslib.as_array(array, (positions[-1],)).copy() for array in (values, indices))
    return sparse.csr_array((*arrays, positions), shape=shape)
