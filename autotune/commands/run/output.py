"""What `run` prints as each case comes in."""

from __future__ import annotations

import json
from collections.abc import Iterable

from autotune.errors import Error
from autotune.lab.campaigns.campaign import Campaign, Outcome
from autotune.lab.report import ranking
from autotune.lab.report.progress import ProgressLine
from autotune.ordering.candidates import pool


def print_outcomes(
    outcomes: Iterable[Outcome],
    campaign: Campaign,
    progress: ProgressLine,
    failures: list[str],
    as_json: bool,
    alone: bool,
) -> None:

    all_skipped = True
    for outcome in outcomes:
        all_skipped &= outcome.skipped
        progress.clear()
        if outcome.error and alone:
            raise outcome.error
        if case := outcome.case:
            choice = case.choice(pool(case.kernel, campaign.convert).candidates)
            picks = {strategy.name: strategy.pick(choice) for strategy in campaign.strategies}
            picks |= case.recorded_picks
            if as_json:
                print(json.dumps(ranking.as_json(case, picks)), flush=True)
            else:
                ranking.print_case(case, picks)
            if case.busy:
                progress.say(f"Warning: {outcome.title}: the machine was busy, so the times are flagged.")
            failures += outcome.failures
        elif outcome.skipped:
            progress.say(f"Skipped {outcome.title}: {outcome.error}")
        else:
            known = isinstance(outcome.error, Error)
            failures.append(f"{outcome.title}: {outcome.error if known else repr(outcome.error)}")
        verdict = (
            " (reused)" if outcome.reused else " (failed)" if outcome.error and not outcome.skipped else ""
        )
        progress.finished(outcome.title + verdict, outcome.pairs, worked=bool(case) and not outcome.reused)
    if all_skipped:
        progress.say("Nothing was measured: no matrix suits a kernel.")
