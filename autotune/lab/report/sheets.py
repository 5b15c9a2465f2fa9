"""The report's data as CSV files."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path

from autotune.lab.report.console import printable
from autotune.lab.report.findings import Section
from autotune.lab.report.wording import REMARKS, command
from autotune.lab.scoring import Estimate
from autotune.measure.records import Case
from autotune.ordering import Candidate

Row = Sequence[object]
_RISKS = ("faster", "slower", "much_slower", "twice_as_slow")
_CASE = ("setting", "backend", "kernel", "matrix", "group", "digest")


def write_sheets(folder: Path, cases: Sequence[Case], sections: Sequence[Section]) -> None:
    _write(folder / "strategies.csv", _strategies(sections))
    _write(folder / "picks.csv", _picks(sections))
    _write(folder / "timings.csv", _timings(cases))


def _strategies(sections: Sequence[Section]) -> Iterator[Row]:
    figures = [f"{name}{end}" for name in ("mean", "p95", "wins", "gain") for end in ("", "_low", "_high")]
    yield (
        "setting",
        "backend",
        "strategy",
        "cases",
        *figures,
        "worst",
        *(s.replace(" ", "_") for s in REMARKS),
        "against",
        *_RISKS,
        "worst_against",
    )
    for section in sections:
        for standing in section.rows:
            score = standing.score
            estimates = (score.mean, score.percentile_95, score.wins) if score else (None,) * 3
            yield (
                *(str(section.setting), section.setting.backend, standing.name, score.cases if score else 0),
                *(value for estimate in (*estimates, standing.gain) for value in _spread(estimate)),
                score and score.worst,
                *(standing.counts[status] for status in REMARKS),
                section.against,
                *(standing.risk and getattr(standing.risk, name) for name in _RISKS),
                standing.risk and standing.risk.worst.ratio,
            )


def _picks(sections: Sequence[Section]) -> Iterator[Row]:
    yield *_CASE, "strategy", "order", "convert", "status", "seconds", "slowdown", "wins"
    for section in sections:
        for number, case in enumerate(section.cases):
            named = _named(case)
            for standing in section.rows:
                pick = standing.picks[number]
                outcome = pick.status, pick.timing and pick.timing.seconds, pick.slowdown, pick.wins
                yield *named, standing.name, *_order(pick.candidate), *outcome


def _timings(cases: Sequence[Case]) -> Iterator[Row]:
    fields = ("status", "seconds", "low", "high", "kernel_seconds", "compile_seconds", "detail")
    yield (
        *_CASE,
        "order",
        "convert",
        "knobs",
        *fields,
        "slowdown",
        "sampled",
        "busy",
        "created",
        "expr",
        "command",
    )
    for case in cases:
        named = _named(case)
        run = not case.complete, case.busy, case.created, case.kernel.expr, command(case)
        for timing in case.timings:
            values = (getattr(timing, field) for field in fields)
            yield (
                *named,
                *_order(timing.candidate),
                str(timing.schedule.knobs),
                *values,
                case.slowdown(timing),
                *run,
            )


def _named(case: Case) -> Row:
    return str(case.setting), case.setting.backend, case.kernel.name, case.matrix, case.group, case.digest


def _order(candidate: Candidate | None) -> Row:
    return (",".join(candidate.order), ",".join(candidate.convert)) if candidate else ("", "")


def _spread(estimate: Estimate | None) -> Row:
    return astuple(estimate) if estimate else (None,) * 3


@lru_cache(maxsize=4096)
def _text(text: str) -> str:
    """A spreadsheet would run text that opens like a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _write(path: Path, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([_text(c) if isinstance(c, str) else c for c in row] for row in rows)
