"""How much slower or faster the picks of one set of results are than those of another.

Two runs of the very same code on a shared machine can differ twofold, while the orders within one run are
interleaved and differ by far less. So the orders whose code is the same in both runs serve as controls: what
their times changed by is the machine's drift, and is taken out. Where no code is the same, the times are
compared as they are, and the interval widens to cover the drift.

The cases are taken as given: the interval covers the noise of measuring, not the choice of kernels. One
kernel that became five times as slow is a regression, however many others stayed the same.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean, median

from autotune.frozen import cached_property, frozen
from autotune.lab import scoring
from autotune.lab.scoring import Estimate
from autotune.measure.records import MLIR_STRATEGY, Case, Setting, Timing
from autotune.ordering.strategy import Strategy, load_strategy

Chooser = Callable[[Case], Timing | None]
"""Gives the timing that stands for a case."""

_Z = NormalDist().inv_cdf(0.975)
_MEDIAN_DEVIATION = NormalDist().inv_cdf(0.75)
# Standard deviations of the logarithm of a ratio of times, as in the reference results' repeated cases. They
# count for as much as `_PRIOR_CASES` cases, so they decide only where there are too few to measure the noise.
_USUAL_SCATTER = 0.10
_USUAL_DRIFT = 0.35
_PRIOR_CASES = 2
_SHARED_DRIFT = 1 / 3
"""The part of the drift that all cases of a run have in common, so that no number of them averages it out."""
MOST_DRIFT = 1.5
"""If the same code surely takes this many times as long throughout, something other than noise changed."""


@frozen
class Pair:
    """One case in both sets of results, with the timing of its pick in each."""

    old: Case
    new: Case
    before: Timing
    after: Timing

    @property
    def measured(self) -> float:
        """The logarithm of the ratio of the times, drift included."""
        return _log_ratio(self.before, self.after)

    @cached_property
    def controls(self) -> dict[str, float]:
        """For each code that both runs timed in full, the logarithm of the ratio of its times."""
        old, new = (
            {t.code: t for t in c.timings if t.code and t.status == "ok"} for c in (self.old, self.new)
        )
        return {code: _log_ratio(old[code], new[code]) for code in old if code in new}

    @property
    def same_code(self) -> bool:
        if self.before.code and self.before.code == self.after.code:
            return True
        # Two runs that time the same codes can only disagree about the fastest by chance.
        fastest = self.before is self.old.best and self.after is self.new.best and not self.new.recorded_picks
        return fastest and {self.before.code, self.after.code} <= self.controls.keys()


@frozen
class Change:
    pair: Pair
    ratio: Estimate
    """The new time over the old."""


@frozen
class Breakage:
    """A case whose pick ran before, and has no right result now."""

    new: Case
    reason: str


@frozen
class Comparison:
    """Of the cases of one setting with those of another."""

    old: Setting
    new: Setting
    pairs: Sequence[Pair]
    broken: Sequence[Breakage]
    untimed: int
    """The cases whose old pick has no time, or whose new one was not measured."""

    @cached_property
    def drift(self) -> Estimate | None:
        """The new time of the same code over its old time."""
        drifts = [fmean(pair.controls.values()) for pair in self.pairs if pair.controls]
        if not drifts:
            return None
        return _estimate(fmean(drifts), _drift_variance(_spread(drifts, _USUAL_DRIFT), len(drifts)))

    @cached_property
    def drift_removed(self) -> bool:
        if self.drift is None or self.old.cpu != self.new.cpu:
            return False
        return self.drift.low <= MOST_DRIFT or any(pair.new.busy for pair in self.pairs)

    @cached_property
    def changes(self) -> list[Change]:
        """The worst first."""
        found = [Change(pair, _estimate(*self._change(pair))) for pair in self.pairs]
        return sorted(found, key=lambda change: -change.ratio.value)

    @cached_property
    def overall(self) -> Estimate | None:
        """The geometric mean of the new times over the old."""
        if not self.pairs:
            return None
        controlled = sum(self._change(pair)[1] for pair in self.pairs if self._is_controlled(pair))
        exposed = self.exposed
        drifting = exposed**2 * _drift_variance(self._drift_spread, exposed) if exposed else 0.0
        mean = fmean(self._change(pair)[0] for pair in self.pairs)
        return _estimate(mean, (controlled + drifting) / len(self.pairs) ** 2)

    @cached_property
    def exposed(self) -> int:
        """How many cases are compared with the drift left in."""
        return sum(not self._is_controlled(pair) for pair in self.pairs)

    @property
    def unchanged(self) -> int:
        return sum(pair.same_code and self.drift_removed for pair in self.pairs)

    def fails_above(self, percent: float) -> bool:
        """Whether a pick broke, or the whole interval of the change lies above this."""
        return bool(self.broken or (self.overall and self.overall.low > 1 + percent / 100))

    def _is_controlled(self, pair: Pair) -> bool:
        return self.drift_removed and bool(pair.controls or pair.same_code)

    def _change(self, pair: Pair) -> tuple[float, float]:
        """The logarithm of the ratio, and its variance."""
        if not self._is_controlled(pair):
            return pair.measured, self._drift_spread**2
        if pair.same_code:
            return 0.0, 0.0
        # The controls' mean has noise of its own, but shares some of it with a pick that is one of them.
        return pair.measured - fmean(pair.controls.values()), self._scatter**2 * _noise_weight(pair)

    @cached_property
    def _drift_spread(self) -> float:
        return _spread([pair.measured for pair in self.pairs if not self._is_controlled(pair)], _USUAL_DRIFT)

    @cached_property
    def _scatter(self) -> float:
        """How far one code's ratio strays from those of the other codes in the same two runs."""
        groups = [list(pair.controls.values()) for pair in self.pairs if pair.controls]
        squares = sum((value - fmean(group)) ** 2 for group in groups for value in group)
        freedom = sum(len(group) - 1 for group in groups)
        return math.sqrt((squares + _PRIOR_CASES * _USUAL_SCATTER**2) / (freedom + _PRIOR_CASES))


