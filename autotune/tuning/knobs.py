"""The finer knobs: the values that a search may try for each, and the rule that sets it without measuring."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from autotune.compiler.cpu import Cpu, host
from autotune.compiler.plan import IllegalKnob, Plan
from autotune.compiler.schedule import Schedule
from autotune.language.extents import Problem
from autotune.ordering import Choice
from autotune.storage.sliced import WINDOW
from autotune.storage.statistics import Statistics

Settings = Mapping[str, Any]
"""By dial. A dial sets knobs in terms that hold for any order, such as "a tile of four vectors"."""

DIALS: dict[str, tuple[Any, ...]] = {
    "inspect": (False, True),
    "restore": ("", "sliced(8)", "sliced(16)", "sliced(4)", "sliced(1)", "dcsr", "bsr(2,2)", "bsr(3,3)", "bsr(4,4)", "bsr(2,1)", "bsr(4,1)", "bsr(6,6)"),
    "tile": (0, 16, 8, 4, 2, 1),
    "panel": (0, 16, 64, 256),
    "factor": (False, True),
    "prefetch": (0, 8, 24),
    "accumulators": (1, 2, 4),
    "narrow": (False, True),
    "vector_bits": (0, 256),
    "jam": (0, 2, 4),
    "filter_loops": (False, True),
}  # fmt: skip
_FULL_BLOCKS = 0.4
_EMPTY_ROWS = 0.2
_LONG_ROW = 100


@dataclass(frozen=True)
class Knowledge:
    problem: Problem
    choice: Choice
    threads: int
    bound: bool
    """Whether sparse operands may be re-stored."""

    @property
    def _cpu(self) -> Cpu:
        return self.choice.cpu or host()

    @property
    def _matrix(self) -> Statistics | None:
        return self.choice.statistics.get(next(iter(self.problem.kernel.sparse_inputs), ""))

    def completed(self, recipe: Schedule) -> Schedule:
        return self.applied(recipe, self.rules(recipe)) or replace(
            recipe, knobs=replace(recipe.knobs, threads=self.threads)
        )

    def worth_trying(self, dial: str, value: Any) -> bool:
        matrix, kernel = self._matrix, self.problem.kernel
        if value == DIALS[dial][0]:
            return True
        if dial == "restore" and matrix and value.startswith("bsr"):
            return self.bound and matrix.block_fill.get(value[4], 0) > (
                0.3 if value.endswith("1)") else _FULL_BLOCKS
            )
        if dial == "restore" and matrix and value == "dcsr":
            used = min(matrix.prefixes([d]) / max(1, extent) for d, extent in enumerate(matrix.shape))
            return self.bound and used < 1 - _EMPTY_ROWS
        conditions = {
            "restore": self.bound,
            "narrow": self.bound,
            "inspect": self.bound and kernel.output.tensor in kernel.formats,
            "factor": len(kernel.accesses) > 2,
            "vector_bits": self._cpu.vector_bits > value if dial == "vector_bits" else False,
            "filter_loops": not all(s.bare for access in kernel.accesses for s in access.subscripts),
        }
        return conditions.get(dial, True)

    def rules(self, recipe: Schedule) -> Settings:
        plan, kernel, matrix = Plan(self.problem, recipe), self.problem.kernel, self._matrix
        settings = {dial: values[0] for dial, values in DIALS.items()}
        innermost = plan.main_loops[-1] if plan.main_loops else None
        wanted: list[dict[str, Any]] = [
            {"factor": len(kernel.accesses) > 2},
            {"tile": self._cpu.vector_registers // 2},
        ]
        wanted += [{"panel": 64}] if recipe.knobs.repack else []
        wanted += [{"inspect": True}] if self.bound else []
        if self.bound and matrix and len(matrix.shape) == 2:
            wanted.append({"narrow": True})
            rows = plan.extents[plan.main_loops[0]]
            if (
                innermost in plan.sparse_loops
                and innermost not in plan.parallel
                and matrix.entries < _LONG_ROW * rows
            ):
                wanted.append({"restore": "sliced(8)"})
        for change in wanted:
            settings |= change if self.applied(recipe, {**settings, **change}) else {}
        return settings

    def applied(self, recipe: Schedule, settings: Settings) -> Schedule | None:
        """None where some knob's condition does not hold."""
        direct = {name: settings[name] for name in DIALS if name not in ("tile", "jam")}
        knobs = replace(recipe.knobs, **direct, threads=self.threads)
        knobs = replace(
            knobs,
            panel=(WINDOW if "sliced" in knobs.restore else knobs.panel)
            if knobs.panel and knobs.repack
            else 0,
        )
        try:
            plan = Plan(self.problem, replace(recipe, knobs=knobs))
            schedule = replace(recipe, knobs=replace(knobs, **self._strips(plan, settings)))
            Plan(self.problem, schedule)
        except IllegalKnob:
            return None
        return schedule

    def _strips(self, plan: Plan, settings: Settings) -> dict[str, Any]:
        """The innermost dense loop is tiled, and the dense loop next outside it is jammed."""
        loops = plan.main_loops
        dense = [loop for loop in loops if loop not in plan.sparse_loops and plan.extents[loop] > 1]
        strips: dict[str, tuple[str, int]] = {}
        if plan.slice_height > 1 and loops[-1] in plan.sparse_loops:
            return {"tile": (loops[0], plan.slice_height)}
        vector = dense.pop() if dense and dense[-1] == loops[-1] else None
        if settings["tile"] and vector in plan.parallel and not plan.parallel.issuperset(loops[-2:]):
            lanes = replace(self._cpu, vector_bits=settings["vector_bits"] or self._cpu.vector_bits).lanes(
                plan.kernel.dtype
            )
            extent = plan.extents[vector]
            # Equal strips, so that the last one is not a sliver.
            count = math.ceil(extent / (settings["tile"] * lanes))
            strips["tile"] = vector, min(extent, lanes * math.ceil(extent / count / lanes))
        block_rows = [loop for loop in dense if loop.endswith(".i") and loop in plan.parallel]
        if block_rows and (strips or vector not in plan.parallel):
            strips["jam"] = block_rows[-1], plan.extents[block_rows[-1]]
        elif plan.slice_height > 1:
            strips["jam"] = loops[0], plan.slice_height
        elif settings["jam"] and dense:
            strips["jam"] = dense[-1], settings["jam"]
        return strips
