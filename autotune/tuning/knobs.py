"""The finer knobs: the values that a search may try for each, and the rule that sets it without measuring."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from autotune.compiler.cpu import Cpu, host
from autotune.compiler.schedule import Schedule
from autotune.language.extents import Problem
from autotune.levels.grouped import WINDOW
from autotune.ordering import Choice
from autotune.storage.statistics import Statistics
from autotune.tuning.plan import IllegalKnob, Plan

Settings = Mapping[str, Any]
"""By dial. A dial sets knobs in terms that hold for any order, such as "a tile of four vectors"."""

_STREAM_DISTANCE = 512
DIALS: dict[str, tuple[Any, ...]] = {
    "inspect": (False, True),
    "restore": (
        "", "sliced(8)", "sliced(16)", "sliced(4)", "sliced(1)", "dcsr",
        "bsr(2,2)", "bsr(3,3)", "bsr(4,4)", "bsr(6,6)", "bsr(2,1)", "bsr(4,1)",
    ),
    "stream": (0, _STREAM_DISTANCE),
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

    @property
    def _streams_from_afar(self) -> bool:
        """The sparse operand is well past the second-level cache, at about 12 bytes an entry."""
        return self._matrix is not None and 12 * self._matrix.entries > 2 * self._cpu.caches[1]

    def completed(self, recipe: Schedule) -> Schedule:
        threaded = replace(recipe, knobs=recipe.knobs.replacing(threads=self.threads))
        return self.applied(recipe, self.rules(recipe)) or threaded

    def worth_trying(self, dial: str, value: Any) -> bool:
        kernel = self.problem.kernel
        match dial:
            case _ if value == DIALS[dial][0]:
                return True
            case "restore":
                return self.bound and self._suits_the_matrix(value)
            case "narrow" | "inspect":
                return self.bound and (dial == "narrow" or kernel.output.tensor in kernel.formats)
            case "stream":
                return self._streams_from_afar
            case "factor":
                return len(kernel.accesses) > 2
            case "vector_bits":
                return value < self._cpu.vector_bits
            case "filter_loops":
                return not all(s.bare for access in kernel.accesses for s in access.subscripts)
        return True

    def _suits_the_matrix(self, storage: str) -> bool:
        matrix = self._matrix
        if matrix is None or len(matrix.shape) != 2:
            return False
        if blocks := re.fullmatch(r"bsr\((\d),\d\)", storage):
            return matrix.block_fill.get(blocks[1], 0) > _FULL_BLOCKS
        used = min(matrix.prefixes([d]) / max(1, extent) for d, extent in enumerate(matrix.shape))
        return storage != "dcsr" or used < 1 - _EMPTY_ROWS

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
        if self.bound and matrix and len(matrix.shape) == 2 and plan.main_loops:
            wanted.append({"narrow": True})
            rows = plan.extents[plan.main_loops[0]]
            if (
                innermost in plan.sparse_loops
                and innermost not in plan.parallel
                and matrix.entries < _LONG_ROW * rows
            ):
                stream = _STREAM_DISTANCE if self._streams_from_afar else 0
                wanted.append({"restore": "sliced(8)", "stream": stream})
        for change in wanted:
            settings |= change if self.applied(recipe, {**settings, **change}) else {}
        return settings

    def applied(self, recipe: Schedule, settings: Settings) -> Schedule | None:
        """None where some knob's condition does not hold."""
        direct = {name: settings[name] for name in DIALS if name not in ("tile", "jam")}
        if not recipe.knobs.repack:
            direct["panel"] = 0
        elif direct["panel"] and "sliced" in direct["restore"]:
            direct["panel"] = WINDOW
        knobs = recipe.knobs.replacing(**direct, threads=self.threads)
        try:
            plan = Plan(self.problem, replace(recipe, knobs=knobs))
            schedule = replace(recipe, knobs=knobs.replacing(**self._strips(plan, settings)))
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
            narrowed = replace(self._cpu, vector_bits=settings["vector_bits"] or self._cpu.vector_bits)
            lanes = narrowed.lanes(plan.kernel.dtype)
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
