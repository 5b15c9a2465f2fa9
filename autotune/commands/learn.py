"""autotune learn: fit the learned strategies to stored results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import click

from autotune.commands import arguments
from autotune.errors import DataError
from autotune.learn import fitting, scoring
from autotune.learn.model import Model, learned
from autotune.learn.rule.terms import CLEAR_GAIN
from autotune.measure.records import Case, Setting
from autotune.measure.store import read_cases
from autotune.ordering import Strategy, load_strategy
from autotune.ordering.strategy import LEARNED
from autotune.report.console import print_table, printable
from autotune.report.progress import ProgressLine
from autotune.report.wording import counted


@click.command()
@arguments.stored_results
@click.option(
    "--trials",
    type=click.IntRange(min=1),
    default=300,
    show_default=True,
    help="Try this many sets of weights in each fit: the one on all cases, and one for each held-out fold.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**31),
    default=0,
    show_default=True,
    help="Seed the search for the weights with this.",
)
def learn(sources: list[Path], folder: Path, trials: int, seed: int) -> None:
    """Fit the learned strategies to stored results.

    It writes adaptive.json and adaptive-static.json to the results folder, for --strategy to take.
    """
    stored = read_cases(sources)
    progress = ProgressLine()
    settings = _usable(scoring.comparable(stored), progress)
    by_backend: dict[str, list[Case]] = {}
    for setting, cases in settings.items():
        by_backend.setdefault(setting.backend, []).extend(cases)
    models = {}
    for name in LEARNED:
        fits = {
            backend: fitting.fit(
                cases,
                name != "adaptive",
                trials,
                seed,
                folder / "studies",
                partial(progress, f"{name} on {backend}, study"),
            )
            for backend, cases in by_backend.items()
        }
        models[name] = learned(name, fits)
        models[name].save(folder / f"{name}.json")
    progress.clear()
    for setting, cases in settings.items():
        _print_scores(setting, cases, stored, models)
    for backend, fit in models["adaptive-static"].fits.items():
        print(f"adaptive-static on the {backend} back end prices each order, in nanoseconds:\n")
        descriptions = models["adaptive-static"].meanings
        rows = [["+", f"{weight:g}", f"* {term}", descriptions[term]] for term, weight in fit.weights.items()]
        print_table(
            ["cost", "weight", "term", "which counts"],
            [["=", *rows[0][1:]], *rows[1:]],
            right=["cost", "weight"],
        )
        print()
    print(f"It leaves MLIR's default only for an order predicted to be {CLEAR_GAIN:g} times as fast.\n")
    print(printable(f"Wrote {folder / 'adaptive.json'} and {folder / 'adaptive-static.json'}."))


def _usable(settings: Mapping[Setting, list[Case]], progress: ProgressLine) -> dict[Setting, list[Case]]:
    """For each back end: the cases of its commonest code generator, cache state and thread count."""
    usable: dict[Setting, list[Case]] = {}
    for backend in dict.fromkeys(setting.backend for setting in settings):
        own = {setting: cases for setting, cases in settings.items() if setting.backend == backend}
        most = next(iter(own))
        alike = {s: cases for s, cases in own.items() if (s.cold, s.threads) == (most.cold, most.threads)}
        kept = {s: cases for s, cases in alike.items() if s.generator == most.generator}
        for setting in own.keys() - kept.keys():
            progress.say(f"Left out {counted(len(own[setting]), 'case')} of another kind: {setting}.")
        cases = [case for listed in kept.values() for case in listed]
        amount = f"{_amount(cases)} on the {backend} back end"
        if fitting.kernels_in(cases) < fitting.FEWEST_KERNELS:
            progress.say(f"Left out {amount}: too few kernels to learn from.")
            continue
        usable |= kept
        if len(cases) < fitting.ENOUGH_CASES or fitting.kernels_in(cases) < fitting.ENOUGH_KERNELS:
            progress.say(
                f"Warning: too little data to trust: {amount}. The bundled weights are likely better, "
                f"until there are {fitting.ENOUGH_CASES} cases of {fitting.ENOUGH_KERNELS} kernels."
            )
    if not usable:
        raise DataError(
            f"There is too little data to learn from: it takes at least {fitting.FEWEST_KERNELS} different "
            "kernels with more than one candidate each. Measure more: autotune run generated:100 smoke"
        )
    return usable


def _amount(cases: Sequence[Case]) -> str:
    return f"{counted(len(cases), 'case')} of {counted(fitting.kernels_in(cases), 'different kernel')}"


def _print_scores(
    setting: Setting, cases: Sequence[Case], stored: Sequence[Case], models: Mapping[str, Model]
) -> None:
    folds = models["adaptive"].fit(setting.backend).folds
    print(printable(f"{setting}\n{_amount(cases)}, with {folds}\n"))
    default = scoring.picks_of(load_strategy("default"), cases)
    picks = {"default": default} | {
        name: scoring.picks_of(Strategy(name, m), cases) for name, m in models.items()
    }
    scores = {name: scoring.score(own) for name, own in picks.items()}
    removed = {name: scoring.share_of_loss_removed(picks[name], default) for name in models}
    print_table(
        [
            "strategy",
            "mean slowdown",
            "95 % interval",
            "95th percentile",
            "worst",
            "cut picks",
            "share of default's loss removed",
        ],
        (
            [
                name,
                f"{score.mean.value:.3f}",
                f"{score.mean.low:.3f} to {score.mean.high:.3f}",
                f"{score.percentile_95.value:.2f}",
                f"{score.worst:.2f}",
                str(sum(pick.status == "cut" for pick in picks.get(name, ())) or ""),
                "" if (share := removed.get(name)) is None else f"{share:.0%}",
            ]
            for name, score in {**scores, "(noise floor)": scoring.noise_floor(stored, setting)}.items()
            if score
        ),
        right=["mean slowdown", "95th percentile", "worst", "cut picks"],
    )
    print()
