"""SciPy's own sparse arrays, with compiled products."""

from __future__ import annotations

from typing import Any, ClassVar, cast

import numpy as np
from scipy import sparse

from autotune import limits, pickles
from autotune.dropin.products import SharedMatrix
from autotune.dropin.promotion import has_type, promoted
from autotune.dropin.read_only import is_same_view, read_only, read_only_values
from autotune.dropin.traits import traits_of, usable
from autotune.errors import DataError
from autotune.language import formats
from autotune.native.arrays import Array
from autotune.storage.checking import checked, shape_of
from autotune.storage.held import HeldTensor
from autotune.storage.pack import pack
from autotune.storage.packed import Packed
from autotune.storage.unpack import compressed_matrix

_ARRAYS = ("data", "indices", "indptr")


def accelerate(A: Any, threads: int = 1) -> Any:
    """A read-only copy of `A`, in CSR unless it is in CSC, whose products with dense arrays are compiled."""
    threads, given = limits.checked_threads(threads), usable(A)
    if len(shape := shape_of(given)) != 2:
        raise DataError(f"accelerate needs a matrix, but this has the shape {shape}.")
    source, format = checked(given), formats.CSC if getattr(given, "format", "") == "csc" else formats.CSR
    matrix = compressed_matrix(pack(source, format, promoted(traits_of(given).kind)))
    # If sorting has moved the entries, new `data` could be in either order.
    held = HeldTensor(matrix, matrix.dtype, takes_data=isinstance(source, Packed), copy=False)
    return unpickled(SharedMatrix(held, held.dtype, threads, at_once=True), False, sparse.isspmatrix(A))


def unpickled(shared: SharedMatrix, transposed: bool, is_matrix: bool) -> Any:
    held = shared.held
    plain = _PLAIN[held.by_columns, is_matrix](held.shape)
    arrays, plain.has_canonical_format = compressed_matrix(cast(Packed, held.source)), True
    plain.data = read_only_values(arrays.data)
    plain.indices, plain.indptr = read_only(arrays.indices), read_only(arrays.indptr)
    made = _made(type(plain), vars(plain), shared, False)
    return made.T if transposed else made


def _made(plain: type[Any], attributes: dict[str, Any], shared: SharedMatrix, transposed: bool) -> Any:
    made = object.__new__(_ACCELERATED[plain])
    vars(made).update(attributes, _shared=shared, _transposed=transposed)
    return made


class Accelerated:
    """It is mixed into one of SciPy's classes, and overrides the two hooks that all dense products reach."""

    _plain: ClassVar[type[Any]]
    _shared: SharedMatrix | None
    """None once it has been given other arrays, or another shape. It then runs only SciPy's code."""
    _transposed: bool
    shape: tuple[int, int]
    dtype: Any

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        """SciPy makes each derived array by calling the class of the first."""
        return cls._plain(*arguments, **options)

    def update(self, values: Any) -> None:
        """Takes new values: a sparse array with the same pattern, or its `data`. The transposes follow."""
        if not self._shared:
            raise DataError("Its arrays or its shape have been replaced. Call accelerate again.")
        self._shared.update(values.T if self._transposed and sparse.issparse(values) else values)
        self._shared.held.catch_up()

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        if copy or axes not in (None, (1, 0)) or not self._shared:
            return self._plain.transpose(self, axes, copy)
        plain = _PLAIN[not issubclass(self._plain, _BY_COLUMNS), sparse.isspmatrix(self)]
        attributes = {name: vars(self)[name] for name in vars(self).keys() & _OF_SCIPY}
        return _made(plain, attributes | {"_shape": self.shape[::-1]}, self._shared, not self._transposed)

    def conjugate(self, copy: bool = True) -> Any:
        """SciPy's solvers take the adjoint as `A.T.conj()`. For a real matrix that is the transpose."""
        is_adjoint = self._shared and self._transposed and self.dtype.kind != "c"
        return self.T.T if is_adjoint else self._plain.conjugate(self, copy)  # type: ignore[attr-defined]

    def eliminate_zeros(self) -> None:
        """Libraries call it on arrays that they only mean to read."""
        if not vars(self)["data"].all():
            self._plain.eliminate_zeros(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ARRAYS and self._shared and is_same_view(value, vars(self)[name]):
            return
        object.__setattr__(self, name, value)
        if name in (*_ARRAYS, "_shape", "__dict__"):
            vars(self)["_shared"] = None

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._shared:
            return self._plain, (self._plain(self),)
        form = {"transposed": self._transposed, "is_matrix": sparse.isspmatrix(self)}
        return pickles.reduced("accelerated array", shared=self._shared, **form)

    def _matmul_vector(self, other: Array) -> Any:
        if self._shared and type(other) is np.ndarray and has_type(other.dtype) and has_type(self.dtype):
            return self._shared.times(other, self._transposed)
        return (self._plain._matmul_vector if other.ndim == 1 else self._plain._matmul_multivector)(
            self, other
        )

    _matmul_multivector = _matmul_vector


class AcceleratedCsrArray(Accelerated, sparse.csr_array):
    _plain = sparse.csr_array


class AcceleratedCscArray(Accelerated, sparse.csc_array):
    _plain = sparse.csc_array


class AcceleratedCsrMatrix(Accelerated, sparse.csr_matrix):
    _plain = sparse.csr_matrix


class AcceleratedCscMatrix(Accelerated, sparse.csc_matrix):
    _plain = sparse.csc_matrix


_ACCELERATED = {kind._plain: kind for kind in Accelerated.__subclasses__()}
_BY_COLUMNS = sparse.csc_array, sparse.csc_matrix
# By whether it is stored by columns, and whether `*` is its matrix product.
_PLAIN = {(issubclass(kind, _BY_COLUMNS), issubclass(kind, sparse.spmatrix)): kind for kind in _ACCELERATED}
# What a transpose shares. Other libraries add attributes that may hold only for the one array.
_OF_SCIPY = {*vars(sparse.csr_array((0, 0))), "_has_canonical_format", "_has_sorted_indices"}
