"""The strategy `adaptive`: the planner, confined to plain orders."""

from __future__ import annotations

import math
from functools import lru_cache

from autotune.codegen.cpu import host
from autotune.compiler.knobs.knob import PlanningContext
from autotune.frozen import frozen
from autotune.language.extents import Problem, infer_problem
from autotune.language.kernel import Kernel
from autotune.ordering import Candidate, Choice
from autotune.planning.cost.model import CostModel
from autotune.planning.cost.terms import TERMS
from autotune.planning.learned import Learned, Price
from autotune.planning.plan import Plan
from autotune.planning.planner import Planner
from autotune.planning.predicted_cost import PredictedCost

ASSUMED_EXTENT = 10_000


@frozen
class Adaptive(Learned):
    name = "adaptive"
    format_version = 4
    meanings = {name: term.meaning for name, term in TERMS.items()}  # noqa: RUF012 (a class variable)
    sees_programs = True

    def model(self, backend: str = "llvm") -> CostModel:
        fit = self.fit(backend)
        return CostModel(fit.weights, fit.network)

    def __call__(self, choice: Choice) -> Candidate | None:
        if len(choice.candidates) < 2:
            return next(iter(choice.candidates), None)
        context = context_of(choice, self.fitted_backend(choice.backend))
        return Planner(problem_of(choice), context, self.model(choice.backend), choice.candidates).pick()

    def prices(self, choice: Choice) -> dict[Candidate, Price]:
        context = context_of(choice, self.fitted_backend(choice.backend))
        cost = PredictedCost(problem_of(choice), context, self.model(choice.backend))
        return {candidate: cost.price(Plan(candidate)) for candidate in choice.candidates}


def context_of(choice: Choice, backend: str) -> PlanningContext:
    return PlanningContext(choice.cpu or host(), choice.statistics, choice.calls or math.inf, backend=backend)


def problem_of(choice: Choice) -> Problem:
    known = choice.statistics
    reaches = {name: known[name].shape[-1] for name in choice.kernel.index_arrays if name in known}
    return (
        infer_problem(choice.kernel, choice.shapes, 1, reaches) if choice.shapes else _assumed(choice.kernel)
    )


@lru_cache(maxsize=1024)
def _assumed(kernel: Kernel) -> Problem:
    return infer_problem(kernel, {}, ASSUMED_EXTENT)
