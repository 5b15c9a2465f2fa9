"""Plans the solvers' programs, each on one held matrix, for vectors and blocks of any type."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from autotune.dropin.promotion import type_for
from autotune.language.extents import infer_problem
from autotune.language.kernel import Kernel
from autotune.native.arrays import Array, DType
from autotune.runtime.calls import BoundCall
from autotune.runtime.code import Code
from autotune.runtime.plans import similar_plan
from autotune.runtime.specialising import TYPICAL_WIDTH
from autotune.storage.held import HeldTensor

_Pairs = tuple[tuple[str, str], ...]


class Program:
    """Its matrix is `A`. `{j}` stands where a block has its second subscript."""

    def __init__(self, text: str, matrix: HeldTensor, threads: int, outputs: tuple[str, ...] = ()) -> None:
        self._text, self._matrix, self._threads, self._outputs = text, matrix, threads, outputs
        self._calls: dict[tuple[DType, int], BoundCall] = {}

    def __call__(self, **dense: Array) -> Any:
        """The dense operands have one type, which is that of the arithmetic. The first is no scalar."""
        first = next(iter(dense.values()))
        if (call := self._calls.get((first.dtype, first.ndim))) is None:
            call = self._calls[first.dtype, first.ndim] = self._bind(first, dense)
        return call(**dense)

    def follow_values(self) -> None:
        for call in self._calls.values():
            call.follow_values()

    def _bind(self, first: Array, dense: Mapping[str, Array]) -> BoundCall:
        text = self._text.format(j=",j" * (first.ndim - 1))
        shapes = {name: (*x.shape[:1], *[TYPICAL_WIDTH] * (x.ndim - 1)) for name, x in dense.items()}
        code = planned(text, self._matrix, first.dtype, shapes, self._threads, self._outputs)
        return BoundCall(code, {"A": self._matrix})


def planned(
    text: str,
    matrix: HeldTensor | None,
    dtype: DType,
    shapes: Mapping[str, tuple[int, ...]],
    threads: int = 1,
    outputs: tuple[str, ...] = (),
    sparse_output: str = "",
) -> Code:
    """For calls with any matrix bound as `A`. `shapes` are of the others. A sparse output has A's format."""
    bound = {"A": matrix} if matrix else {}
    format = "csc" if matrix and matrix.by_columns else "csr"
    formats = tuple((name, format) for name in (*bound, sparse_output) if name)
    types = tuple((name, type_for(held.dtype).name) for name, held in bound.items() if held.dtype != dtype)
    kernel = _kernel(text, formats, type_for(dtype).name, types, outputs)
    problem = infer_problem(kernel, {**shapes, **{name: held.shape for name, held in bound.items()}})
    return similar_plan(problem.with_dynamic(True), bound, threads)


@lru_cache(maxsize=256)
def _kernel(text: str, formats: _Pairs, dtype: str, types: _Pairs, outputs: tuple[str, ...]) -> Kernel:
    return Kernel(text, dict(formats), dtype=dtype, types=dict(types), outputs=outputs or None)
