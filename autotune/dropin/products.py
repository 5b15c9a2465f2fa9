"""One kind of product with a held matrix: plain at first, and re-stored once that would have paid."""

from __future__ import annotations

import math
from typing import NamedTuple

from autotune.cache import cached
from autotune.dropin.promotion import arithmetic_of_products, promoted, type_for
from autotune.language.expression import Access, Call, multiply
from autotune.language.extents import Problem, infer_problem
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.statement import Assignment
from autotune.native.arrays import Array, DType
from autotune.runtime.calls import BoundCall
from autotune.runtime.code import Code, StoredSchedule
from autotune.runtime.compiling import tune
from autotune.runtime.plans import bound_plan
from autotune.runtime.specialising import TYPICAL_WIDTH, Payback
from autotune.storage.held import HeldTensor
from autotune.storage.operand_statistics import sparse_statistics

# In visits to an entry.
_WORTH_THREADS = 48_000
# The plain code reads every extent in each call, so all matrices share it.
_SAMPLE_ROWS = 2**14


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


class Product:
    def __init__(self, matrix: HeldTensor, format: Format, dtype: DType, kind: Kind, threads: int) -> None:
        """`dtype` is the matrix's in NumPy, and `format` the one in which it needs no converting."""
        self._matrix, self._format, self._kind, self._threads = matrix, format, kind, threads
        self._dtype = product_type(dtype, kind.dtype)
        visits = matrix.count + matrix.shape[0]
        self._work = visits * math.prod(kind.columns)
        self._payback: Payback | None = Payback(held_entries=visits)
        self._values_change = False
        self._call = BoundCall(self._plain(threads if self._work >= _WORTH_THREADS else 1), {"A": matrix})

    def times(self, x: Array) -> Array:
        if self._payback and self._payback.is_reached_by(self._work):
            self.restore(x)
        y: Array = self._call(x=x)
        return y

    @property
    def schedule(self) -> str:
        return str(self._call.code.schedule)

    def follow_values(self) -> None:
        self._call.follow_values()
        if self._payback:
            self._payback.count_update()
        self._values_change = True

    def restore(self, x: Array, budget: float | None = None) -> None:
        """Goes over to the schedule that is predicted for this very matrix or, with a budget, measured."""
        self._payback = None
        kernel, operands = self._call.code.problem.kernel, {"A": self._matrix.arrays, "x": x}
        problem = infer_problem(kernel, {"A": self._matrix.shape, "x": x.shape})
        if budget is None:
            statistics = sparse_statistics(kernel, operands)
            schedule = bound_plan(problem, statistics, {"A": self._matrix.source}, self._threads)
        else:
            tuned = tune(kernel, operands, budget, self._threads)
            schedule = StoredSchedule(tuned.order, tuned.convert, tuned.knobs)
        code = Code(problem, schedule)
        self._call = BoundCall(code.for_any_values if self._values_change else code, {"A": self._matrix})

    def _plain(self, threads: int) -> Code:
        kind, format = self._kind, self._format
        columns = ("j",) if kind.columns else ()
        given, made = ("i", "k") if kind.transposed else ("k", "i")
        dtypes = {"A": self._matrix.dtype, "x": kind.dtype, "y": self._dtype}

        def plan() -> tuple[Problem, StoredSchedule]:
            entry = _access("A", "i", "k")
            factors = Call("conj", (entry,)) if kind.conjugated else entry, _access("x", given, *columns)
            statement = Assignment(_access("y", made, *columns), multiply(factors))
            arithmetic = arithmetic_of_products(type_for(self._dtype)).name
            types = {name: type_for(dtype).name for name, dtype in dtypes.items()}
            other = {name: type for name, type in types.items() if type != arithmetic}
            kernel = Kernel(statement, {"A": format}, dtype=arithmetic, types=other)
            shapes = {"A": (_SAMPLE_ROWS,) * 2, "x": (_SAMPLE_ROWS, *[TYPICAL_WIDTH] * len(columns))}
            order = (*("ik"[dimension] for dimension in format.dimensions), *columns)
            return infer_problem(kernel, shapes).with_dynamic(True), StoredSchedule.plain(order, (), threads)

        return Code(*cached(("product", format, dtypes, given, kind.conjugated, columns, threads), plan))


def _access(tensor: str, *loops: str) -> Access:
    return Access(tensor, tuple(map(Index.of, loops)))
