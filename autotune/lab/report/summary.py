"""The findings without plots: as Markdown for a pull request, and as JSON for scripts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from autotune.lab.report import wording
from autotune.lab.report.causes import causes_of
from autotune.lab.report.findings import Section, Standing
from autotune.lab.report.schedules import Surveys
from autotune.lab.scoring import Duel, Estimate, Pick, percentile_95

_MOST_LOSSES = 3


def as_markdown(sections: Sequence[Section], surveys: Sequence[Surveys]) -> str:
    blocks = [block for section in sections for block in _blocks(section)]
    for own in surveys:
        rows = [list(map(_text, row)) for row in own.table.rows]
        blocks += [f"**{_text(own.headline)}**", _text(own.extent), _in_columns(own.table.headings, rows)]
    return "\n\n".join([*blocks, wording.GLOSSARY]) if blocks else wording.NOTHING_TO_SCORE


def as_json(
    sections: Sequence[Section], surveys: Sequence[Surveys], left_out: Counter[str]
) -> dict[str, Any]:
    surveyed = [own.as_json() for own in surveys]
    return {"sections": list(map(_section, sections)), "surveys": surveyed, "left_out": left_out}


def _blocks(section: Section) -> Iterable[str]:
    yield f"**{_text(wording.headline(section))}**"
    yield _text(f"{wording.what_was_measured(section)} {section.setting}.")
    yield _table(section)
    notes = [f"The last {len(wording.risk_headings()) + 1} columns are against {section.against}."]
    yield _text(" ".join([*notes, *wording.caveats(section)]))
    # Several strategies often lose by one and the same pick, which is then told once.
    losers: dict[tuple[str, ...], list[str]] = {}
    for standing in section.standings:
        for duel in standing.losses_to_baseline[:1]:
            losers.setdefault(_loss_lines(duel, standing), []).append(standing.name)
    if losers:
        yield "<details><summary>Each strategy's worst loss</summary>"
        yield "\n".join(
            f"- {_text(', '.join(names))}: " + "\n  - ".join(lines) for lines, names in losers.items()
        )
        yield "</details>"


def _table(section: Section) -> str:
    parts = section.parts if len(section.parts) > 1 else {}
    means = [{s.name: s.mean for s in part.rows if s.score} for part in parts.values()]
    headings = ["strategy", "mean slowdown", *parts, "95th percentile", "gain", *wording.risk_headings()]
    rows = []
    for standing in section.rows:
        name, score = standing.name, standing.score
        apart = [wording.factor(own[name]) if name in own else "" for own in means]
        tail = wording.factor(percentile_95(score.slowdowns)) if score else ""
        against = [wording.gain(standing), *wording.risk_cells(standing)]
        against = [""] * len(against) if standing is section.baseline else against
        partial = (
            f" ({wording.counted(score.cases, 'case')})" if score and score.cases < len(section.cases) else ""
        )
        rows.append([_text(name) + partial, wording.mean(standing) or "not timed", *apart, tail, *against])
    return _in_columns(headings, rows)


def _in_columns(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    alignments = [":--", *["--:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, alignments, *rows))


def _loss_lines(duel: Duel, standing: Standing) -> tuple[str, ...]:
    kernel = duel.pick.case.kernel
    return (
        _text(wording.loss(duel)),
        f"{_code(kernel.expr)}; {_code(wording.formats(kernel))}",
        *(_text(wording.cause(cause)) for cause in causes_of(duel, standing)),
    )


def _text(text: str) -> str:
    """A user's name for a kernel or a matrix must not become markup, a link or a mention."""
    return re.sub(r"([\\`*_\[\]<>|~&$#@!]|:(?=/))", r"\\\1", " ".join(text.split()))


def _code(text: str) -> str:
    """Neither an expression nor a format can hold a backtick."""
    return f"`{'; '.join(text.splitlines())}`"


def _section(section: Section) -> dict[str, Any]:
    limit, noise = section.ready_list, section.noise
    return {
        "backend": section.setting.backend,
        "setting": str(section.setting),
        "headline": wording.headline(section),
        "against": section.against,
        "best": [standing.name for standing in section.leaders],
        **_extent(section),
        "noise_floor": _estimate(noise.mean if noise else None),
        "strategies": {s.name: _figures(s) | _details(s) for s in section.standings},
        "ready_list": _figures(limit),
        "parts": {
            origin: _extent(part) | {"strategies": {s.name: _figures(s) for s in part.standings}}
            for origin, part in section.parts.items()
        },
        "caveats": wording.caveats(section),
    }


def _extent(section: Section) -> dict[str, Any]:
    matrices = {case.matrix for case in section.cases}
    return {"cases": len(section.cases), "kernels": len(section.kernels), "matrices": len(matrices)}


def _figures(standing: Standing) -> dict[str, Any]:
    score, risk = standing.score, standing.risk
    return {
        "cases": score.cases if score else 0,
        "mean": _estimate(score.mean if score else None),
        "percentile_95": score and percentile_95(score.slowdowns),
        "worst": score and score.worst,
        "gain": _estimate(standing.gain),
        "loss_removed": standing.loss_removed,
        "risk": risk and vars(risk) | {"worst": risk.worst.ratio},
    }


def _details(standing: Standing) -> dict[str, Any]:
    return {
        "wins": standing.score and sum(pick.wins for pick in standing.score.picks),
        "picks": standing.counts,
        "worst_losses": [_loss(duel, standing) for duel in standing.losses_to_baseline[:_MOST_LOSSES]],
        "worst_slowdowns": [_loss(duel, standing) for duel in standing.losses_to_fastest[:_MOST_LOSSES]],
    }


def _loss(duel: Duel, standing: Standing) -> dict[str, Any]:
    case, fields = duel.pick.case, duel.pick.case.kernel.to_dict()
    return {
        "ratio": duel.ratio,
        "kernel": case.kernel.name,
        "matrix": case.matrix,
        **{name: fields[name] for name in ("expr", "formats", "sizes", "dtype")},
        "pick": _pick(duel.pick),
        "rival": _pick(duel.rival),
        "causes": list(map(asdict, causes_of(duel, standing))),
        "command": wording.command(case),
    }


def _pick(pick: Pick) -> dict[str, Any]:
    assert pick.candidate and pick.timing
    return {**vars(pick.candidate), "seconds": pick.timing.seconds, "status": pick.status}


def _estimate(estimate: Estimate | None) -> dict[str, float] | None:
    return asdict(estimate) if estimate else None
