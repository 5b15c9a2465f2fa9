"""For each kernel, a table of its orders against its matrices."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence

from autotune.frozen import frozen
from autotune.lab.report.console import duration
from autotune.lab.report.findings import Section
from autotune.measure.records import Case, Timing
from autotune.ordering import Candidate

SHADES = (1.1, 1.5, 3.0)
"""The slowdowns at which a cell gets darker."""


@frozen
class Cell:
    text: str = ""
    shade: str = ""
    picked_by: str = ""


@frozen
class Line:
    candidate: Candidate
    picked_by: str
    """The strategies that pick it on every matrix. The others are named in the cells."""
    cells: Sequence[Cell]


@frozen
class Grid:
    name: str
    cases: Sequence[Case]
    lines: Sequence[Line]


def grids_of(section: Section) -> list[Grid]:
    # The shorter name first puts generated-9 before generated-10.
    names = sorted(section.kernels, key=lambda name: (name.rstrip("0123456789"), len(name), name))
    return [_grid(section, name) for name in names]


def _grid(section: Section, name: str) -> Grid:
    numbers = section.kernels[name]
    cases = [section.cases[number] for number in numbers]
    always: dict[Candidate | None, list[str]] = {}
    sometimes: dict[tuple[Candidate | None, int], list[str]] = {}
    for standing in section.standings:
        picked = [standing.picks[number].candidate for number in numbers]
        if len(set(picked)) == 1:
            always.setdefault(picked[0], []).append(standing.name)
        else:
            for column, candidate in enumerate(picked):
                sometimes.setdefault((candidate, column), []).append(standing.name)
    timings = [{timing.candidate: timing for timing in reversed(case.timings)} for case in cases]
    timed = [timing.candidate for case in cases for timing in case.timings]
    lines = []
    for candidate in filter(None, dict.fromkeys([*timed, *always, *(picked for picked, _ in sometimes)])):
        cells = [
            _cell(case, timings[column].get(candidate), ", ".join(sometimes.get((candidate, column), ())))
            for column, case in enumerate(cases)
        ]
        lines.append(Line(candidate, ", ".join(always.get(candidate, ())), cells))
    return Grid(name, cases, lines)


def _cell(case: Case, timing: Timing | None, picked_by: str) -> Cell:
    if timing is None or not timing.seconds:
        return Cell(timing.status if timing else "–", "", picked_by)
    wins = case.best and timing.ties_with(case.best)
    shade = "best" if wins else f"s{bisect(SHADES, case.slowdown(timing) or 1.0)}"
    return Cell("≥ " * (timing.status == "cut") + duration(timing.seconds), shade, picked_by)
