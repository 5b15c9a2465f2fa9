"""autotune compare: two results folders, case by case."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from autotune.errors import DataError
from autotune.lab.report import wording
from autotune.lab.report.comparison import Change, Comparison, as_built, compared, picked_by, unpaired
from autotune.lab.report.console import duration, print_table, say
from autotune.lab.report.wording import counted
from autotune.lab.results.store import read_cases
from autotune.measure.records import MLIR_STRATEGY, Case, Timing
from autotune.ordering.strategy import load_strategy

_MOST_LISTED = 10


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option(
    "--fail-above",
    type=click.FloatRange(min=0),
    metavar="PERCENT",
    help="Exit with 1 if NEW is surely slower by more than this on average (the whole 95 % interval lies "
    "above it), or if a pick that ran in OLD fails in NEW. Default: always exit with 0.",
)
@click.option(
    "--strategy",
    metavar="NAME|FILE",
    help="Compare this strategy's picks. Default: on MLIR's code, the order that each mlir-opt picked by "
    "itself; on autotune's, the fastest order.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON, not tables.")
def compare(old: Path, new: Path, fail_above: float | None, strategy: str | None, as_json: bool) -> None:
    """Show how much slower or faster the results in NEW are than those in OLD.

    OLD and NEW are folders that `autotune run --results DIR` wrote, such as before and after a patch to
    mlir-opt. Cases with the same kernel and data are paired. Orders whose code is the same in both runs show
    how much the machine's speed drifted, and that drift is taken out.
    """
    if fail_above is not None and not math.isfinite(fail_above):
        raise click.BadParameter(f"{fail_above} is no percentage.", param_hint="--fail-above")
    choose = as_built if strategy in (None, MLIR_STRATEGY) else picked_by(load_strategy(strategy))
    before, after = (read_cases([folder], advice="") for folder in (old, new))
    if strategy == MLIR_STRATEGY:
        before, after = ([case for case in cases if case.recorded_picks] for cases in (before, after))
    comparisons = [found for found in compared(before, after, choose) if found.pairs or found.broken]
    if not comparisons:
        raise DataError(
            f"{old} and {new} have no case in common whose pick was timed. Measure the same kernels and "
            "matrices in both, with the same --backend, --threads, --calls, --cold and --tune."
        )
    alone = {"only_in_old": unpaired(before, after), "only_in_new": unpaired(after, before)}
    failed = fail_above is not None and any(found.fails_above(fail_above) for found in comparisons)
    if as_json:
        listed = list(map(_as_json, comparisons))
        click.echo(json.dumps({"comparisons": listed, **alone, "fail_above": fail_above, "failed": failed}))
    else:
        for found in comparisons:
            _print(found)
        for folder, count in zip((old, new), alone.values()):
            say(f"Left out: {counted(count, 'case')} that only {folder} has." if count else "")
        if fail_above is not None:
            say(_verdict(comparisons, fail_above, failed))
    if failed:
        raise SystemExit(1)


def _print(found: Comparison) -> None:
    say(f"OLD: {found.old}", f"NEW: {found.new}")
    say(*_summary(found))
    slower = [change for change in found.changes if change.ratio.low > 1]
    faster = [change for change in reversed(found.changes) if change.ratio.high < 1]
    for title, changes in (("worst regressions", slower), ("largest gains", faster)):
        if changes:
            headings = [title, "change in time", "old pick", "old time", "new pick", "new time"]
            print_table(headings, map(_row, changes[:_MOST_LISTED]), right=[headings[1], *headings[3::2]])
            more = len(changes) - _MOST_LISTED
            click.echo(f"and {more:,} more, which --json lists.\n" if more > 0 else "")
    if found.broken:
        print_table(["fails in NEW", "why"], ([_title(b.new), b.reason] for b in found.broken))
        click.echo()


def _summary(found: Comparison) -> list[str]:
    lines = []
    if overall := found.overall:
        verdict = "is slower" if overall.low > 1 else "is faster" if overall.high < 1 else "ties with OLD"
        lines.append(
            f"NEW {verdict}: over {counted(len(found.pairs), 'case')}, the time of its picks changes by "
            f"{wording.with_interval(overall, wording.change)}."
        )
    if found.unchanged:
        lines.append(
            f"In {counted(found.unchanged, 'case')} the pick's code is the same, so nothing changed."
        )
    if found.old.cpu != found.new.cpu:
        lines.append("The two ran on different processors, so the change includes the machine's.")
    elif found.drift:
        drift = f"The time of the same code changed by {wording.with_interval(found.drift, wording.change)}"
        lines.append(
            f"{drift}. That is the machine's drift, and is taken out."
            if found.drift_removed
            else f"{drift}. That is too much for drift, so it counts: look for a change outside the code."
        )
    if found.exposed and (found.drift_removed or not found.drift):
        lines.append(
            f"In {counted(found.exposed, 'case')} no order is known to have the same code in both runs, so "
            "the interval is widened to cover the machine's drift."
        )
    if found.untimed:
        lines.append(f"Left out: {counted(found.untimed, 'case')} whose pick was not timed in both.")
    return lines


def _verdict(comparisons: Sequence[Comparison], percent: float, failed: bool) -> str:
    if broken := sum(len(found.broken) for found in comparisons):
        return f"Failed: {counted(broken, 'pick')} that ran in OLD no longer run."
    if failed:
        return f"Failed: NEW is slower by more than {percent:g} %."
    if any(found.overall and found.overall.value > 1 + percent / 100 for found in comparisons):
        return f"Passed: the change is above {percent:g} %, but noise can explain that. Measure more cases."
    return f"Passed: NEW is not slower by more than {percent:g} %."


def _row(change: Change) -> list[str]:
    pair = change.pair
    picks = (
        cell for t in (pair.before, pair.after) for cell in (str(t.schedule), duration(t.seconds or 0.0))
    )
    return [_title(pair.new), wording.with_interval(change.ratio, wording.change), *picks]


def _title(case: Case) -> str:
    return f"{case.kernel.name} on {case.matrix}"


def _as_json(found: Comparison) -> dict[str, Any]:
    def named(case: Case) -> dict[str, Any]:
        fields = case.kernel.to_dict()
        kernel = {"kernel": case.kernel.name, "expr": fields["expr"], "formats": fields["formats"]}
        return {**kernel, "matrix": case.matrix, "command": wording.command(case)}

    def picked(timing: Timing) -> dict[str, Any]:
        return {**vars(timing.candidate), "seconds": timing.seconds, "status": timing.status}

    return {
        "old": str(found.old),
        "new": str(found.new),
        "ratio": found.overall and asdict(found.overall),
        "drift": found.drift and asdict(found.drift),
        "drift_removed": found.drift_removed,
        "unchanged": found.unchanged,
        "untimed": found.untimed,
        "cases": [
            {
                **named(c.pair.new),
                "ratio": asdict(c.ratio),
                "old": picked(c.pair.before),
                "new": picked(c.pair.after),
            }
            for c in found.changes
        ],
        "broken": [{**named(broken.new), "reason": broken.reason} for broken in found.broken],
    }