def compared(old: Sequence[Case], new: Sequence[Case], choose: Chooser) -> list[Comparison]:
    """One comparison for each two settings that share cases, largest first."""
    groups: dict[tuple[Setting, Setting], list[tuple[Case, Case]]] = {}
    before = _runs_by_work(old)
    for work, runs in _runs_by_work(new).items():
        for case in runs.values():
            if partner := _partner(case.setting, before.get(work, {})):
                groups.setdefault((partner.setting, case.setting), []).append((partner, case))
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    return [_comparison(*settings, cases, choose) for settings, cases in ranked]


def unpaired(cases: Sequence[Case], others: Sequence[Case]) -> int:
    """How many of the cases the other results lack."""
    return len(_runs_by_work(cases).keys() - _runs_by_work(others).keys())


def as_built(case: Case) -> Timing | None:
    """What a user of this build gets: mlir-opt's own pick, or the fastest order that autotune found."""
    if case.setting.backend != "mlir":
        return case.best
    if MLIR_STRATEGY in case.recorded_picks:
        return case.timing(case.recorded_picks[MLIR_STRATEGY])
    return picked_by(load_strategy("default"))(case)


def picked_by(strategy: Strategy) -> Chooser:
    return lambda case: scoring.picks_of(strategy, [case])[0].timing


def _runs_by_work(cases: Sequence[Case]) -> dict[object, dict[Setting, Case]]:
    """The last run in each setting, oldest first, by all that must be equal for two runs to be compared."""
    found: dict[object, dict[Setting, Case]] = {}
    for case in sorted(scoring.latest_runs(cases), key=lambda case: case.created):
        s = case.setting
        work = case.kernel.key, case.digest, s.backend, s.cold, s.calls, s.threads, s.tuned, s.filter_loops
        found.setdefault(work, {})[s] = case
    return found


def _partner(setting: Setting, runs: dict[Setting, Case]) -> Case | None:
    """The run whose setting is most like this one; of several, the last."""

    def likeness(other: Setting) -> tuple[bool, ...]:
        return other == setting, other.cpu == setting.cpu, other.generator == setting.generator

    return runs[max(reversed(runs), key=likeness)] if runs else None


def _comparison(
    old: Setting, new: Setting, cases: Sequence[tuple[Case, Case]], choose: Chooser
) -> Comparison:
    pairs, broken = [], []
    for first, second in cases:
        before, after = choose(first), choose(second)
        if not (before and before.seconds):
            continue
        if after and after.seconds:
            pairs.append(Pair(first, second, before, after))
        elif reason := _why_broken(second, after, choose):
            broken.append(Breakage(second, reason))
    return Comparison(old, new, pairs, broken, len(cases) - len(pairs) - len(broken))


def _why_broken(case: Case, timing: Timing | None, choose: Chooser) -> str:
    """Empty where the pick merely was not among the orders that were measured."""
    if timing:
        return ": ".join(filter(None, [timing.status, timing.detail]))
    if choose is not as_built:
        return ""
    if case.best is None:
        return f"no order ran to a right result ({', '.join(Counter(t.status for t in case.timings))})"
    return "mlir-opt finds no order" if case.recorded_picks else ""


def _log_ratio(before: Timing, after: Timing) -> float:
    assert before.seconds and after.seconds
    return math.log(after.seconds / before.seconds)


def _noise_weight(pair: Pair) -> float:
    """The variance of a corrected ratio, in units of the variance of one code's ratio."""
    shared = sum(timing.code in pair.controls for timing in (pair.before, pair.after))
    return 1 + (1 - shared) / len(pair.controls)


def _spread(values: Sequence[float], usual: float) -> float:
    """A standard deviation, from the median so that a few real regressions do not pass for noise."""
    middle = median(values)
    seen = median(abs(value - middle) for value in values) / _MEDIAN_DEVIATION
    freedom = len(values) - 1
    return math.sqrt((freedom * seen**2 + _PRIOR_CASES * usual**2) / (freedom + _PRIOR_CASES))


def _drift_variance(spread: float, cases: int) -> float:
    """Of the mean over so many cases."""
    return spread**2 * (_SHARED_DRIFT**2 + (1 - _SHARED_DRIFT**2) / cases)


def _estimate(logarithm: float, variance: float) -> Estimate:
    margin = _Z * math.sqrt(variance)
    return Estimate(*(math.exp(logarithm + step) for step in (0, -margin, margin)))
