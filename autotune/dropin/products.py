"""The products with a held matrix. Each kind runs SciPy's routine until compiling for it would have paid."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autotune import forks, pickles
from autotune.call_counts import FEW_CALLS, MANY_CALLS
from autotune.dropin.promotion import promoted, type_for
from autotune.frozen import cached_property
from autotune.language import formats
from autotune.native.arrays import Array, DType
from autotune.runtime.payback import Payback, cost_of_uneven_rows
from autotune.storage.held import HeldTensor
from autotune.storage.packed import Packed, index_types
from autotune.storage.unpack import compressed_matrix

if TYPE_CHECKING:
    from autotune.dropin.product_code import ProductCode
    from autotune.runtime.calls import BoundCall

# In visits to an entry.
_WORTH_THREADS = 48_000
# A solver that shrinks its block would otherwise compile for every width.
_MOST_COMPILED_AT_ONCE = 8


class Kind(NamedTuple):
    transposed: bool
    conjugated: bool
    dtype: DType
    """Of the vector or block."""
    columns: tuple[int, ...]
    """The width of a block. Empty for a vector."""


def product_type(*factors: DType) -> DType:
    """That of SciPy's `@`, which has no 16-bit floats."""
    return type_for(promoted(*factors)).for_sums.numpy


class SharedMatrix:
    """What a matrix shares with its transpose and its adjoint."""

    def __init__(self, held: HeldTensor, dtype: DType, threads: int, at_once: bool = False) -> None:
        """`dtype` is the matrix's in NumPy. With `at_once`, a product is compiled at its first use."""
        self.held, self.dtype, self.threads, self._at_once = held, dtype, threads, at_once
        self.products: dict[tuple[Any, ...], Product] = {}

    def times(self, x: Array, transposed: bool, conjugated: bool = False) -> Array:
        kind = transposed, conjugated, x.dtype, x.shape[1:]
        return (self.products.get(kind) or self.product(Kind(*kind))).times(x)

    def product(self, kind: Kind) -> Product:
        at_once = self._at_once and len(self.products) < _MOST_COMPILED_AT_ONCE
        return self.products.setdefault(kind, Product(self.held, self.dtype, kind, self.threads, at_once))

    def update(self, values: Any) -> None:
        self.held.assign(self.held.values_from(values))
        for product in self.products.values():
            product.follow_values()

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced(
            "shared matrix", held=self.held, dtype=self.dtype, threads=self.threads, at_once=self._at_once
        )


class Product:
    def __init__(self, matrix: HeldTensor, dtype: DType, kind: Kind, threads: int, at_once: bool) -> None:
        self._matrix, self._kind, self._dtype = matrix, kind, product_type(dtype, kind.dtype)
        self._visits = visits = matrix.count + matrix.shape[0]
        self._work, self._threads, self._values_change = visits * math.prod(kind.columns), threads, False
        self._payback: Payback | None = Payback(visits, is_second=at_once)
        self._is_planned = at_once
        shares = threads > 1 and self._work >= _WORTH_THREADS
        self._call: BoundCall | _InSciPy
        if at_once:
            self._call = self._code.similar(threads, FEW_CALLS)
        elif shares or matrix.dtype != dtype or not all(map(_is_in_scipy, (dtype, kind.dtype))):
            self._call = self._code.plain(threads if shares else 1)
        else:
            self._call = _InSciPy(matrix, kind)
            self._work += cost_of_uneven_rows(self._call.positions)

    def times(self, x: Array) -> Array:
        if self._payback and self._payback.is_reached_by(self._work):
            self._specialise(for_good=self._is_planned or self._payback.calls > 4 * FEW_CALLS)
        y: Array = self._call(x=x)
        return y

    def _specialise(self, for_good: bool) -> None:
        self._payback, self._is_planned = None if for_good else Payback(self._visits, is_second=True), True
        self._call = self._code.predicted(
            self._threads, self._values_change, MANY_CALLS if for_good else FEW_CALLS
        )

    def tune(self, x: Array, budget: float) -> None:
        self._payback, self._call = None, self._code.tuned(self._threads, x, budget)

    @property
    def schedule(self) -> str:
        return "SciPy's" if isinstance(self._call, _InSciPy) else str(self._call.code.schedule)

    def follow_values(self) -> None:
        self._call.follow_values()
        if self._payback:
            self._payback.count_update()
        self._values_change = True

    @cached_property
    def _code(self) -> ProductCode:
        with forks.importing():
            from autotune.dropin.product_code import ProductCode
        return ProductCode(self._matrix, self._kind, self._dtype)


class _InSciPy:
    """It is about as fast as our plain code, and needs no compiler."""

    def __init__(self, matrix: HeldTensor, kind: Kind) -> None:
        self._matrix, self._kind = matrix, kind
        self.follow_values()

    def __call__(self, x: Array) -> Array:
        return self._times(x.conj()).conj() if self._kind.conjugated else self._times(x)

    @property
    def positions(self) -> Array:
        return self._form.arrays["pos1"]

    def follow_values(self) -> None:
        format = formats.CSC if self._matrix.by_columns else formats.CSR
        if not isinstance(form := self._matrix.source, Packed):
            form = self._matrix.packed(format, index_types(format, self._matrix.shape))
        # A form follows new values for as long as it is kept.
        self._form = form
        # SciPy's own transpose would copy arrays that are views of a larger buffer.
        other = formats.CSR if self._matrix.by_columns else formats.CSC
        side = Packed(other, form.shape[::-1], form.arrays) if self._kind.transposed else form
        self._times: Callable[[Array], Array] = compressed_matrix(side).__matmul__


def _is_in_scipy(dtype: DType) -> bool:
    return dtype.kind in "biufc" and dtype != np.float16
