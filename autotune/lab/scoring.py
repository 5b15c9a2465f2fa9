"""What a strategy loses on stored cases."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from autotune.frozen import cached_property, frozen
from autotune.lab.folds import family, fold_of, held_out
from autotune.language.kernel import Kernel
from autotune.measure.records import Case, Setting, Timing
from autotune.native.arrays import Array
from autotune.ordering import Candidate
from autotune.ordering.candidates import confined_picks
from autotune.ordering.sorter import Greedy, reachable
from autotune.ordering.strategy import CONFINED, Strategy
from autotune.planning.learned import Learned
from autotune.planning.rule.strategy import Rule

_RESAMPLES = 2000
MUCH_SLOWER = 1.2
TWICE = 2.0


@frozen
class Estimate:
    """With its 95 % interval, from resampling whole kernels, since the cases of one kernel are alike."""

    value: float
    low: float
    high: float


@frozen
class Pick:
    case: Case
    candidate: Candidate | None
    """None where the strategy gives up."""

    @cached_property
    def timing(self) -> Timing | None:
        return self.case.timing(self.candidate)

    @cached_property
    def slowdown(self) -> float | None:
        return self.case.slowdown(self.timing)

    @property
    def status(self) -> str:
        """The timing's, "gave up" or "not measured". With "cut", the slowdown is a lower bound."""
        return self.timing.status if self.timing else "not measured" if self.candidate else "gave up"

    @property
    def wins(self) -> bool:
        return bool(self.timing and self.case.best and self.timing.ties_with(self.case.best))


@frozen
class Score:
    """The slowdowns of picks that were all timed. Each figure is resampled only when it is asked for."""

    picks: Sequence[Pick]

    @property
    def cases(self) -> int:
        return len(self.picks)

    @cached_property
    def slowdowns(self) -> Array:
        return np.array([pick.slowdown for pick in self.picks])

    @cached_property
    def mean(self) -> Estimate:
        """Geometric."""
        return self._estimate(self.slowdowns, geometric_mean)

    @cached_property
    def percentile_95(self) -> Estimate:
        return self._estimate(self.slowdowns, percentile_95)

    @property
    def worst(self) -> float:
        return float(self.slowdowns.max())

    @cached_property
    def wins(self) -> Estimate:
        """The share of picks that are the best, or tie with it."""
        return self._estimate(np.array([pick.wins for pick in self.picks]), share)

    def _estimate(self, values: Array, statistic: Callable[[Array], float]) -> Estimate:
        return estimate([pick.case for pick in self.picks], values, statistic)


@frozen
class Duel:
    """Two timed picks in one case."""

    pick: Pick
    rival: Pick
    ratio: float
    """The pick's time over the rival's."""

    @property
    def lost(self) -> bool:
        """By more than a tie, or by so much that it counts however wide the intervals are."""
        return self.ratio > MUCH_SLOWER or (self.ratio > 1 and self._is_clear(self.rival, self.pick))

    @property
    def won(self) -> bool:
        return Duel(self.rival, self.pick, 1 / self.ratio).lost

    @staticmethod
    def _is_clear(quicker: Pick, slower: Pick) -> bool:
        """A cut time is a lower bound, which can show that a pick is the slower one, but never the faster."""
        assert quicker.timing and slower.timing
        return quicker.status != "cut" and not quicker.timing.ties_with(slower.timing)


@frozen
class Risk:
    """How often, and how badly, one strategy is slower than another. All but `worst` count cases."""

    cases: int
    faster: int
    slower: int
    much_slower: int
    twice_as_slow: int
    worst: Duel


def latest_runs(cases: Iterable[Case]) -> list[Case]:
    """The last run of each case. A run on a busy machine gives way to any quiet one."""
    ranked = sorted(cases, key=lambda case: (not case.busy, case.created))
    return list({case.identity: case for case in ranked}.values())


def comparable(cases: Iterable[Case]) -> dict[Setting, list[Case]]:
    """By setting, largest first: the latest run of each case that compares two or more plain orders."""
    return _by_setting(case for case in latest_runs(cases) if not case.setting.tuned)


def surveys(cases: Iterable[Case]) -> dict[Setting, list[Case]]:
    """The same for those of today's code. Each run counts, since other weights draw other schedules."""
    return _by_setting(case for case in cases if case.setting.surveyed and case.setting.has_todays_code)


def _by_setting(cases: Iterable[Case]) -> dict[Setting, list[Case]]:
    by_setting: dict[Setting, list[Case]] = {}
    for case in filter(_compares, cases):
        by_setting.setdefault(case.setting, []).append(case)
    return dict(sorted(by_setting.items(), key=lambda pair: -len(pair[1])))


def _compares(case: Case) -> bool:
    return case.best is not None and sum(timing.seconds is not None for timing in case.timings) > 1


def picks_of(strategy: Strategy, cases: Iterable[Case]) -> list[Pick]:
    """A learned strategy picks with the weights that were fitted without the case."""
    function = strategy.function

    def pick(case: Case) -> Candidate | None:
        if isinstance(function, Learned):
            return Strategy(strategy.name, held_out(function, case)).pick(case.choice())
        if strategy.path is None and strategy.name in CONFINED:
            return confined_picks(case.kernel)[strategy.name]
        return strategy.pick(case.choice(case.candidates(untried=True)))

    def question(case: Case) -> Hashable:
        """A strategy that never sees the data need not be asked again for each matrix."""
        if isinstance(function, Rule):
            fold = fold_of(function.fit(case.setting.backend).folds, case)
            return case.kernel, case.candidates(), case.setting, fold
        return case.kernel if isinstance(function, Greedy) else id(case)

    asked = [(case, question(case)) for case in cases]
    answers = {key: pick(case) for key, case in {key: case for case, key in asked}.items()}
    return [Pick(case, answers[key]) for case, key in asked]


