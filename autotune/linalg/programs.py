"""A program on one held matrix, for vectors and blocks of any type."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from autotune.dropin.promotion import type_for
from autotune.language.extents import infer_problem
from autotune.language.kernel import Kernel
from autotune.native.arrays import Array, DType
from autotune.runtime.calls import BoundCall
from autotune.runtime.plans import similar_plan
from autotune.runtime.specialising import TYPICAL_WIDTH
from autotune.storage.held import HeldTensor


class Program:
    """Its matrix is `A`. `{j}` stands where a block has its second subscript. With no matrix it has only vectors."""

    def __init__(
        self, text: str, matrix: HeldTensor | None, threads: int, outputs: tuple[str, ...] = ()
    ) -> None:
        self._text, self._threads, self._outputs = text, threads, outputs
        self._bound = {"A": matrix} if matrix else {}
        self._calls: dict[tuple[DType, int], BoundCall] = {}

    def __call__(self, out: Any = None, **dense: Array) -> Any:
        """The dense operands have one type, which is that of the arithmetic. The first is no scalar."""
        first = next(iter(dense.values()))
        if (call := self._calls.get((first.dtype, first.ndim))) is None:
            call = self._calls[first.dtype, first.ndim] = self._bind(first, dense)
        return call(**dense, out=out)

    @property
    def schedules(self) -> list[str]:
        return [str(call.code.schedule) for call in self._calls.values()]

    def follow_values(self) -> None:
        for call in self._calls.values():
            call.follow_values()

    def _bind(self, first: Array, dense: Mapping[str, Array]) -> BoundCall:
        matrix = self._bound.get("A")
        stored = matrix and ("csc" if matrix.by_columns else "csr", matrix.dtype)
        kernel = _kernel(self._text.format(j=",j" * (first.ndim - 1)), first.dtype, stored, self._outputs)
        shapes = {name: (*x.shape[:1], *[TYPICAL_WIDTH] * (x.ndim - 1)) for name, x in dense.items()}
        problem = infer_problem(kernel, shapes | {name: held.shape for name, held in self._bound.items()})
        return BoundCall(similar_plan(problem.with_dynamic(True), self._bound, self._threads), self._bound)


@lru_cache(maxsize=256)
def _kernel(text: str, dtype: DType, stored: tuple[str, DType] | None, outputs: tuple[str, ...]) -> Kernel:
    formats = {"A": stored[0]} if stored else {}
    types = {"A": type_for(stored[1]).name} if stored and stored[1] != dtype else {}
    return Kernel(text, formats, dtype=type_for(dtype).name, types=types, outputs=outputs or None)
