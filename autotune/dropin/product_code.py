"""The code for one kind of product with a held matrix, from the most general to the most particular."""

from __future__ import annotations

from typing import TYPE_CHECKING

from autotune.cache import cached
from autotune.dropin.promotion import arithmetic_of_products, type_for
from autotune.language import formats
from autotune.language.expression import Access, Call, multiply
from autotune.language.extents import Problem, infer_problem
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.statement import Assignment
from autotune.native.arrays import Array, DType
from autotune.runtime.calls import BoundCall
from autotune.runtime.code import Code, StoredSchedule
from autotune.runtime.compiling import tune
from autotune.runtime.plans import bound_plan, similar_plan
from autotune.runtime.specialising import TYPICAL_WIDTH, with_extents_dynamic
from autotune.storage.held import HeldTensor
from autotune.storage.operand_statistics import sparse_statistics

if TYPE_CHECKING:
    from autotune.dropin.products import Kind

# The plain code reads every extent in each call, so all matrices share it.
_SAMPLE_ROWS = 2**14


class ProductCode:
    """Each method gives a call that takes `x`, and whose result has the type `dtype`."""

    def __init__(self, matrix: HeldTensor, kind: Kind, dtype: DType) -> None:
        self._matrix, self._kind = matrix, kind
        dtypes = matrix.dtype, kind.dtype, dtype
        form = matrix.by_columns, kind.transposed, kind.conjugated, bool(kind.columns), dtypes
        self._kernel = cached(("product", form), lambda: _kernel(*form))

    def plain(self, threads: int) -> BoundCall:
        """In the order of the storage, which takes no planning."""
        columns = ("j",) * len(self._kind.columns)
        shapes = {"A": (_SAMPLE_ROWS,) * 2, "x": (_SAMPLE_ROWS, *[TYPICAL_WIDTH] * len(columns))}
        order = (*("ki" if self._matrix.by_columns else "ik"), *columns)
        problem = infer_problem(self._kernel, shapes).with_dynamic(True)
        return self._bound(Code(problem, StoredSchedule.plain(order, (), threads)))

    def similar(self, threads: int, calls: int) -> BoundCall:
        """As predicted for matrices like this one, which then all share it."""
        problem = with_extents_dynamic(self._problem, ["A"])
        return self._bound(similar_plan(problem, {"A": self._matrix}, threads, calls))

    def predicted(self, threads: int, for_any_values: bool, calls: int) -> BoundCall:
        """For this very matrix."""
        statistics = sparse_statistics(self._kernel, {"A": self._matrix})
        sources = {"A": self._matrix.source}
        code = Code(self._problem, bound_plan(self._problem, statistics, sources, threads, calls=calls))
        return self._bound(code.for_any_values if for_any_values else code)

    def tuned(self, threads: int, x: Array, budget: float) -> BoundCall:
        winner = tune(self._kernel, {"A": self._matrix.arrays, "x": x}, budget, threads)
        return self._bound(Code(self._problem, StoredSchedule(winner.order, winner.convert, winner.knobs)))

    @property
    def _problem(self) -> Problem:
        shape, kind = self._matrix.shape, self._kind
        return infer_problem(self._kernel, {"A": shape, "x": (shape[not kind.transposed], *kind.columns)})

    def _bound(self, code: Code) -> BoundCall:
        return BoundCall(code, {"A": self._matrix})


def _kernel(
    by_columns: bool, transposed: bool, conjugated: bool, is_block: bool, dtypes: tuple[DType, ...]
) -> Kernel:
    """`dtypes` are those of the matrix, of `x` and of the result."""
    columns, entry = ("j",) * is_block, _access("A", "i", "k")
    given, made = ("i", "k") if transposed else ("k", "i")
    factors = Call("conj", (entry,)) if conjugated else entry, _access("x", given, *columns)
    statement = Assignment(_access("y", made, *columns), multiply(factors))
    arithmetic = arithmetic_of_products(type_for(dtypes[-1])).name
    types = {name: type_for(dtype).name for name, dtype in zip("Axy", dtypes)}
    others = {name: type for name, type in types.items() if type != arithmetic}
    return Kernel(
        statement, {"A": formats.CSC if by_columns else formats.CSR}, dtype=arithmetic, types=others
    )


def _access(tensor: str, *loops: str) -> Access:
    return Access(tensor, tuple(map(Index.of, loops)))
