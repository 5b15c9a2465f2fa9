"""Draws schedules around the predicted one, so that `learn` sees what the knobs do, for better and worse."""

from __future__ import annotations

import math
from collections.abc import Iterator
from random import Random

from autotune.compiler.schedule import Schedule
from autotune.nests.tree import Tree
from autotune.planning.plan import Plan
from autotune.planning.planner import Planner
from autotune.planning.search import DECISIONS

_ORDERS = 5
_DRAWS_A_SCHEDULE = 12
# A schedule that is predicted to take over this many times as long as the best teaches little.
_WITHIN = 3


def survey(planner: Planner, count: int, seed: str) -> list[Schedule]:
    """Up to `count` schedules, no two with the same tree. The predicted one comes first."""
    found: dict[object, Schedule] = {}
    predicted, best = planner.predicted_cost, planner.best()
    for plan in _drawn(planner, best, _DRAWS_A_SCHEDULE * count, Random(seed)):
        if predicted(plan) <= _WITHIN * predicted(best) and isinstance(tree := predicted.trees[plan], Tree):
            found.setdefault(tree.nests, plan.schedule)
        if len(found) == count:
            break
    return list(found.values())


def _drawn(planner: Planner, best: Plan, draws: int, random: Random) -> Iterator[Plan]:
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
