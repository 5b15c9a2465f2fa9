"""One case as `autotune run` shows it: a ranked table, or a line of JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from autotune.lab.report.console import duration, print_table, printable
from autotune.measure.records import Case, Timing
from autotune.ordering import Candidate

Picks = Mapping[str, Candidate | None]


def entries_of(case: Case) -> int:
    statistics = case.statistics.get(case.subject)
    return int(statistics.entries) if statistics else math.prod(case.shapes[case.subject])


def ranks(case: Case) -> list[int | None]:
    """A candidate that cannot be told from the first of its group shares that one's rank."""
    found: list[int | None] = []
    leader = 0
    for place, timing in enumerate(case.timings):
        leader = leader if timing.ties_with(case.timings[leader]) else place
        found.append(leader + 1 if timing.status == "ok" else None)
    return found


def as_json(case: Case, picks: Picks) -> dict[str, Any]:

    def measured(timing: Timing, rank: int | None) -> dict[str, Any]:
        fields = (
            "status",
            "seconds",
            "low",
            "high",
            "kernel_seconds",
            "conversions",
            "compile_seconds",
            "detail",
        )
        return {
            **vars(timing.candidate),
            **{name: getattr(timing, name) for name in fields},
            "rank": rank,
            "knobs": timing.schedule.knobs.changed,
            "pays_after": case.pays_after(timing) if timing.seconds is not None else None,
        }

    def picked(candidate: Candidate) -> dict[str, Any]:
        timing = case.timing(candidate)
        return {**vars(candidate), "slowdown": case.slowdown(timing), "status": timing and timing.status}

    return {
        "kernel": case.kernel.name,
        "matrix": case.matrix,
        "shape": case.shapes[case.subject],
        "nnz": entries_of(case),
        "candidates": list(map(measured, case.timings, ranks(case))),
        "strategies": {name: pick and picked(pick) for name, pick in picks.items()},
        "sampled": not case.complete,
        "busy": case.busy,
        "notes": case.notes,
        "backend": case.setting.backend,
        "setting": str(case.setting),
    }


def print_case(case: Case, picks: Picks) -> None:
    kernel, shape = case.kernel, " x ".join(f"{extent:,}" for extent in case.shapes[case.subject])
    size = (
        f"{shape} indices"
        if case.subject in kernel.index_arrays
        else f"{shape}, {entries_of(case):,} entries"
    )
    lines = [f"{kernel.name} on {case.matrix} ({size})"]
    lines += [f"{kernel.expr}, {kernel.dtype}; {'; '.join(case.notes)}".removesuffix("; "), str(case.setting)]
    print(printable("\n".join(lines)), end="\n\n")
    numbers = ranks(case)
    print_table(
        ["rank", "order", "knobs", "time", "95 % interval", "slowdown", "converts", "status"],
        (
            [
                f"{'=' * (numbers.count(rank) > 1)}{rank}" if rank else "",
                ",".join(timing.candidate.order) or "(no loops)",
                str(timing.schedule.knobs),
                _bounded(timing, duration(timing.seconds)) if timing.seconds else "",
                f"{duration(timing.low)} to {duration(timing.high)}" if timing.low and timing.high else "",
                _slowdown(case, timing),
                _conversions(case, timing),
                ": ".join(filter(None, [timing.status, timing.detail])),
            ]
            for timing, rank in zip(case.timings, numbers)
        ),
        right=["rank", "time", "slowdown"],
    )
    print()
    print_table(
        ["strategy", "picks", "slowdown"],
        ([name, str(pick or "nothing: it gives up"), _loss(case, pick)] for name, pick in picks.items()),
        right=["slowdown"],
    )
    remarks = {
        "= marks a tie: the times cannot be told apart.": any(
            rank and numbers.count(rank) > 1 for rank in numbers
        ),
        "These are the strategies' picks and a seeded sample of the other orders. See --max-orders.": (
            not case.complete and not case.setting.tuned
        ),
        "Every candidate was stopped. Allow more time with --timeout, or try other orders with --convert.": (
            all(timing.status == "cut" for timing in case.timings)
        ),
    }
    print("".join(f"\n{remark}" for remark, holds in remarks.items() if holds), flush=True)


def _bounded(timing: Timing, text: str) -> str:
    return f"> {text}" if timing.status == "cut" else text


def _slowdown(case: Case, timing: Timing) -> str:
    slowdown = case.slowdown(timing)
    return _bounded(timing, f"{slowdown:.2f}") if slowdown else ""


def _loss(case: Case, pick: Candidate | None) -> str:
    timing = case.timing(pick)
    if timing is None:
        return "not measured" if pick else ""
    tie = timing is not case.best and case.best and timing.ties_with(case.best)
    return "= " * bool(tie) + _slowdown(case, timing) or timing.status


def _conversions(case: Case, timing: Timing) -> str:
    if not timing.conversions:
        return ", ".join(timing.candidate.convert)
    text = ", ".join(f"{tensor} in {duration(seconds)}" for tensor, seconds in timing.conversions.items())
    if calls := case.pays_after(timing):
        return f"{text}; pays after {math.ceil(calls):,} call{'s' * (calls > 1)}"
    inputs = timing.conversions.keys() - {case.kernel.output.tensor}
    needless = any(t.seconds and t.conversions.keys() <= {case.kernel.output.tensor} for t in case.timings)
    return f"{text}; never pays" if inputs and needless else text