def best_confined_picks(cases: Iterable[Case]) -> list[Pick]:
    """In each case, the fastest measured order that any rule confined to MLIR's ready list could pick."""

    def pick(case: Case) -> Candidate | None:
        timed = sorted((t for t in case.timings if t.seconds), key=lambda t: t.seconds or 0.0)
        within = (t.candidate for t in timed if _within_reach(case.kernel, t.candidate))
        return next(within, confined_picks(case.kernel)["default"])

    return [Pick(case, pick(case)) for case in cases]


@lru_cache(maxsize=2**16)
def _within_reach(kernel: Kernel, candidate: Candidate) -> bool:
    return candidate in confined_picks(kernel).values() or bool(reachable(kernel, [candidate]))


def score(picks: Iterable[Pick]) -> Score | None:
    timed = [pick for pick in picks if pick.slowdown]
    return Score(timed) if timed else None


def duels(picks: Sequence[Pick], over: Sequence[Pick]) -> list[Duel]:
    """One for each case in which both picks were timed."""
    return [Duel(p, o, p.slowdown / o.slowdown) for p, o in zip(picks, over) if p.slowdown and o.slowdown]


def gain(picks: Sequence[Pick], over: Sequence[Pick]) -> Estimate | None:
    """How many times as fast one strategy's picks are as another's, on the cases where both were timed."""
    if not (found := duels(picks, over)):
        return None
    return estimate([d.pick.case for d in found], 1 / np.array([d.ratio for d in found]), geometric_mean)


def risk(picks: Sequence[Pick], over: Sequence[Pick]) -> Risk | None:
    if not (found := duels(picks, over)):
        return None
    return Risk(
        cases=len(found),
        faster=sum(duel.won for duel in found),
        slower=sum(duel.lost for duel in found),
        much_slower=sum(duel.ratio > MUCH_SLOWER for duel in found),
        twice_as_slow=sum(duel.ratio > TWICE for duel in found),
        worst=max(found, key=lambda duel: duel.ratio),
    )


def share_of_loss_removed(picks: Sequence[Pick], over: Sequence[Pick]) -> float | None:
    """A loss is a mean slowdown less one."""
    pairs = np.array([(p.slowdown, o.slowdown) for p, o in zip(picks, over) if p.slowdown and o.slowdown])
    if not len(pairs) or (theirs := geometric_mean(pairs[:, 1]) - 1) <= 0:
        return None
    return 1 - (geometric_mean(pairs[:, 0]) - 1) / theirs


def noise_floor(cases: Iterable[Case], setting: Setting) -> Score | None:
    """The slowdown of one run's winner in the next run of the same case. No strategy can beat it."""
    runs: dict[object, list[Case]] = {}
    for case in sorted(cases, key=lambda case: case.created):
        if case.setting == setting and len(case.timings) > 1:
            runs.setdefault(case.identity, []).append(case)
    pairs = (pair for repeated in runs.values() for pair in pairwise(repeated))
    return score(Pick(second, first.best.candidate) for first, second in pairs if first.best)


def geometric_mean(values: Array) -> float:
    return float(np.exp(np.log(values).mean()))


def percentile_95(values: Array) -> float:
    return float(np.quantile(values, 0.95))


def share(values: Array) -> float:
    return float(values.mean())


def estimate(cases: Sequence[Case], values: Array, statistic: Callable[[Array], float]) -> Estimate:
    families = [family(case.kernel) for case in cases]
    numbers = {name: number for number, name in enumerate(sorted(set(families)))}
    kernels = np.array([numbers[name] for name in families])
    # With one kernel there is nothing to resample but its cases.
    units = kernels if kernels.any() else np.arange(len(cases))
    low, high = np.quantile(_resampled(values, units, statistic), [0.025, 0.975])
    return Estimate(statistic(values), float(low), float(high))


@lru_cache(maxsize=8)
def _copies(count: int) -> Array:
    """How often each resample draws each unit."""
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES).astype(np.int32)


def _resampled(values: Array, units: Array, statistic: Callable[[Array], float]) -> Array:
    """The statistic of each resample. The usual three are found for all resamples at once."""
    copies = _copies(int(units.max()) + 1)
    if statistic is geometric_mean:
        return np.exp(_resampled(np.log(values), units, share))
    # A matrix product would wake BLAS's threads, which cost more than they save here.
    sizes = np.einsum("ru,u->r", copies, np.bincount(units))
    if statistic is share:
        return np.einsum("ru,u->r", copies, np.bincount(units, values)) / sizes
    if statistic is percentile_95:
        rising = np.argsort(values)
        passed = np.ascontiguousarray(copies.T)[units[rising]]
        # Row by row is several times as quick as cumsum down the columns.
        for before, row in pairwise(passed):
            row += before
        place = 0.95 * (sizes - 1)
        below, above = (
            values[rising][(passed <= whole.astype(np.int32)).sum(axis=0, dtype=np.int32)]
            for whole in (np.floor(place), np.ceil(place))
        )
        return below + (above - below) * (place % 1)
    return np.array([statistic(np.repeat(values, drawn[units])) for drawn in copies])
