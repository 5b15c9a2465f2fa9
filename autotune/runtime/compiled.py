"""A compiled kernel, as the caller holds it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from autotune import pickles
from autotune.language.extents import Problem
from autotune.runtime.calls import BoundCall, bound_call, by_name
from autotune.runtime.code import Code, Spelling

if TYPE_CHECKING:
    from autotune.compiler.schedule import Schedule


class CompiledKernel:
    """It takes any operands of the shapes that it was made for, and any size for a dynamic extent.

    `schedule` serves calls whose sparse operands are bound. Where it re-stores one, which pays only over many
    calls, any other call uses `direct_schedule` instead.
    """

    def __init__(self, problem: Problem, schedule: Schedule, direct_schedule: Schedule | None = None) -> None:
        for_binding = Code(problem, Spelling.of(schedule))
        direct = Spelling.of(direct_schedule or schedule)
        self._hold(for_binding, for_binding if direct == for_binding.spelling else Code(problem, direct))
        # A schedule that does not apply is reported now, and not in the first call.
        _ = for_binding.executable

    @property
    def schedule(self) -> Schedule:
        return self._for_binding.schedule

    @property
    def direct_schedule(self) -> Schedule:
        return self._for_calling.schedule

    @property
    def order(self) -> tuple[str, ...]:
        return self._for_binding.spelling.order

    @property
    def convert(self) -> tuple[str, ...]:
        return self._for_binding.spelling.convert

    @property
    def knobs(self) -> dict[str, Any]:
        return dict(self._for_binding.spelling.knobs)

    def loops(self) -> str:
        """The code of a bound call, as `autotune show` prints it."""
        from autotune.loops.printer import program_text

        return program_text(self._for_binding.generated().program)

    def __call__(self, /, *unnamed: Any, **operands: Any) -> Any:
        """Returns a new array, or fills a dense `out=`. Several outputs come as a tuple."""
        return self._direct(*unnamed, **operands)

    def bind(self, /, *unnamed: Any, **operands: Any) -> BoundCall:
        """Checks and packs these operands once. The call takes the others, and sees changes to dense ones."""
        kernel = self.kernel
        if unnamed:
            raise by_name(kernel.inputs)
        out = None if "out" in kernel.inputs else operands.pop("out", None)
        all_sparse_bound = operands.keys() >= set(kernel.sparse_inputs)
        return bound_call(self._for_binding if all_sparse_bound else self._for_calling, operands, out)

    def __repr__(self) -> str:
        return f"<compiled {self.kernel.expr}: {self.schedule}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced(
            "compiled kernel", for_binding=self._for_binding, for_calling=self._for_calling
        )

    @classmethod
    def unpickled(cls, for_binding: Code, for_calling: Code) -> CompiledKernel:
        """It compiles on first use."""
        compiled = cls.__new__(cls)
        compiled._hold(for_binding, for_calling)
        return compiled

    def _hold(self, for_binding: Code, for_calling: Code) -> None:
        self._for_binding, self._for_calling = for_binding, for_calling
        self.kernel = self._for_binding.problem.kernel
        self._direct = BoundCall(self._for_calling, {})
