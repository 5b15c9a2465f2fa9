"""Draws schedules around the predicted one, so that `learn` sees what the knobs do, for better and worse."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random

from autotune.compiler.driver import generate
from autotune.compiler.knobs import KNOBS
from autotune.compiler.knobs.knob import Situation
from autotune.compiler.schedule import Schedule
from autotune.language.extents import Problem
from autotune.planning.completion import completed
from autotune.planning.outlines import Outlines

_OUTLINES = 5
_DRAWS_A_SCHEDULE = 12
_MOST_OPTIONS = 8


def survey(
    problem: Problem, outlines: Outlines, situation: Situation, count: int, seed: str
) -> list[Schedule]:
    """Up to `count` schedules, no two with the same code. The cheapest outlines' best guesses come first."""
    found: dict[str, Schedule] = {}
    for schedule in _drawn(problem, outlines, situation, _DRAWS_A_SCHEDULE * count, Random(seed)):
        found.setdefault(generate(problem, schedule, situation.cpu).fingerprint, schedule)
        if len(found) == count:
            break
    return list(found.values())


def _drawn(
    problem: Problem, outlines: Outlines, situation: Situation, draws: int, random: Random
) -> Iterator[Schedule]:
    likely = [outline.schedule for outline in outlines.ranked(situation.bound)[:_OUTLINES]]
    seen = dict.fromkeys(completed(problem, outline, situation).schedule for outline in likely)
    yield from list(seen)
    # Each knob's count of options, as far as it is known to go.
    sizes = [dict.fromkeys(KNOBS, _MOST_OPTIONS) for _ in likely]
    for _ in range(draws):
        (number,) = random.choices(range(len(likely)), [3.0**-place for place in range(len(likely))])
        if not (open_knobs := [name for name, size in sizes[number].items() if size > 1]):
            continue
        weights = [sizes[number][name] for name in open_knobs]
        names = random.choices(open_knobs, weights, k=random.choice([1, 1, 2]))
        picks = {name: min(random.randrange(1, sizes[number][name]) for _ in range(2)) for name in names}
        completion = completed(problem, likely[number], situation, picks)
        sizes[number] |= {name: picks[name] for name in completion.exhausted}
        if not completion.exhausted and completion.schedule not in seen:
            seen[completion.schedule] = None
            yield completion.schedule
