"""Fits a strategy: one study on all the cases, and one for each fold. An interrupted fit resumes."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from autotune.lab.folds import family, fold_names, folds_over, trains
from autotune.lab.learning import network_training, study
from autotune.lab.learning.dataset import Dataset, NestDataset
from autotune.lab.learning.journal import stored_study
from autotune.lab.learning.network_training import USUAL_SIZE, Size
from autotune.lab.learning.rule_training import RuleDataset, RuleSearch
from autotune.lab.learning.sizing import best_size
from autotune.measure.records import Case
from autotune.native.arrays import Array
from autotune.planning.adaptive import Adaptive
from autotune.planning.cost.model import CostModel, facts_of
from autotune.planning.cost.terms import Weights
from autotune.planning.learned import Fit
from autotune.planning.strategy_files import guessed_weights

_FEWEST_FOR_IMPORTANCES = 20
# Trying a size takes a whole fit of the network, so there is one for this many trials of the weights.
_TRIALS_FOR_A_SIZE = 4
FEWEST_KERNELS = 2
ENOUGH_KERNELS, ENOUGH_CASES = 20, 100


def kernels_in(cases: Sequence[Case]) -> int:
    return len({family(case.kernel) for case in cases})


def fit(
    cases: Sequence[Case],
    name: str,
    trials: int,
    seed: int,
    folder: Path,
    progress: Callable[[int, int], object],
    start: Fit | None = None,
) -> Fit:
    """`start` is refitted. Without it the fit starts from the terms' first guesses.

    A study finds the weights. For `adaptive`, gradient descent then finds the network that adjusts them.
    From scratch, a second study chooses that network's size.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    cases = sorted(cases, key=lambda case: (case.kernel.key, case.matrix, case.created))
    has_network, guesses = name == Adaptive.name, guessed_weights(name, cases[0].setting.backend)
    terms, folds = list(guesses), folds_over(cases)
    data = NestDataset.of(cases, terms) if has_network else RuleDataset.of(cases, terms)
    facts = np.array([facts_of(case.setting.cpu, case.statistics) for case in cases])
    prior = np.array([start.weights.get(term) or guesses[term] for term in terms]) if start else None
    begun_with = start and (start.weights, start.network)
    stored = _stored_study(folder, data, (seed, folds, guesses, begun_with, [case.created for case in cases]))

    def search(part: Dataset) -> study.Search:
        return (study.Search if has_network else RuleSearch)(part, guesses, seed, prior)

    def fitted(chosen: Array, whole: study.Search | None = None) -> tuple[Weights, str]:
        if not chosen.any():
            return (start.weights, start.network) if start else (guesses, "")
        part = data.only(chosen)
        weights = _named(terms, whole.weights if whole else _searched(search(part), trials))
        if not isinstance(part, NestDataset):
            return weights, ""
        earlier = CostModel(start.weights, start.network).layers if start and start.network else None
        layers = network_training.trained(part, weights, facts[chosen], seed, earlier, size)
        return weights, layers.as_text()

    def cached(key: str, compute: Callable[[], tuple[Any, ...]]) -> Any:
        if (key := f"{key}, {trials} trials") not in stored.user_attrs:
            stored.set_user_attr(key, compute())
        return stored.user_attrs[key]

    whole = search(data)
    whole.study.add_trials(stored.get_trials(deepcopy=False)[:trials])
    while len(whole.trials) < trials:
        whole.step()
        stored.add_trial(whole.trials[-1])
    size = USUAL_SIZE
    if isinstance(data, NestDataset) and not start:
        halves = np.array([folds.kernels[family(case.kernel)] % 2 == 0 for case in cases])
        sized = partial(best_size, data, _named(terms, whole.weights), facts, halves, seed)
        size = Size(*cached("size", partial(sized, trials // _TRIALS_FOR_A_SIZE)))
    weights, network = cached("all", partial(fitted, np.full(len(cases), True), whole))
    by_fold, names = {}, fold_names(folds)
    for number, fold in enumerate(names, 1):
        progress(number, len(names))
        by_fold[fold] = cached(fold, partial(fitted, np.array([trains(folds, fold, case) for case in cases])))
    return Fit(
        weights,
        {fold: own for fold, (own, _) in by_fold.items()},
        folds,
        len(cases),
        tuple(dict.fromkeys(str(case.setting) for case in cases)),
        tuple(round(trial.user_attrs["slowdown"], 4) for trial in whole.trials),
        _importances(whole.study),
        network,
        {fold: own for fold, (_, own) in by_fold.items() if own},
    )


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
