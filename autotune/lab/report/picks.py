"""Every strategy's pick in each case of one setting.

Asking the bundled strategies takes most of a report's time, and someone who works on a heuristic reports on
the same cases again and again. So for a large campaign their answers are kept in the user's cache, until the
cases or any file of autotune changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from autotune import installed
from autotune.cache import cached
from autotune.lab import scoring
from autotune.lab.scoring import Pick
from autotune.measure.records import MLIR_STRATEGY, Case
from autotune.ordering import Candidate
from autotune.ordering.strategy import BUNDLED, Strategy

READY_LIST = "best of the ready list"
FEWEST_CASES_TO_CACHE = 100

Answers = dict[str, list[Candidate | None]]


def picks_by_strategy(cases: Sequence[Case], strategies: Sequence[Strategy]) -> dict[str, list[Pick]]:
    """Also of `READY_LIST` and, where the cases record it, of the mlir-opt that compiled them."""
    bundled = [strategy for strategy in strategies if strategy.name in BUNDLED]
    answers = _cached(cases, bundled) if len(cases) >= FEWEST_CASES_TO_CACHE else _asked(cases, bundled)
    for strategy in strategies:
        if strategy.name not in BUNDLED:
            answers[strategy.name] = _candidates(scoring.picks_of(strategy, cases))
    if all(MLIR_STRATEGY in case.recorded_picks for case in cases):
        answers[MLIR_STRATEGY] = [case.recorded_picks[MLIR_STRATEGY] for case in cases]
    # Strategies mostly agree, and a Pick that they share looks its timing up once.
    shared = [{c: Pick(case, c) for c in set(column)} for case, column in zip(cases, zip(*answers.values()))]
    return {name: [picks[c] for picks, c in zip(shared, own)] for name, own in answers.items()}


def _asked(cases: Sequence[Case], strategies: Sequence[Strategy]) -> Answers:
    answers = {strategy.name: _candidates(scoring.picks_of(strategy, cases)) for strategy in strategies}
    return answers | {READY_LIST: _candidates(scoring.best_confined_picks(cases))}


def _candidates(picks: Iterable[Pick]) -> list[Candidate | None]:
    return [pick.candidate for pick in picks]


def runs_key(cases: Sequence[Case]) -> object:
    """For caching what is worked out from these cases of one setting."""
    runs = [(c.kernel.key, c.digest, c.group, c.created, [t.seconds for t in c.timings]) for c in cases]
    return cases[0].setting, installed.digest(), runs


def _cached(cases: Sequence[Case], strategies: Sequence[Strategy]) -> Answers:
    key = "picks", [strategy.name for strategy in strategies], runs_key(cases)

    def asked() -> Answers:
        # Equal candidates become one object, which keeps the entry small.
        same: dict[Candidate | None, Candidate | None] = {}
        return {name: [same.setdefault(c, c) for c in own] for name, own in _asked(cases, strategies).items()}

    return dict(cached(key, asked))
