"""The predicted cost of a plan: that of its finished tree."""

from __future__ import annotations

import math
from collections.abc import Collection

from autotune.compiler.knobs.knob import IllegalKnob, PlanningContext
from autotune.compiler.schedule import Schedule
from autotune.language.extents import Problem
from autotune.native.arrays import Array
from autotune.nests.plain import plain_tree
from autotune.nests.tree import Nest, Tree
from autotune.planning.cost.counts import Counter
from autotune.planning.cost.model import CostModel, facts_of
from autotune.planning.cost.terms import summed
from autotune.planning.learned import Price
from autotune.planning.plan import Plan

FOR_EACH_KNOB = 1.01
"""The model errs, so a knob must gain this much to be worth its place."""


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
        self._terms: dict[tuple[Nest, ...], Array] = {}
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
        return self.of_tree(tree) * FOR_EACH_KNOB**plan.knob_count

    def of_tree(self, tree: Tree) -> float:
        return float(self._terms_of(tree).sum())

    def terms(self, plan: Plan) -> Array:
        """The nanoseconds of each of the model's terms, for a plan that has a finite cost."""
        tree = self.trees[plan]
        assert tree
        return self._terms_of(tree)

    def price(self, plan: Plan) -> Price:
        """Term by term, for a plan whose knobs apply."""
        by_nest = self.counter.by_nest(tree_of(plan.schedule, self._problem, self._context))
        counts = {term: count for term, count in summed(by_nest).items() if count}
        seconds = zip(self._model.weights, (1e-9 * self._model.nanoseconds(by_nest, self._facts)).tolist())
        return Price(counts, {term: cost for term, cost in seconds if term in counts})

    def ranked(self) -> list[Plan]:
        """The plans that it was asked about, cheapest first. Of those with one tree, it has the cheapest."""
        ranked = sorted(self._costs, key=self._costs.__getitem__)
        firsts = {tree.nests: plan for plan in reversed(ranked) if (tree := self.trees[plan])}
        return sorted(firsts.values(), key=self._costs.__getitem__)

    def _terms_of(self, tree: Tree) -> Array:
        if (terms := self._terms.get(tree.nests)) is None:
            terms = self._terms[tree.nests] = self._model.nanoseconds(self.counter.by_nest(tree), self._facts)
        return terms
