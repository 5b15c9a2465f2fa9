"""Fits a strategy: one study on all the cases, and one for each fold. An interrupted fit resumes."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from autotune.lab.learning import study
from autotune.lab.learning.close_look import CloseLook
from autotune.lab.learning.dataset import Dataset
from autotune.lab.learning.journal import stored_study
from autotune.lab.learning.rule_training import RuleDataset, RuleSearch
from autotune.measure.records import Case
from autotune.planning.cost.folds import Folds, family
from autotune.planning.cost.linear import Fit
from autotune.planning.cost.network import Network
from autotune.planning.cost.terms import Weights, first_guess, terms_for
from autotune.planning.rule import terms as rule_terms
from autotune.storage.packed import Array

_FEWEST_FOR_IMPORTANCES = 20
FEWEST_KERNELS = 2
ENOUGH_KERNELS, ENOUGH_CASES = 20, 100


def kernels_in(cases: Sequence[Case]) -> int:
    return len({family(case.kernel) for case in cases})


def fit(
    cases: Sequence[Case],
    static: bool,
    trials: int,
    seed: int,
    folder: Path,
    progress: Callable[[int, int], object],
    start: Fit | None = None,
) -> Fit:
    """`start` is refitted. Without it the fit starts from the terms' first guesses.

    Surveys of the knobs serve only the network of `adaptive`.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    cases = sorted(cases, key=lambda case: (case.kernel.key, case.matrix, case.created))
    plain = [case for case in cases if not case.setting.surveyed]
    cases = plain if static else cases
    terms = (rule_terms.terms_for if static else terms_for)(cases[0].setting.backend)
    data, folds = (RuleDataset if static else Dataset).of(plain, terms), Folds.over(cases)
    guesses = {term: rule_terms.TERMS[term].first_guess if static else first_guess(term) for term in terms}
    prior = np.array([start.weights.get(term) or guesses[term] for term in terms]) if start else None
    stored = _stored_study(
        folder, data, (seed, folds, start and start.in_fold(None), [c.created for c in cases])
    )

    def search(part: Dataset) -> study.Search:
        return (RuleSearch if static else study.Search)(part, terms, seed, prior)

    def remembered(key: str, find: Callable[[], Any]) -> Any:
        if (key := f"{key}, {trials} trials") not in stored.user_attrs:
            stored.set_user_attr(key, find())
        return stored.user_attrs[key]

    def weights_without(fold: str) -> Weights:
        part = data.only(np.array([folds.trains(fold, case) for case in plain]))
        if not len(part.seconds):
            return _named(terms, guesses.values() if prior is None else prior)
        return _named(terms, _searched(search(part), trials))

    whole = search(data)
    whole.study.add_trials(stored.get_trials(deepcopy=False)[:trials])
    while len(whole.trials) < trials:
        whole.step()
        stored.add_trial(whole.trials[-1])
    weights = _named(terms, whole.weights)
    close_look = cache(lambda: CloseLook.of(cases, weights))

    def network_without(fold: str | None) -> Network:
        chosen = np.array([fold is None or folds.trains(fold, case) for case in cases])
        find = partial(_network, close_look, chosen, trials, seed, start.network if start else None)
        return Network(**remembered(f"network {fold}", lambda: asdict(find())))

    held_out, networks = {}, {}
    for number, fold in enumerate(folds.names, 1):
        progress(number, len(folds.names) + 1)
        held_out[fold] = remembered(f"fold {fold}", partial(weights_without, fold))
        if not static:
            networks[fold] = network_without(fold)
    return Fit(
        weights,
        held_out,
        folds,
        len(cases),
        tuple(dict.fromkeys(str(case.setting) for case in cases)),
        tuple(round(trial.user_attrs["slowdown"], 4) for trial in whole.trials),
        _importances(whole.study),
        None if static else network_without(None),
        networks,
    )


def _network(
    close_look: Callable[[], CloseLook], chosen: Array, trials: int, seed: int, prior: Network | None
) -> Network:
    """A study finds the terms' plain weights, and gradient descent the factors on them."""
    part = close_look().only(chosen)
    prior = prior if prior and list(prior.weights) == list(part.terms) else None
    if not chosen.any():
        return prior or Network.plain({term: first_guess(term) for term in part.terms})
    start = np.array([prior.weights[term] or first_guess(term) for term in part.terms]) if prior else None
    weights = _searched(study.Search(part.data, part.terms, seed, start), trials)
    return part.network(_named(part.terms, weights), seed, prior)


def _searched(search: study.Search, trials: int) -> Array:
    for _ in range(trials):
        search.step()
    return search.weights


def _named(terms: Sequence[str], weights: Iterable[float]) -> Weights:
    return {term: float(f"{weight:.3g}") for term, weight in zip(terms, weights)}


def _stored_study(folder: Path, data: Dataset, given: object) -> optuna.Study:
    """One file for each problem, named after a hash of it, so that new results start a new study."""
    digest = hashlib.sha256(
        repr((study.VERSION, given)).encode() + data.seconds.tobytes() + data.counts.tobytes()
    )
    return stored_study(folder / f"{digest.hexdigest()[:16]}.journal")


def _importances(finished: optuna.Study) -> Weights:
    if len({trial.value for trial in finished.get_trials(deepcopy=False)}) < _FEWEST_FOR_IMPORTANCES:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator()
        shares = optuna.importance.get_param_importances(finished, evaluator=evaluator)
    return {term: round(float(share), 4) for term, share in shares.items()}
