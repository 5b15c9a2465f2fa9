"""A compiled kernel, as the caller holds it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from autotune import pickles
from autotune.frozen import cached_property
from autotune.language.extents import Problem
from autotune.runtime.calls import BoundCall, bound_call, by_name
from autotune.runtime.code import Code, StoredSchedule

if TYPE_CHECKING:
    from autotune.compiler.schedule import Schedule


class CompiledKernel:
    """It takes any operands of the shapes that it was made for, and any size for a dynamic extent.

    `schedule` serves calls whose sparse operands are bound. Where it re-stores one, which pays only over many
    calls, any other call uses `direct_schedule` instead. That is planned, and each is compiled, on first use.
    """

    def __init__(
        self,
        problem: Problem,
        schedule: Schedule | StoredSchedule,
        plan_direct: Callable[[], StoredSchedule] | None = None,
    ) -> None:
        self.kernel, self._plan_direct = problem.kernel, plan_direct
        stored = schedule if isinstance(schedule, StoredSchedule) else StoredSchedule.of(schedule)
        self._for_binding = Code(problem, stored)
        if plan_direct is None:
            # A schedule that does not apply is reported now, and not in the first call.
            _ = self._for_binding.executable

    @property
    def schedule(self) -> Schedule:
        return self._for_binding.schedule

    @property
    def direct_schedule(self) -> Schedule:
        return self._for_calling.schedule

    @property
    def order(self) -> tuple[str, ...]:
        return self._for_binding.stored.order

    @property
    def convert(self) -> tuple[str, ...]:
        return self._for_binding.stored.convert

    @property
    def knobs(self) -> dict[str, Any]:
        return dict(self._for_binding.stored.knobs)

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
        all_sparse_bound = operands.keys() >= set(kernel.patterned_inputs)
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
        return cls(for_binding.problem, for_binding.stored, lambda: for_calling.stored)

    @cached_property
    def _for_calling(self) -> Code:
        if self._plan_direct is None:
            return self._for_binding
        return Code(self._for_binding.problem, self._plan_direct())

    @cached_property
    def _direct(self) -> BoundCall:
        return BoundCall(self._for_calling, {})
