"""Chooses the schedules from which `learn` would learn most: those that are ranked high, or are uncertain."""

from __future__ import annotations

import math
from collections.abc import Iterator
from random import Random

from autotune.compiler.schedule import Schedule
from autotune.planning.plan import Plan
from autotune.planning.planner import Planner
from autotune.planning.posterior import Posterior
from autotune.planning.search import DECISIONS

_ORDERS = 5
_DRAWS_A_SCHEDULE = 5


def survey(planner: Planner, count: int, seed: str) -> list[Schedule]:
    """Up to `count` schedules, no two with the same tree. The predicted one comes first."""
    best = planner.best()
    planner.search.ranked(_drawn(planner, best, _DRAWS_A_SCHEDULE * count, Random(seed)))
    posterior = Posterior(planner.predicted_cost, taken=[best])
    return [plan.schedule for plan in (best, *posterior.take_promising(count - 1))]


def _drawn(planner: Planner, best: Plan, draws: int, random: Random) -> Iterator[Plan]:
    """More to choose from than the planner has priced: other orders with their knobs, and random changes."""
    search = planner.search
    others = (search.with_knobs([start]) for start in planner.starts[:_ORDERS])
    likely = list(dict.fromkeys([best, *others]))
    yield from likely
    for _ in range(draws):
        (plan,) = random.choices(likely, [3.0**-place for place in range(len(likely))])
        for _ in range(random.choice([1, 1, 2])):
            options = {kind: own for kind in DECISIONS if (own := search.options(plan, kind))}
            if options:
                (kind,) = random.choices(list(options), [len(own) ** 0.5 for own in options.values()])
                changed = plan.taking(kind, random.choice([*options[kind], *[()] * bool(plan.option(kind))]))
                plan = changed if planner.predicted_cost(changed) < math.inf else plan
        yield plan
