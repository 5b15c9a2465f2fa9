"""What the stored cases show, setting by setting. Every other part of the report only presents this."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations

from autotune import folders
from autotune.frozen import cached_property, frozen, replace
from autotune.lab import scoring
from autotune.lab.folds import fold_of
from autotune.lab.generator import FAMILIES
from autotune.lab.report.picks import READY_LIST, picks_by_strategy
from autotune.lab.scoring import Duel, Estimate, Pick, Risk, Score
from autotune.measure.records import Case, Setting
from autotune.ordering import Candidate
from autotune.ordering.strategy import BUNDLED, CONFINED, Strategy
from autotune.planning.learned import Fit, Learned

SUITE, GENERATED, OTHERS = "bundled suite", "generated kernels", "other kernels"


@frozen
class Standing:
    """One strategy's picks, one for each case of a section, and what they come to."""

    name: str
    picks: Sequence[Pick]
    rivals: Sequence[Pick] = ()
    """The picks of the baseline: the strategy that gains and losses are counted against."""
    model: Learned | None = None

    @cached_property
    def score(self) -> Score | None:
        return scoring.score(self.picks)

    @cached_property
    def gain(self) -> Estimate | None:
        return scoring.gain(self.picks, self.rivals)

    @cached_property
    def risk(self) -> Risk | None:
        return scoring.risk(self.picks, self.rivals)

    @cached_property
    def loss_removed(self) -> float | None:
        return scoring.share_of_loss_removed(self.picks, self.rivals)

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(pick.status for pick in self.picks)

    @cached_property
    def mean(self) -> float:
        return scoring.geometric_mean(self.score.slowdowns) if self.score else float("inf")

    @property
    def users(self) -> bool:
        return self.name not in (*BUNDLED, READY_LIST)

    @cached_property
    def seen(self) -> int:
        """The cases for which fitted weights have no held-out fold, so that the fit may have seen them."""
        if self.model is None:
            return 0
        fits = ((self.model.fit(pick.case.setting.backend), pick.case) for pick in self.picks)
        return sum(bool(fit.cases) and fold_of(fit.folds, case) not in fit.held_out for fit, case in fits)

    @cached_property
    def losses_to_baseline(self) -> list[Duel]:
        return _worst_of_each_kernel(scoring.duels(self.picks, self.rivals))

    @cached_property
    def losses_to_fastest(self) -> list[Duel]:
        fastest = [Pick(p.case, best.candidate if (best := p.case.best) else None) for p in self.picks]
        return _worst_of_each_kernel(scoring.duels(self.picks, fastest))

    def against(self, other: Standing) -> Standing:
        return replace(self, rivals=other.picks)

    def only(self, numbers: Sequence[int]) -> Standing:
        """In the cases with these numbers."""
        return replace(self, picks=[self.picks[n] for n in numbers], rivals=[self.rivals[n] for n in numbers])

    def beats(self, other: Standing) -> bool:
        """By more than noise, and more than the luck of which kernels were measured."""
        own = self.against(other)
        return bool(own.risk and own.risk.faster and own.gain and own.gain.low > 1)


@frozen
class Flip:
    """Two cases of one kernel. Each pick is the other case's winner, and loses."""

    first: Pick
    second: Pick

    @property
    def size(self) -> float:
        return min(self.first.slowdown or 1.0, self.second.slowdown or 1.0)


