"""The ways in to planning: a planner for a kernel's data, and any strategy's pick."""

from __future__ import annotations

import os
from collections.abc import Mapping

from autotune.call_counts import MANY_CALLS
from autotune.frozen import replace
from autotune.language.extents import Problem
from autotune.ordering import Candidate, Choice
from autotune.ordering.candidates import confined_picks, pool
from autotune.ordering.strategy import CONFINED, Strategy, load_strategy
from autotune.planning.adaptive import Adaptive, context_of
from autotune.planning.learned import Learned
from autotune.planning.planner import Planner
from autotune.planning.strategy_files import in_use
from autotune.storage.checking import Checked
from autotune.storage.value_facts import ValueFacts


def planner_for(
    problem: Problem,
    choice: Choice,
    threads: int = 1,
    calls: int = MANY_CALLS,
    operands: Mapping[str, Checked] = {},
    strategy: Learned | None = None,
) -> Planner:
    """The static rule knows plain orders only, so it picks the order and the cost model does the rest."""
    values = ValueFacts.of_first(problem.kernel, operands)
    context = replace(context_of(choice, "llvm"), calls=calls, threads=threads, values=values)
    adaptive = strategy if isinstance(strategy, Adaptive) else in_use(Adaptive.name)
    assert isinstance(adaptive, Adaptive)
    if strategy is None or strategy is adaptive:
        return Planner(problem, context, adaptive.model())
    order = Strategy(strategy.name, strategy).pick(
        replace(choice, candidates=pool(problem.kernel).candidates)
    )
    return Planner(problem, context, adaptive.model(), [order] if order else [])


def picked(strategy: str | os.PathLike[str], choice: Choice) -> Candidate | None:
    """The strategy's plain order, among all the kernel's candidates."""
    loaded = load_strategy(strategy)
    if loaded.path is None and loaded.name in CONFINED:
        return confined_picks(choice.kernel)[loaded.name]
    return loaded.pick(replace(choice, candidates=pool(choice.kernel).candidates))
