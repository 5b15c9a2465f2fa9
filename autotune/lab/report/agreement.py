"""Whether an order that is fast in our code is also fast in MLIR's."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np

from autotune.frozen import frozen
from autotune.lab.report.findings import Section, Standing
from autotune.lab.scoring import Pick
from autotune.measure.records import Case, Setting


@frozen
class Agreement:
    ours: Setting
    mlir: Setting
    correlations: Sequence[float]
    """Spearman's, for each case that has two or more orders fully timed on both."""
    winners: Standing
    """Our winners, as picks in MLIR's cases."""


def agreements_of(sections: Sequence[Section]) -> list[Agreement]:
    found = []
    for ours, theirs in product(sections, repeat=2):
        a, b = ours.setting, theirs.setting
        alike = (a.cpu, a.cold, a.calls, a.threads) == (b.cpu, b.cold, b.calls, b.threads)
        if alike and (a.backend, b.backend) == ("llvm", "mlir") and (pairs := _shared(ours, theirs)):
            picks = [Pick(other, case.best.candidate) for case, other in pairs if case.best]
            correlations = [value for pair in pairs if (value := _correlation(*pair)) is not None]
            found.append(Agreement(a, b, correlations, Standing("our winner", picks)))
    return found


def _shared(ours: Section, theirs: Section) -> list[tuple[Case, Case]]:
    by_work = {(case.kernel.key, case.digest): case for case in ours.cases}
    return [
        (case, other) for other in theirs.cases if (case := by_work.get((other.kernel.key, other.digest)))
    ]


def _correlation(first: Case, second: Case) -> float | None:
    pairs = ((timing, second.timing(timing.candidate)) for timing in first.timings)
    times = np.array([(a.seconds, b.seconds) for a, b in pairs if b and a.status == b.status == "ok"])
    if len(times) < 2 or not np.ptp(times, axis=0).all():
        return None
    # Equal times share their mean rank. Importing scipy.stats for this would take longer than the work.
    ranks = np.sign(times[:, None] - times[None, :]).sum(axis=1)
    return float(np.corrcoef(ranks.T)[0, 1])