@frozen
class Section:
    setting: Setting
    cases: Sequence[Case]
    standings: Sequence[Standing]
    """The least mean slowdown first."""
    ready_list: Standing
    noise: Score | None
    against: str = "default"

    @property
    def baseline(self) -> Standing:
        return self.standing(self.against)

    def standing(self, name: str) -> Standing:
        return next(standing for standing in self.standings if standing.name == name)

    @property
    def rows(self) -> list[Standing]:
        return [*self.standings, self.ready_list]

    @property
    def featured(self) -> list[Standing]:
        """Those that a crowded plot or list has room for."""
        names = ["default", "adaptive-static", "adaptive", self.against]
        names += [standing.name for standing in self.standings if standing.users]
        return [self.standing(name) for name in dict.fromkeys(names)]

    @property
    def best_hand_written(self) -> Standing:
        """Of the rules that were proposed in place of MLIR's default."""
        return next(s for s in self.standings if s.name in CONFINED and s.name != "default")

    @cached_property
    def leaders(self) -> list[Standing]:
        """The strategy of least mean slowdown, then those that tie with it."""
        most = max(standing.score.cases if standing.score else 0 for standing in self.standings)
        # A strategy whose picks were timed in only a few cases must not lead on those.
        rated = [s for s in self.standings if s.score and 2 * s.score.cases >= most]
        return [standing for standing in rated if not rated[0].beats(standing)]

    @cached_property
    def parts(self) -> dict[str, Section]:
        """By where the kernels come from: random layouts are harder on a heuristic than common ones."""
        suite = {path.stem for path in folders.bundled("kernels").glob("*.toml")}
        numbers: dict[str, list[int]] = {SUITE: [], GENERATED: [], OTHERS: []}
        for number, case in enumerate(self.cases):
            generated = re.fullmatch(rf"({'|'.join(FAMILIES)})-\d+", case.kernel.name)
            numbers[SUITE if case.kernel.name in suite else GENERATED if generated else OTHERS].append(number)
        return {origin: self._only(own) for origin, own in numbers.items() if own}

    def _only(self, numbers: Sequence[int]) -> Section:
        cases, standings = [self.cases[n] for n in numbers], [s.only(numbers) for s in self.standings]
        ready_list = self.ready_list.only(numbers)
        return Section(self.setting, cases, _ranked(standings), ready_list, None, self.against)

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
                chosen[standing.model.name] = standing.name, standing.model.fit(self.setting.backend)
        return {name: fit for _, (name, fit) in sorted(chosen.items()) if fit.history or fit.importances}


def sections_of(
    cases: Sequence[Case], strategies: Sequence[Strategy], against: str = "default"
) -> list[Section]:
    """Largest first. The strategies must include the bundled ones.

    A section in which the strategy `against` has no picks takes `default` for its baseline.
    """
    return [
        _section(setting, compared, strategies, scoring.noise_floor(cases, setting), against)
        for setting, compared in scoring.comparable(cases).items()
    ]


def left_out(cases: Sequence[Case], sections: Sequence[Section]) -> Counter[str]:
    """How many stored runs are scored neither in a section nor as surveys, by reason."""
    scored = {id(case) for section in sections for case in section.cases}
    scored |= {id(case) for own in scoring.surveys(cases).values() for case in own}
    identities = {case.identity for section in sections for case in section.cases}

    def reason(case: Case) -> str:
        if case.setting.surveyed and not case.setting.has_todays_code:
            return "that surveyed an earlier generator's code"
        if case.setting.tuned and not case.setting.surveyed:
            return "tuned"
        if len(case.timings) < 2:
            return "with a single candidate"
        return (
            "that another run of the case replaces" if case.identity in identities else "with too few times"
        )

    return Counter(reason(case) for case in cases if id(case) not in scored)


def _section(
    setting: Setting, cases: list[Case], strategies: Sequence[Strategy], noise: Score | None, against: str
) -> Section:
    picked = picks_by_strategy(cases, strategies)
    against = against if against in picked else "default"
    models = {s.name: s.function for s in strategies if isinstance(s.function, Learned)}
    standings = {name: Standing(name, own, picked[against], models.get(name)) for name, own in picked.items()}
    ready_list = standings.pop(READY_LIST)
    return Section(setting, cases, _ranked(standings.values()), ready_list, noise, against)


def _ranked(standings: Iterable[Standing]) -> list[Standing]:
    return sorted(standings, key=lambda standing: standing.mean)


def _worst_of_each_kernel(duels: Iterable[Duel]) -> list[Duel]:
    """The lost duels, worst first. One for each kernel, or a single bad kernel would fill the list."""
    by_kernel: dict[object, Duel] = {}
    for duel in sorted((duel for duel in duels if duel.lost), key=lambda duel: -duel.ratio):
        by_kernel.setdefault(duel.pick.case.kernel, duel)
    return list(by_kernel.values())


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
