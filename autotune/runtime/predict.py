"""Where the runtime asks the planner. Nothing here is cached, and it is slow to import."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

from autotune.codegen.cpu import host
from autotune.compiler.knobs.knob import Situation
from autotune.compiler.schedule import Schedule
from autotune.language.extents import Problem
from autotune.ordering import Candidate, Choice
from autotune.ordering.candidates import confined_picks, pool
from autotune.ordering.strategy import CONFINED, load_strategy
from autotune.planning.cost.linear import Model
from autotune.planning.outlines import Outlines
from autotune.storage.checking import Checked


def predicted(
    problem: Problem,
    choice: Choice,
    model: Model,
    threads: int,
    bound: bool,
    operands: Mapping[str, Checked] | None = None,
) -> Schedule:
    """A bound call re-stores its sparse `operands` for free. A direct call would pay for that each time."""
    situation = Situation(choice.cpu or host(), choice.statistics, bound, threads, operands or {})
    return Outlines(problem, choice, model).best(situation)


def picked(strategy: str | os.PathLike[str], choice: Choice) -> Candidate | None:
    """The strategy's plain order, among all the kernel's candidates."""
    loaded = load_strategy(strategy)
    if loaded.path is None and loaded.name in CONFINED:
        return confined_picks(choice.kernel)[loaded.name]
    return loaded.pick(replace(choice, candidates=pool(choice.kernel).candidates))
