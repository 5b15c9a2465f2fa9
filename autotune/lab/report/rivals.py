"""Why the planner chose a schedule: its predicted time, its nearest rivals, and the terms that decide."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from autotune.compiler.schedule import Schedule
from autotune.lab.report import wording
from autotune.lab.report.causes import cause_between
from autotune.lab.report.console import duration
from autotune.planning.learned import Price
from autotune.planning.plan import Plan
from autotune.planning.planner import Planner
from autotune.planning.predicted_cost import FOR_EACH_KNOB

_RIVALS = 3
_LARGEST_TERMS = 4


def nearest_rivals(planner: Planner) -> dict[Schedule, Price]:
    """The chosen schedule comes first. The best in another order is always among the others."""
    chosen, cost = planner.best(), planner.predicted_cost
    others = [plan for plan in cost.ranked() if cost.trees[plan] != cost.trees[chosen]]
    reordered = [plan for plan in others if plan.candidate != chosen.candidate][:1]
    plans = chosen, *islice(_unlike(chosen, others), _RIVALS), *reordered
    return {plan.schedule: cost.price(plan) for plan in plans}


def _unlike(chosen: Plan, ranked: list[Plan]) -> Iterator[Plan]:
    """One that only adds knobs to an earlier one is no real rival."""
    earlier = [chosen]
    for plan in ranked:
        knobs = set(plan.schedule.knobs)
        if not any(own.candidate == plan.candidate and knobs >= set(own.schedule.knobs) for own in earlier):
            earlier.append(plan)
            yield plan


def as_lines(prices: Mapping[Schedule, Price]) -> Iterator[str]:
    (chosen, price), *rivals = prices.items()
    largest = sorted(price.seconds.items(), key=lambda pair: -pair[1])[:_LARGEST_TERMS]
    yield f"chosen: {chosen}"
    yield f"  {duration(price.total)}: " + ", ".join(f"{term} {duration(own)}" for term, own in largest)
    for schedule, own in rivals:
        cause = cause_between("", own, price)
        yield f"rival: {schedule}"
        yield f"  {duration(own.total)}, {wording.factor(cause.ratio)}x: {wording.differences(cause)}"
    if any(own.total < price.total for _, own in rivals):
        yield f"A knob must gain {100 * (FOR_EACH_KNOB - 1):.1f} % to be taken."


def as_json(prices: Mapping[Schedule, Price]) -> list[dict[str, Any]]:
    return [
        {**vars(own.candidate), "knobs": own.knobs.changed, **vars(price)} for own, price in prices.items()
    ]
