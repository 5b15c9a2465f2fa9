"""Predicted schedules, from the cache. The planner is imported only when that lacks one.

Any schedule gives the right result for any operands: `Code.prepared` widens the indices that do not fit, and
drops the knobs that the values do not suit. So a key decides only how well a plan suits the operands.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from autotune import forks, installed
from autotune.cache import cached
from autotune.call_counts import DIRECT, MANY_CALLS, calls_for
from autotune.codegen.cpu import host
from autotune.language.extents import Problem, infer_problem
from autotune.language.kernel import Kernel
from autotune.runtime.code import Code, StoredSchedule, problem_key
from autotune.storage.checking import Checked, Prepared
from autotune.storage.foreign import SparseArrays, adopted, is_sparse
from autotune.storage.held import HeldTensor
from autotune.storage.operand_statistics import sparse_statistics
from autotune.storage.value_facts import ValueFacts

if TYPE_CHECKING:
    from autotune.planning.learned import Learned
    from autotune.planning.planner import Planner
    from autotune.storage.statistics import Statistics

# A call on fewer takes little longer than the Python around it.
_FEW_ENTRIES = 2**13


def bound_plan(
    problem: Problem,
    statistics: Mapping[str, Statistics],
    sources: Mapping[str, Checked],
    threads: int,
    model: Learned | None = None,
    calls: int = MANY_CALLS,
) -> StoredSchedule:
    """For calls with these very sparse operands bound. Re-storing them depends on patterns and values."""
    values = ValueFacts.of_first(problem.kernel, sources)
    key = "bound plan", problem_key(problem), statistics, values, threads, planner_key(model), calls
    return cached(key, lambda: _best(_planner(problem, statistics, model, threads, calls, sources)))


def direct_plan(
    problem: Problem, statistics: Mapping[str, Statistics], threads: int, model: Learned | None = None
) -> StoredSchedule:
    """For calls that pass sparse operands with these statistics."""
    key = "direct plan", problem_key(problem), statistics, threads, planner_key(model)
    return cached(key, lambda: _best(_planner(problem, statistics, model, threads, DIRECT, {})))


def rough_plan(problem: Problem, operands: Mapping[str, Any], threads: int) -> Code:
    """For direct calls on operands of about this size: it is made for the first such, and serves them all."""

    def plan() -> tuple[Problem, StoredSchedule]:
        statistics = sparse_statistics(problem.kernel, operands)
        return problem, _best(_planner(problem, statistics, None, threads, _calls_on(problem, operands), {}))

    return Code(*cached(("rough plan", rough_key(problem, operands, threads)), plan))


def similar_plan(
    problem: Problem, held: Mapping[str, HeldTensor], threads: int, calls: int = MANY_CALLS
) -> Code:
    """For bound calls on matrices like these: it is made for the first such, and serves them all.

    The extents must be dynamic. Small matrices all share a plain order, which takes no planning.
    """
    kernel = problem.kernel

    def plain() -> tuple[Problem, StoredSchedule]:
        with forks.importing():
            from autotune.ordering.candidates import pool
        sample = infer_problem(kernel, {}, _FEW_ENTRIES).with_dynamic(True)
        first = pool(kernel).candidates[0]
        return sample, StoredSchedule.plain(first.order, first.convert, 1)

    if sum(matrix.count for matrix in held.values()) + max(problem.extents.values()) < _FEW_ENTRIES:
        return Code(*cached(("plain plan", kernel.key), plain))
    statistics, sources = sparse_statistics(kernel, held), {name: own.source for name, own in held.items()}
    likeness = [own.likeness for own in statistics.values()], ValueFacts.of_first(kernel, sources)
    key = "similar plan", rough_key(problem, held, threads), likeness, calls
    return Code(
        *cached(key, lambda: (problem, _best(_planner(problem, statistics, None, threads, calls, sources))))
    )


def saving_plan(
    problem: Problem, operands: Mapping[str, Any], needed: Collection[str], saveable: Collection[str]
) -> tuple[str, ...]:
    """The intermediates that a forward pass on operands of about this size saves for its backward pass."""

    def plan() -> tuple[str, ...]:
        with forks.importing():
            from autotune.planning.saving import worth_saving
        statistics, calls = sparse_statistics(problem.kernel, operands), _calls_on(problem, operands)
        return worth_saving(_planner(problem, statistics, None, 1, calls, {}), needed, saveable)

    return cached(("saving plan", rough_key(problem, operands, 1), sorted(needed), sorted(saveable)), plan)


def are_prepared(kernel: Kernel, operands: Mapping[str, Any]) -> bool:
    """Whether the patterns come checked, and keep the forms that they are converted to from call to call."""
    patterns = [operands[name] for name in kernel.patterned_inputs]
    return bool(patterns) and all(isinstance(pattern, Prepared) for pattern in patterns)


def rough_key(problem: Problem, operands: Mapping[str, Any], threads: int) -> str:
    """Equal where the dynamic extents, and the sparse operands' fullness, are of the same magnitudes."""
    kernel = problem.kernel
    extents = [magnitude(n) if v in problem.dynamic else n for v, n in problem.extents.items()]
    shapes = [
        [variable or extent for variable, extent in zip(problem.dynamic_dimensions(tensor), shape)]
        for tensor, shape in problem.shapes.items()
    ]
    fullness = [_fullness(kernel, entries_of(operands[n]), problem.shapes[n]) for n in kernel.sparse_inputs]
    linked = sorted(map(sorted, problem.dimensions.groups.values())) if kernel.lookups else ()
    sizes = extents, shapes, sorted(problem.dynamic), fullness, linked, are_prepared(kernel, operands)
    return repr((kernel.key, kernel.pinned, sizes, threads, planner_key()))


def planner_key(model: Learned | None = None) -> tuple[Any, ...]:
    """The processor and the weights. No `model` means this user's `adaptive`."""
    return host(), installed.digest(), model and model.as_json()


def entries_of(operand: Any) -> int:
    """As many as it stores."""
    if isinstance(operand, HeldTensor):
        return operand.count
    operand = adopted(operand)
    if isinstance(operand, SparseArrays):
        return operand.data.size
    return operand.nnz if is_sparse(operand) else np.size(operand)


def magnitude(extent: int) -> int:
    """0 below 256, and one more for each factor of 16."""
    return max(0, extent.bit_length() - 5) // 4


def _calls_on(problem: Problem, operands: Mapping[str, Any]) -> int:
    return calls_for(are_prepared(problem.kernel, operands))


def _fullness(kernel: Kernel, entries: int, shape: tuple[int, ...]) -> int:
    """0 below one entry for each step of the longest dimension, and one more for each factor of 32.

    How three sparse factors are best grouped turns on their rows' lengths, so for those the factor is 4.
    """
    factors = (sum(a.tensor in kernel.sparse_inputs for a in s.accesses) for s in kernel.statements)
    bits = 2 if max(factors) > 2 else 5
    return -(-(entries // max((1, *shape))).bit_length() // bits)


@forks.collector_paused()
def _best(planner: Planner) -> StoredSchedule:
    return StoredSchedule.of(planner.best().schedule)


def _planner(
    problem: Problem,
    statistics: Mapping[str, Statistics],
    model: Learned | None,
    threads: int,
    calls: int,
    sources: Mapping[str, Checked],
) -> Planner:
    with forks.importing():
        from autotune.ordering import Choice
        from autotune.planning.planners import planner_for

    shapes = {name: problem.shapes[name] for name in problem.kernel.inputs}
    choice = Choice(problem.kernel, (), shapes, statistics)
    return planner_for(problem, choice, threads, calls, sources, model)
