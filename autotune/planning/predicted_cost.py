"""The predicted cost of a plan: that of its finished tree."""

from __future__ import annotations

import math
from collections.abc import Collection

from autotune.compiler.knobs.knob import IllegalKnob, PlanningContext
from autotune.compiler.schedule import Schedule
from autotune.language.extents import Problem
from autotune.nests.plain import plain_tree
from autotune.nests.tree import Nest, Tree
from autotune.planning.cost.counts import Counter
from autotune.planning.cost.model import CostModel, facts_of
from autotune.planning.plan import Plan

# The model errs, so a knob must gain this much to be worth its place.
_FOR_EACH_KNOB = 1.015


def tree_of(schedule: Schedule, problem: Problem, context: PlanningContext) -> Tree:
    """MLIR runs each nest by itself, and fuses none."""
    if context.backend == "mlir":
        return plain_tree(problem, schedule.candidate.order)
    return schedule.tree(problem, context.cpu)


class PredictedCost:
    def __init__(
        self, problem: Problem, context: PlanningContext, model: CostModel, computed: Collection[str] = ()
    ) -> None:
        self._problem, self._context, self._model = problem, context, model
        self._facts, self.counter = facts_of(context.cpu, context.statistics), Counter(context, computed)
        self._nanoseconds: dict[tuple[Nest, ...], float] = {}
        self.trees: dict[Plan, Tree | None] = {}
        """Of all plans that it was asked about. None where a knob does not apply."""
        self._costs: dict[Plan, float] = {}

    def __call__(self, plan: Plan) -> float:
        """In nanoseconds."""
        if (cost := self._costs.get(plan)) is None:
            cost = self._costs[plan] = self._priced(plan)
        return cost

    def _priced(self, plan: Plan) -> float:
        try:
            tree = self.trees[plan] = tree_of(plan.schedule, self._problem, self._context)
        except IllegalKnob:
            self.trees[plan] = None
            return math.inf
        margin = _FOR_EACH_KNOB ** sum(len(option) for _, option in plan.options)
        return self.of_tree(tree) * margin

    def of_tree(self, tree: Tree) -> float:
        if (cost := self._nanoseconds.get(tree.nests)) is None:
            terms = self._model.nanoseconds(self.counter.counts(tree), self._facts)
            cost = self._nanoseconds[tree.nests] = float(terms.sum())
        return cost
