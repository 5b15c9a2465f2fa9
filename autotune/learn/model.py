"""A learned strategy: weights for the cost model's terms, kept as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

from autotune import folders, installed
from autotune.errors import DataError, located
from autotune.learn.features import Features
from autotune.learn.folds import Folds
from autotune.learn.rule import terms as rule_terms
from autotune.learn.rule.caution import default_of, handicap
from autotune.learn.rule.counts import counts_without_data
from autotune.learn.terms import STATIC_ONLY, STATIC_TERMS, TERMS
from autotune.measure.records import Case
from autotune.ordering import Candidate, Choice
from autotune.ordering.strategy import LEARNED

FORMAT_VERSION = 2
_MOST_BYTES = 16 * 2**20
Weights = Mapping[str, float]
"""In nanoseconds for each count."""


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

    def explain(self, choice: Choice) -> dict[Candidate, dict[str, float]]:
        """Each candidate's predicted seconds, term by term."""
        weights = self.fit(choice.backend).weights
        return {
            candidate: {term: 1e-9 * count * weights.get(term, 0.0) for term, count in counts.items()}
            for candidate, counts in self.counts(choice).items()
        }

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
        return replace(self, fits={backend: Fit(fit.held_out.get(fit.folds.of(case), fit.weights))})

    def as_json(self) -> str:
        return json.dumps({"format_version": self.format_version, **asdict(self)}, indent=1) + "\n"

    def save(self, path: Path) -> None:
        folders.write_whole(path, self.as_json())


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


def learned(strategy: str, fits: Mapping[str, Fit]) -> Model:
    """The strategy as it is fitted today."""
    return Rule(strategy, fits) if strategy == "adaptive-static" else Model(strategy, fits)


def _rounded(cost: float) -> float:
    return float(f"{cost:.9g}")


def tie_broken(cost: float, candidate: Candidate) -> tuple[float, tuple[str, ...]]:
    """The way that the candidates are listed must not decide: stored ones are listed fastest first."""
    return _rounded(cost), candidate.order


def load_model(path: Path) -> Model:
    with located(path), path.open("rb") as file:
        return _parsed(file.read(_MOST_BYTES + 1))


@cache
def bundled_model(strategy: str) -> Model:
    return load_model(folders.bundled("strategies") / f"{strategy}.json")


def default_model(strategy: str) -> Model:
    """The bundled one, but for the back ends for which this user has installed a refit."""
    content = installed.contents().get(strategy)
    return bundled_model(strategy) if content is None else _with_refit(strategy, content)


@cache
def _with_refit(strategy: str, content: bytes) -> Model:
    bundled = bundled_model(strategy)
    try:
        refit = _parsed(content)
        if refit.meanings != bundled.meanings:
            raise DataError(f"Its terms are not those of {strategy}.")
    except DataError as error:
        raise DataError(f"{installed.path(strategy)}: {error} To remove it: {installed.UNDO}") from None
    return replace(bundled, fits={**bundled.fits, **refit.fits})


def install(strategy: str, fits: Mapping[str, Fit]) -> None:
    """Makes these fits this user's default. An installed fit for another back end stays."""
    earlier = installed.contents().get(strategy)
    kept = {} if earlier is None else _parsed(earlier).fits
    installed.install(strategy, learned(strategy, {**kept, **fits}).as_json())


def _parsed(content: bytes) -> Model:
    try:
        if len(content) > _MOST_BYTES:
            raise ValueError("it is too large")
        return _from_json(json.loads(content))
    except DataError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(f"This is no strategy that `autotune learn` wrote: {cause}.") from None


def _from_json(fields: dict[str, Any]) -> Model:
    if fields["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"The file has format version {fields['format_version']}, which needs a newer autotune."
        )
    fits = {
        name: Fit(**{**fit, "folds": Folds(**fit.get("folds", {}))}) for name, fit in fields["fits"].items()
    }
    model = (learned if fields["format_version"] > 1 else Model)(fields["strategy"], fits)
    if model.strategy not in LEARNED or not model.fits:
        raise ValueError("it holds no weights of a learned strategy")
    for fit in model.fits.values():
        listed = [
            *fit.history,
            *fit.importances.values(),
            *fit.folds.kernels.values(),
            *fit.folds.data.values(),
        ]
        if not all(map(math.isfinite, listed)) or fit.folds.unit not in ("group", "matrix", ""):
            raise ValueError("its record of the study is damaged")
    for weights in (w for fit in model.fits.values() for w in (fit.weights, *fit.held_out.values())):
        for term, weight in weights.items():
            if term not in model.meanings or not 0 <= weight < math.inf:
                raise ValueError(f'"{term}" is no term of the model, or its weight {weight} is out of range')
    return model
