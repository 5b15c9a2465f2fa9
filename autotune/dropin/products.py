"""One kind of product with a held matrix: plain at first, and re-stored once that would have paid."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from autotune import forks
from autotune.dropin.promotion import arithmetic_of_products, promoted, type_for
from autotune.language.expression import Access, Call, multiply
from autotune.language.extents import infer_problem
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.statement import Assignment
from autotune.native.arrays import Array, DType
from autotune.runtime.calls import BoundCall
from autotune.runtime.code import Code, Spelling
from autotune.runtime.memo import remembered
from autotune.storage.held import Held

# Costs, in visits to an entry. Re-storing takes some passes over the matrix, and planning and compiling.
_PASSES_TO_RESTORE = 40
_COST_OF_PLANNING = 10**8
_COST_OF_A_CALL = 2000
# New values take this many more passes to reach a re-stored matrix than a plain one.
_PASSES_TO_UPDATE = 3
_WORTH_THREADS = 50_000
# The plain code reads every extent in each call, so all matrices share it.
_SAMPLE_ROWS, _SAMPLE_WIDTH = 2**14, 16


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
    def __init__(self, matrix: Held, format: Format, dtype: DType, kind: Kind, threads: int) -> None:
        """`dtype` is the matrix's in NumPy, and `format` the one in which it needs no converting."""
        self._matrix, self._format, self._kind, self._threads = matrix, format, kind, threads
        self._dtype = product_type(dtype, kind.dtype)
        entries = matrix.count + matrix.shape[0]
        work = entries * math.prod(kind.columns) + _COST_OF_A_CALL
        self._calls_left: float = -(-(_PASSES_TO_RESTORE * entries + _COST_OF_PLANNING) // work)
        self._calls_for_an_update = _PASSES_TO_UPDATE * entries / work
        self._values_change = False
        self._call = BoundCall(self._plain(threads if work >= _WORTH_THREADS else 1), {"A": matrix})

    def __call__(self, x: Array) -> Array:
        if self._calls_left <= 0:
            self.restore(x)
        self._calls_left -= 1
        y: Array = self._call(x=x)
        return y

    @property
    def schedule(self) -> str:
        return str(self._call.code.schedule)

    def follow_values(self) -> None:
        self._call.follow_values()
        self._calls_left += self._calls_for_an_update
        self._values_change = True

    def restore(self, x: Array, budget: float | None = None) -> None:
        """Goes over to the schedule that is predicted for this very matrix or, with a budget, measured."""
        self._calls_left = math.inf
        kernel, operands = self._call.code.problem.kernel, {"A": self._matrix.arrays, "x": x}
        problem = infer_problem(kernel, {"A": self._matrix.shape, "x": x.shape})

        def planned() -> Code:
            with forks.importing():
                from autotune.runtime.predict import compile

            return Code(problem, Spelling.of(compile(kernel, operands, threads=self._threads).schedule))

        if budget is None:
            digest = self._call.code.prepared({"A": self._matrix, "x": x})[1].digest_of(["A"])
            code = remembered(("re-stored", kernel.key, problem.extents, digest, self._threads), planned)
        else:
            with forks.importing():
                from autotune.runtime.tune import tune

            code = Code(problem, Spelling.of(tune(kernel, operands, budget, self._threads).schedule))
        self._call = BoundCall(code.for_any_values if self._values_change else code, {"A": self._matrix})

    def _plain(self, threads: int) -> Code:
        kind, format = self._kind, self._format
        columns = ("j",) if kind.columns else ()
        given, made = ("i", "k") if kind.transposed else ("k", "i")
        dtypes = {"A": self._matrix.dtype, "x": kind.dtype, "y": self._dtype}

        def code() -> Code:
            entry = _access("A", "i", "k")
            factors = Call("conj", (entry,)) if kind.conjugated else entry, _access("x", given, *columns)
            statement = Assignment(_access("y", made, *columns), multiply(factors))
            arithmetic = arithmetic_of_products(type_for(self._dtype)).name
            types = {name: type_for(dtype).name for name, dtype in dtypes.items()}
            other = {name: type for name, type in types.items() if type != arithmetic}
            kernel = Kernel(statement, {"A": format}, dtype=arithmetic, types=other)
            shapes = {"A": (_SAMPLE_ROWS,) * 2, "x": (_SAMPLE_ROWS, *[_SAMPLE_WIDTH] * len(columns))}
            order = (*("ik"[dimension] for dimension in format.dimensions), *columns)
            knobs: dict[str, Any] = {"threads": threads} if threads > 1 else {}
            return Code(infer_problem(kernel, shapes).with_dynamic(True), Spelling(order, (), knobs))

        return remembered(("product", format, dtypes, given, kind.conjugated, columns, threads), code)


def _access(tensor: str, *loops: str) -> Access:
    return Access(tensor, tuple(map(Index.of, loops)))
