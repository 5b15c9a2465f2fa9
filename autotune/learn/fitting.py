"""Fits a strategy: one study on all the cases, and one for each fold. An interrupted fit resumes."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import optuna

from autotune.learn import study
from autotune.learn.dataset import Dataset
from autotune.learn.folds import Folds, family
from autotune.learn.journal import stored_study
from autotune.learn.model import Fit, Weights
from autotune.learn.rule import terms as rule_terms
from autotune.learn.rule.training import RuleDataset, RuleSearch
from autotune.learn.terms import first_guess, terms_for
from autotune.measure.records import Case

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
    start: Weights | None = None,
) -> Fit:
    """`start` holds weights to refit. Without it the fit starts from the terms' first guesses."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    cases = sorted(cases, key=lambda case: (case.kernel.key, case.matrix, case.created))
    terms = (rule_terms.terms_for if static else terms_for)(cases[0].setting.backend)
    data, folds = (RuleDataset if static else Dataset).of(cases, terms), Folds.over(cases)
    guesses = [rule_terms.TERMS[term].first_guess if static else first_guess(term) for term in terms]
    prior = None if start is None else np.array([start.get(t) or guess for t, guess in zip(terms, guesses)])
    stored = _stored_study(folder, data, folds, seed, start)

    def search(part: Dataset) -> study.Search:
        return (RuleSearch if static else study.Search)(part, terms, seed, prior)

    def fitted(part: Dataset) -> list[float]:
        if not len(part.seconds):
            return guesses if prior is None else prior.tolist()
        own = search(part)
        for _ in range(trials):
            own.step()
        return own.weights.tolist()

    def named(weights: Sequence[float]) -> Weights:
        return {term: float(f"{weight:.3g}") for term, weight in zip(terms, weights)}

    whole = search(data)
    whole.study.add_trials(stored.get_trials(deepcopy=False)[:trials])
    while len(whole.trials) < trials:
        whole.step()
        stored.add_trial(whole.trials[-1])
    held_out = {}
    for number, fold in enumerate(folds.names, 1):
        progress(number, len(folds.names) + 1)
        key = f"fold {fold}, {trials} trials"
        if key not in stored.user_attrs:
            training = np.array([folds.trains(fold, case) for case in cases])
            stored.set_user_attr(key, named(fitted(data.only(training))))
        held_out[fold] = stored.user_attrs[key]
    return Fit(
        named(whole.weights.tolist()),
        held_out,
        folds,
        len(cases),
        tuple(dict.fromkeys(str(case.setting) for case in cases)),
        tuple(round(trial.user_attrs["slowdown"], 4) for trial in whole.trials),
        _importances(whole.study),
    )


def _stored_study(
    folder: Path, data: Dataset, folds: Folds, seed: int, start: Weights | None
) -> optuna.Study:
    """One file for each problem, named after a hash of it, so that new results start a new study."""
    digest = hashlib.sha256(
        repr((study.VERSION, seed, folds, start)).encode() + data.seconds.tobytes() + data.counts.tobytes()
    )
    return stored_study(folder / f"{digest.hexdigest()[:16]}.journal")


def _importances(finished: optuna.Study) -> Weights:
    if len({trial.value for trial in finished.get_trials(deepcopy=False)}) < _FEWEST_FOR_IMPORTANCES:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator()
        shares = optuna.importance.get_param_importances(finished, evaluator=evaluator)
    return {term: round(float(share), 4) for term, share in shares.items()}
