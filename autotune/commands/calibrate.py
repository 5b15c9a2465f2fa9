"""The measuring of `autotune learn --calibrate`."""

from __future__ import annotations

import time
from pathlib import Path

from autotune.errors import ToolError
from autotune.lab.campaigns import calibration
from autotune.lab.campaigns.campaign import Here
from autotune.lab.report.progress import ProgressLine
from autotune.lab.results.store import Store
from autotune.measure.records import Case

_RESUME = "What was measured is kept, and the same command goes on from there."


def surveyed_here(folder: Path) -> list[Case]:
    """The cases of the calibration. Those that the folder has from this machine are not measured again."""
    deadline, store = time.monotonic() + calibration.MOST_SECONDS, Store(folder)
    store.create()
    campaigns, setting = list(calibration.campaigns()), calibration.METHOD.setting()
    progress, cases = ProgressLine(sum(len(each.kernels) for each in campaigns), deadline), []
    progress.say(f"Measuring into {folder}, for five minutes at most. Run nothing else meanwhile.")
    try:
        for outcome in (own for each in campaigns for own in each.run(Here(progress), store, [setting])):
            if isinstance(outcome.error, ToolError):
                raise outcome.error
            if outcome.error and not outcome.skipped:
                progress.say(f"Warning: {outcome.title} is left out: {outcome.error}")
            for failure in outcome.failures:
                progress.say(f"Warning: {failure}")
            if outcome.case:
                cases.append(outcome.case)
            progress.finished(outcome.title, outcome.pairs, worked=not outcome.reused)
            if time.monotonic() > deadline and not outcome.reused:
                progress.say(f"The time is up, so it fits to what it has. {_RESUME}")
                break
    except KeyboardInterrupt:
        progress.say(f"Interrupted. {_RESUME}")
        raise
    finally:
        progress.clear()
    if busy := sum(case.busy for case in cases):
        progress.say(f"Warning: the machine was busy in {busy} of {len(cases)} cases.")
    return cases
