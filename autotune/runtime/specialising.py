"""Direct calls start with general code, which reads its extents in each call, and later get their own."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from autotune.language.extents import Problem
from autotune.language.kernel import Kernel
from autotune.runtime.calls import BoundCall
from autotune.runtime.payback import Payback
from autotune.runtime.plans import entries_of, magnitude, rough_key, rough_plan
from autotune.storage.operands import problem_for

TYPICAL_WIDTH = 16
"""General code is made for this, whichever small extent it meets first."""
_MOST_FAMILIES, _MOST_IN_A_FAMILY = 256, 32


class DirectCall:
    """The calls of a kernel with one set of fixed extents, which pass all their operands.

    Given a `general` problem, they run its code until code with those extents compiled in has paid.
    """

    def __init__(
        self, problem: Problem, general: Problem | None, operands: Mapping[str, Any], threads: int
    ) -> None:
        self._problem, self._threads = problem, threads
        self._call = BoundCall(rough_plan(general or problem, operands, threads), {})
        self._payback = Payback() if general else None
        self._work_for_an_entry = _work_for_an_entry(problem)

    def serving(self, operands: Mapping[str, Any], visits: int | None = None) -> BoundCall:
        """Counts a call, and gives the code for it. A caller that knows its `sparse_visits` passes them."""
        if self._payback is None:
            return self._call
        visits = visits or sparse_visits(self._problem.kernel, operands)
        if self._payback.is_reached_by(visits * self._work_for_an_entry):
            problem = problem_for(self._problem.kernel, operands).with_dynamic(self._problem.dynamic)
            self._call = BoundCall(rough_plan(problem, operands, self._threads), {})
            self._payback = None
        return self._call


def direct_call(problem: Problem, operands: Mapping[str, Any], threads: int) -> DirectCall:
    """General code is skipped for the first extents that it would serve, since their own costs no more.

    It is also skipped where one call repays their own.
    """
    general = _generalised(problem)
    family, key = _family(rough_key(general, operands, threads)), rough_key(problem, operands, threads)
    if (call := family.get(key)) is None:
        work = sparse_visits(problem.kernel, operands) * _work_for_an_entry(problem)
        starts_general = family and not Payback().is_reached_by(work)
        call = family[key] = DirectCall(problem, general if starts_general else None, operands, threads)
        for oldest in list(family)[:-_MOST_IN_A_FAMILY]:
            family.pop(oldest, None)
    return call


def sparse_visits(kernel: Kernel, operands: Mapping[str, Any]) -> int:
    """The entries and rows of the sparse operands, the elements of the index arrays, and at least 1."""
    entries = sum(entries_of(operands[name]) + operands[name].shape[0] for name in kernel.sparse_inputs)
    return entries + sum(math.prod(np.shape(operands[name])) for name in kernel.index_arrays) or 1


def with_extents_dynamic(problem: Problem, tensors: Iterable[str]) -> Problem:
    """With those of these operands, and of what index arrays index, read in each call where they can be."""
    resizable = problem.with_dynamic(True)
    given = {variable for tensor in tensors for variable in resizable.dynamic_dimensions(tensor) if variable}
    given |= resizable.dynamic.intersection(problem.kernel.lookups)
    return problem.with_dynamic(problem.dynamic | given)


@lru_cache(maxsize=_MOST_FAMILIES)
def _family(general_key: str) -> dict[str, DirectCall]:
    """The calls that one general code can serve, by their own keys."""
    return {}


def _generalised(problem: Problem) -> Problem:
    inputs = problem.kernel.inputs
    general = with_extents_dynamic(problem, inputs)
    small = {v for v in general.dynamic - problem.dynamic if magnitude(problem.extents[v]) == 0}
    shapes = {
        name: tuple(
            TYPICAL_WIDTH if variable in small else extent
            for variable, extent in zip(general.dynamic_dimensions(name), problem.shapes[name])
        )
        for name in inputs
    }
    return general.resized(shapes) if small else general


def _work_for_an_entry(problem: Problem) -> int:
    """As if each statement ran all its loops of fixed extent for each. Too much only specialises sooner.

    With no entries to stand for the dynamic extents, those count too.
    """
    is_dense = not problem.kernel.patterned_inputs
    return sum(
        math.prod(
            extent for variable, extent in own.extents.items() if is_dense or variable not in own.dynamic
        )
        for own in problem.statements
    )
