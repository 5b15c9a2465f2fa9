"""Predicted schedules, from the cache. The planner is imported only when that lacks one.

Any schedule gives the right result for any operands: `Code.prepared` widens the indices that do not fit, and
drops the knobs that the values do not suit. So a key decides only how well a plan suits the operands.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from autotune import forks, installed
from autotune.cache import cached
from autotune.codegen.cpu import host
from autotune.errors import located
from autotune.language.extents import Problem
from autotune.language.kernel import Kernel
from autotune.runtime.code import Code, StoredSchedule, problem_key
from autotune.storage.checking import Checked
from autotune.storage.foreign import SparseArrays, adopted, is_sparse
from autotune.storage.index_arrays import IndexArray
from autotune.storage.operands import digest_of

if TYPE_CHECKING:
    from autotune.planning.learned import Learned
    from autotune.storage.statistics import Statistics


def bound_plan(
    problem: Problem,
    statistics: Mapping[str, Statistics],
    sources: Mapping[str, Checked],
    threads: int,
    model: Learned | None = None,
) -> StoredSchedule:
    """For calls with these very sparse operands bound. Re-storing them depends on patterns and values."""
    key = "bound plan", problem_key(problem), statistics, digest_of(sources), threads, planner_key(model)
    return cached(key, lambda: _planned(problem, statistics, model, threads, True, sources))


def direct_plan(
    problem: Problem, statistics: Mapping[str, Statistics], threads: int, model: Learned | None = None
) -> StoredSchedule:
    """For calls that pass sparse operands with these statistics."""
    key = "direct plan", problem_key(problem), statistics, threads, planner_key(model)
    return cached(key, lambda: _planned(problem, statistics, model, threads, False, {}))


def rough_plan(problem: Problem, operands: Mapping[str, Any], threads: int) -> Code:
    """For direct calls on operands of about this size: it is made for the first such, and serves them all."""

    def plan() -> tuple[Problem, StoredSchedule]:
        return problem, _planned(
            problem, sparse_statistics(problem.kernel, operands), None, threads, False, {}
        )

    return Code(*cached(("rough plan", rough_key(problem, operands, threads)), plan))


def rough_key(problem: Problem, operands: Mapping[str, Any], threads: int) -> str:
    """Equal where the dynamic extents, and the sparse operands' fullness, are of the same magnitudes."""
    kernel = problem.kernel
    extents = [magnitude(n) if v in problem.dynamic else n for v, n in problem.extents.items()]
    shapes = [
        [variable or extent for variable, extent in zip(problem.dynamic_dimensions(tensor), shape)]
        for tensor, shape in problem.shapes.items()
    ]
    fullness = [_fullness(entries_of(operands[name]), problem.shapes[name]) for name in kernel.sparse_inputs]
    linked = sorted(map(sorted, problem.dimensions.groups.values())) if kernel.lookups else ()
    sizes = extents, shapes, sorted(problem.dynamic), fullness, linked
    return repr((kernel.key, kernel.pinned, sizes, threads, planner_key()))


def planner_key(model: Learned | None = None) -> tuple[Any, ...]:
    """The processor and the weights. No `model` means this user's `adaptive`."""
    return host(), installed.digest(), model and model.as_json()


def sparse_statistics(kernel: Kernel, operands: Mapping[str, Any]) -> dict[str, Statistics]:
    with forks.importing():
        from autotune.storage.statistics import statistics_of

    statistics = {}
    for name in (name for name in kernel.sparse_inputs if name in operands):
        with located(name):
            statistics[name] = statistics_of(operands[name])
    for name in (name for name in kernel.index_arrays if name in operands):
        with located(name):
            statistics[name] = IndexArray.of(operands[name]).statistics
    return statistics


def entries_of(operand: Any) -> int:
    """As many as it stores."""
    operand = adopted(operand)
    if isinstance(operand, SparseArrays):
        return operand.data.size
    return operand.nnz if is_sparse(operand) else np.size(operand)


def magnitude(extent: int) -> int:
    """0 below 256, and one more for each factor of 16."""
    return max(0, extent.bit_length() - 5) // 4


def _fullness(entries: int, shape: tuple[int, ...]) -> int:
    """0 below one entry for each step of the longest dimension, and one more for each factor of 32."""
    return ((entries // max((1, *shape))).bit_length() + 4) // 5


def _planned(
    problem: Problem,
    statistics: Mapping[str, Statistics],
    model: Learned | None,
    threads: int,
    bound: bool,
    sources: Mapping[str, Checked],
) -> StoredSchedule:
    with forks.importing():
        from autotune.ordering import Choice
        from autotune.planning.planners import planner_for

    shapes = {name: problem.shapes[name] for name in problem.kernel.inputs}
    choice = Choice(problem.kernel, (), shapes, statistics)
    schedule = planner_for(problem, choice, threads, bound, sources, model).best().schedule
    return StoredSchedule.of(schedule)
