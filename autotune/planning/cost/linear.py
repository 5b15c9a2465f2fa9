"""Strategies whose predicted cost is a sum of counts, each times a fixed weight."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Protocol, Self

from autotune import folders
from autotune.measure.records import Case
from autotune.ordering import Candidate, Choice
from autotune.planning.cost.features import Features
from autotune.planning.cost.folds import Folds
from autotune.planning.cost.network import Network
from autotune.planning.cost.terms import STATIC_ONLY, STATIC_TERMS, TERMS, Weights
from autotune.planning.rule import terms as rule_terms
from autotune.planning.rule.caution import default_of, handicap
from autotune.planning.rule.counts import counts_without_data


@dataclass(frozen=True)
class Fit:
    """For one back end."""

    weights: Weights
    held_out: Mapping[str, Weights] = field(default_factory=dict)
    """By fold: weights that were fitted with none of its kernels and none of its matrices' groups."""
    folds: Folds = field(default_factory=Folds)
    cases: int = 0
    settings: tuple[str, ...] = ()
    history: tuple[float, ...] = ()
    """The mean slowdown, on the training cases, at each trial of the study."""
    importances: Weights = field(default_factory=dict)
    network: Network | None = None
    """Only `adaptive` has one. It prices the candidates that the weights have shortlisted."""
    held_out_networks: Mapping[str, Network] = field(default_factory=dict)

    def in_fold(self, fold: str | None) -> Fit:
        """What was fitted without that fold, or with None on all cases. It has no record of the study."""
        return Fit(
            self.held_out.get(fold or "", self.weights),
            network=self.held_out_networks.get(fold or "", self.network),
        )

    def all_weights(self) -> list[Weights]:
        networks = filter(None, [self.network, *self.held_out_networks.values()])
        return [self.weights, *self.held_out.values(), *(network.weights for network in networks)]


class Counter(Protocol):
    def of(self, candidate: Candidate) -> Mapping[str, float]: ...


@dataclass(frozen=True)
class Model:
    """Picks the candidate of least predicted cost."""

    strategy: str
    fits: Mapping[str, Fit]
    format_version: ClassVar[int] = 1

    @property
    def static(self) -> bool:
        return self.strategy == "adaptive-static"

    @property
    def meanings(self) -> Mapping[str, str]:
        """What each of its terms counts."""
        return {term: (TERMS | STATIC_ONLY)[term] for term in STATIC_TERMS} if self.static else TERMS

    def sees_programs(self, backend: str) -> bool:
        """Otherwise it is asked about each statement by itself."""
        return False

    def fit(self, backend: str) -> Fit:
        return self.fits[self._fitted(backend)]

    def features(self, choice: Choice) -> Counter:
        return Features(replace(choice, backend=self._fitted(choice.backend)), self.static)

    def _fitted(self, backend: str) -> str:
        """Weights for another back end still serve, but only with that back end's counts."""
        return backend if backend in self.fits else next(iter(self.fits))

    def counts(self, choice: Choice) -> dict[Candidate, dict[str, float]]:
        """Each candidate's count of each term."""
        features, terms = self.features(choice), self.meanings
        return {
            candidate: {term: count for term, count in features.of(candidate).items() if term in terms}
            for candidate in choice.candidates
        }

    def seconds(self, counts: Mapping[str, float], choice: Choice) -> dict[str, float]:
        """What one candidate's counts cost, term by term."""
        weights = self.fit(choice.backend).weights
        return {term: 1e-9 * count * weights.get(term, 0.0) for term, count in counts.items()}

    def explain(self, choice: Choice) -> dict[Candidate, dict[str, float]]:
        """Each candidate's predicted seconds, term by term."""
        return {candidate: self.seconds(counts, choice) for candidate, counts in self.counts(choice).items()}

    def shortlist(self, choice: Choice) -> list[Candidate]:
        """The candidates among which the least of `explain` is picked."""
        return list(choice.candidates)

    def ranked(self, choice: Choice) -> list[Candidate]:
        if len(choice.candidates) < 2:
            return list(choice.candidates)
        costs = {candidate: sum(terms.values()) for candidate, terms in self.explain(choice).items()}
        return sorted(costs, key=lambda candidate: tie_broken(costs[candidate], candidate))

    def __call__(self, choice: Choice) -> Candidate | None:
        return next(iter(self.ranked(choice)), None)

    def held_out_for(self, case: Case) -> Self:
        """The model as it was fitted without this case's kernel and without its matrix's group."""
        backend = self._fitted(case.setting.backend)
        fit = self.fit(backend)
        return replace(self, fits={backend: fit.in_fold(fit.folds.of(case))})

    def as_json(self) -> str:
        fields = asdict(self)
        for fit in fields["fits"].values():
            if not fit["network"]:
                del fit["network"], fit["held_out_networks"]
        return json.dumps({"format_version": self.format_version, **fields}, indent=1) + "\n"

    def save(self, path: Path) -> None:
        folders.write_outputs({path: self.as_json()})


@dataclass(frozen=True)
class Rule(Model):
    """The static rule. It keeps MLIR's default order unless it predicts a clear gain."""

    format_version: ClassVar[int] = 2

    @property
    def meanings(self) -> Mapping[str, str]:
        return {name: term.meaning for name, term in rule_terms.TERMS.items()}

    def features(self, choice: Choice) -> Counter:
        return counts_without_data(choice.kernel, choice.calls)

    def ranked(self, choice: Choice) -> list[Candidate]:
        if len(choice.candidates) < 2:
            return list(choice.candidates)
        kernel, weights = choice.kernel, self.fit(choice.backend).weights
        counts, default = counts_without_data(kernel, choice.calls), default_of(kernel)
        numbering = default.order if default else kernel.loops

        def rank(candidate: Candidate) -> tuple[int, float, list[int]]:
            barred, total = 0, 0.0
            for statement, own in counts.by_statement(candidate):
                found, factor = statement.of(own), handicap(statement, own, choice.backend)
                barred += factor is None
                total += (factor or 1.0) * sum(weight * found[term] for term, weight in weights.items())
            # The plug-in meets tied orders in this sequence, and keeps the first.
            return barred, _rounded(total), list(map(numbering.index, candidate.order))

        return sorted(choice.candidates, key=rank)


def _rounded(cost: float) -> float:
    return float(f"{cost:.9g}")


def tie_broken(cost: float, candidate: Candidate) -> tuple[float, tuple[str, ...]]:
    """The way that the candidates are listed must not decide: stored ones are listed fastest first."""
    return _rounded(cost), candidate.order
