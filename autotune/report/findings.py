"""What the stored cases show, setting by setting. Every other part of the report only presents this."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from autotune.learn import scoring
from autotune.learn.model import Fit, Model
from autotune.learn.scoring import Estimate, Pick, Score
from autotune.measure.records import Case, Setting
from autotune.ordering import Candidate, Strategy
from autotune.ordering.strategy import BUNDLED

READY_LIST = "best of the ready list"


@dataclass(frozen=True)
class Standing:
    """One strategy's picks, one for each case of a section, and what they come to."""

    name: str
    picks: Sequence[Pick]
    score: Score | None
    gain: Estimate | None
    """Over `default`."""
    model: Model | None = None

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(pick.status for pick in self.picks)

    @property
    def mean(self) -> float:
        return self.score.mean.value if self.score else float("inf")

    @property
    def users(self) -> bool:
        return self.name not in (*BUNDLED, READY_LIST)

    @cached_property
    def seen(self) -> int:
        """The cases for which fitted weights have no held-out fold, so that the fit may have seen them."""
        if self.model is None:
            return 0
        fits = ((self.model.fit(pick.case.setting.backend), pick.case) for pick in self.picks)
        return sum(bool(fit.cases) and fit.folds.of(case) not in fit.held_out for fit, case in fits)


@dataclass(frozen=True)
class Flip:
    """Two cases of one kernel. Each pick is the other case's winner, and loses."""

    first: Pick
    second: Pick

    @property
    def size(self) -> float:
        return min(self.first.slowdown or 1.0, self.second.slowdown or 1.0)


@dataclass(frozen=True)
class Section:
    setting: Setting
    cases: Sequence[Case]
    standings: Sequence[Standing]
    """The least mean slowdown first."""
    ready_list: Standing
    noise: Score | None

    def standing(self, name: str) -> Standing:
        return next(standing for standing in self.standings if standing.name == name)

    @property
    def rows(self) -> list[Standing]:
        return [*self.standings, self.ready_list]

    @property
    def featured(self) -> list[Standing]:
        """Those that a crowded plot or list has room for."""
        bundled = map(self.standing, ("default", "adaptive-static", "adaptive"))
        return [*bundled, *(standing for standing in self.standings if standing.users)]

    @cached_property
    def kernels(self) -> dict[str, list[int]]:
        """The numbers of each kernel's cases. Different kernels of one name are numbered."""
        groups: dict[tuple[str, str], list[int]] = {}
        for number, case in enumerate(self.cases):
            groups.setdefault((case.kernel.name, case.kernel.key), []).append(number)
        named: dict[str, list[int]] = {}
        for (name, _), numbers in groups.items():
            label, repeat = name, 1
            while label in named:
                repeat += 1
                label = f"{name} ({repeat})"
            named[label] = numbers
        return named

    @cached_property
    def flips(self) -> list[Flip]:
        """The sharpest of each kernel that has one, sharpest first."""
        found = (_sharpest_flip([self.cases[n] for n in numbers]) for numbers in self.kernels.values())
        return sorted(filter(None, found), key=lambda flip: -flip.size)

    @property
    def fits(self) -> dict[str, Fit]:
        """By strategy, those with a study to show. The user's own take the place of the bundled ones."""
        chosen = {}
        for standing in sorted(self.standings, key=lambda standing: standing.users):
            if standing.model:
                chosen[standing.model.strategy] = standing.name, standing.model.fit(self.setting.backend)
        return {name: fit for _, (name, fit) in sorted(chosen.items()) if fit.history or fit.importances}


def sections_of(cases: Sequence[Case], strategies: Sequence[Strategy]) -> list[Section]:
    """Largest first. The strategies must include the bundled ones."""
    return [
        _section(setting, compared, strategies, scoring.noise_floor(cases, setting))
        for setting, compared in scoring.comparable(cases).items()
    ]


def left_out(cases: Sequence[Case], sections: Sequence[Section]) -> Counter[str]:
    """How many stored runs no section scores, by reason."""
    scored = {id(case) for section in sections for case in section.cases}
    identities = {case.identity for section in sections for case in section.cases}

    def reason(case: Case) -> str:
        if case.setting.tuned:
            return "tuned"
        if len(case.timings) < 2:
            return "with a single candidate"
        return (
            "that another run of the case replaces" if case.identity in identities else "with too few times"
        )

    return Counter(reason(case) for case in cases if id(case) not in scored)


def _section(
    setting: Setting, cases: list[Case], strategies: Sequence[Strategy], noise: Score | None
) -> Section:
    picked = {strategy.name: scoring.picks_of(strategy, cases) for strategy in strategies}

    def standing(name: str, picks: list[Pick], function: object = None) -> Standing:
        model = function if isinstance(function, Model) else None
        return Standing(name, picks, scoring.score(picks), scoring.gain(picks, picked["default"]), model)

    standings = [standing(s.name, picked[s.name], s.function) for s in strategies]
    ready_list = standing(READY_LIST, scoring.best_confined_picks(cases))
    return Section(setting, cases, sorted(standings, key=lambda s: s.mean), ready_list, noise)


def _sharpest_flip(cases: Sequence[Case]) -> Flip | None:
    winners = [case.best.candidate for case in cases if case.best]
    losses = {}
    for winner in dict.fromkeys(winners):
        picks = [Pick(case, winner) for case in cases]
        losses[winner] = [pick if pick.slowdown and not pick.wins else None for pick in picks]

    def worst(loser: Candidate, won_by: Candidate) -> Pick | None:
        there = (pick for pick, winner in zip(losses[loser], winners) if pick and winner == won_by)
        return max(there, key=lambda pick: pick.slowdown or 0.0, default=None)

    pairs = ((worst(a, b), worst(b, a)) for a, b in combinations(losses, 2))
    return max((Flip(a, b) for a, b in pairs if a and b), key=lambda flip: flip.size, default=None)
