"""autotune learn: fit the learned strategies to stored results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from autotune import folders, installed
from autotune.commands import arguments
from autotune.errors import DataError
from autotune.lab import scoring
from autotune.lab.learning import fitting
from autotune.lab.learning.refit import Verdict, declined
from autotune.lab.report.console import print_table, printable
from autotune.lab.report.progress import ProgressLine
from autotune.lab.report.wording import counted
from autotune.lab.results.store import read_cases
from autotune.lab.scoring import Pick
from autotune.measure.records import Case, Setting
from autotune.ordering.strategy import LEARNED, Strategy, load_strategy
from autotune.planning.cost.linear import Fit, Model
from autotune.planning.cost.model import bundled_model, default_model, install, learned
from autotune.planning.rule.terms import CLEAR_GAIN


@click.command()
@arguments.stored_results
@click.option(
    "--trials",
    type=click.IntRange(min=1),
    default=100,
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
@click.option(
    "--from-scratch",
    is_flag=True,
    help="Start from rough guesses, and write the new weights even if they gain nothing. "
    "By default it starts from the bundled weights, except on the results that those were fitted to.",
)
@click.option(
    "--install",
    "installing",
    is_flag=True,
    help="Make each refit that helped this user's default. Otherwise it serves through --strategy.",
)
@click.option("--uninstall", is_flag=True, help="Go back to the bundled weights, and fit nothing.")
def learn(
    sources: list[Path],
    folder: Path,
    trials: int,
    seed: int,
    from_scratch: bool,
    installing: bool,
    uninstall: bool,
) -> None:
    """Refit the learned strategies to stored results, and say whether that helped.

    It writes adaptive.json and adaptive-static.json to the results folder, for --strategy to take.
    Where a refit did not help, they hold the bundled weights.
    """
    if uninstall:
        if installing:
            raise click.UsageError("Give --install or --uninstall, not both.")
        _uninstall()
        return
    if installing:
        # A damaged earlier refit should stop it before the fitting, not after.
        for name in LEARNED:
            default_model(name)
    stored = read_cases(sources)
    progress = ProgressLine()
    settings = _usable(scoring.comparable(stored), progress)
    by_backend: dict[str, list[Case]] = {}
    for setting, cases in settings.items():
        by_backend.setdefault(setting.backend, []).extend(cases)
    kinds = set(map(_kind, settings))
    for survey in (case for case in scoring.surveys(stored) if _kind(case.setting) in kinds):
        by_backend[survey.setting.backend].append(survey)
    seen = any(source.resolve().is_relative_to(folders.bundled("results").resolve()) for source in sources)
    from_scratch |= seen

    def refit(name: str, backend: str) -> Fit:
        start = None if from_scratch else bundled_model(name).fit(backend)
        step = partial(progress, f"{name} on {backend}, study")
        return fitting.fit(
            by_backend[backend], name != "adaptive", trials, seed, folder / "studies", step, start
        )

    refits = {name: learned(name, {b: refit(name, b) for b in by_backend}) for name in LEARNED}
    progress.clear()
    # A refit has to beat the weights as they are used. Only on their own cases would that be unfair.
    rivals = {name: bundled_model(name) if seen else _as_used(bundled_model(name)) for name in LEARNED}
    models = {
        f"{name}, {kind}": own[name]
        for name in LEARNED
        for kind, own in [("bundled", rivals), ("refitted", refits)]
    }
    strategies = [load_strategy("default"), *(Strategy(name, model) for name, model in models.items())]
    picks = {
        s: {each.name: scoring.picks_of(each, cases) for each in strategies} for s, cases in settings.items()
    }
    for setting, cases in settings.items():
        folds = refits["adaptive"].fit(setting.backend).folds
        print(printable(f"{setting}\n{_amount(cases)}, with {folds}\n"))
        _print_scores(picks[setting], scoring.noise_floor(stored, setting))
    verdicts = {name: {backend: _verdict(name, backend, picks) for backend in by_backend} for name in LEARNED}
    written = {
        name: refits[name] if from_scratch else _where_better(refits[name], verdicts[name])
        for name in LEARNED
    }
    for name, model in written.items():
        model.save(folder / f"{name}.json")
    _print_rule(written["adaptive-static"], list(by_backend))
    for name in LEARNED:
        for backend, verdict in verdicts[name].items():
            kept = "" if verdict.helped or from_scratch else " The file keeps the bundled weights."
            print(f"{name} on the {backend} back end. {verdict}{kept}")
    print(printable(f"\nWrote {folder / 'adaptive.json'} and {folder / 'adaptive-static.json'}."))
    better = {
        name: {b: refits[name].fits[b] for b in by_backend if verdicts[name][b].helped} for name in LEARNED
    }
    if installing:
        _install(better)
    elif any(better.values()):
        print("To make what helped your default, run this again with --install.")


def _as_used(model: Model) -> Model:
    return replace(model, fits={backend: fit.in_fold(None) for backend, fit in model.fits.items()})


def _verdict(name: str, backend: str, picks: Mapping[Setting, Mapping[str, list[Pick]]]) -> Verdict:
    own = [by_strategy for setting, by_strategy in picks.items() if setting.backend == backend]
    refitted, bundled = (
        [p for each in own for p in each[f"{name}, {kind}"]] for kind in ("refitted", "bundled")
    )
    return Verdict.of(refitted, bundled)


def _where_better(refit: Model, verdicts: Mapping[str, Verdict]) -> Model:
    """The refit where it helped, and the bundled weights for every other back end."""
    bundled = bundled_model(refit.strategy)
    fits = {b: fit if verdicts[b].helped else declined(fit, bundled.fit(b)) for b, fit in refit.fits.items()}
    return replace(refit, fits={**bundled.fits, **fits})


def _install(better: Mapping[str, Mapping[str, Fit]]) -> None:
    if not any(better.values()):
        print("Installed nothing, since no refit helped.")
        return
    for name, fits in better.items():
        if fits:
            install(name, fits)
            print(
                printable(
                    f"Installed {name} for {' and '.join(fits)} as your default: {installed.path(name)}"
                )
            )
    print(f"To go back to the bundled weights: {installed.UNDO}")


def _uninstall() -> None:
    removed = [name for name in LEARNED if installed.uninstall(name)]
    for name in removed:
        print(printable(f"Removed {installed.path(name)}, so {name} has the bundled weights again."))
    if not removed:
        print("No refit is installed.")


def _print_rule(rule: Model, backends: Sequence[str]) -> None:
    for backend in backends:
        print(f"adaptive-static on the {backend} back end prices each order, in nanoseconds:\n")
        weights = rule.fit(backend).weights
        rows = [["+", f"{weight:g}", f"* {term}", rule.meanings[term]] for term, weight in weights.items()]
        print_table(
            ["cost", "weight", "term", "which counts"],
            [["=", *rows[0][1:]], *rows[1:]],
            right=["cost", "weight"],
        )
        print()
    print(f"It leaves MLIR's default only for an order predicted to be {CLEAR_GAIN:g} times as fast.\n")


def _is_at_least(generator: str, other: str) -> bool:
    """Only our own code generators are numbered. A build of MLIR is described in words."""
    return int(generator) >= int(other) if generator.isdecimal() and other.isdecimal() else generator == other


def _usable(settings: Mapping[Setting, list[Case]], progress: ProgressLine) -> dict[Setting, list[Case]]:
    """For each back end, its commonest cache state and thread count.

    Of each CPU's results, those of its commonest code generator and of later ones.
    """
    usable: dict[Setting, list[Case]] = {}
    for backend in dict.fromkeys(setting.backend for setting in settings):
        own = {setting: cases for setting, cases in settings.items() if setting.backend == backend}
        most = next(iter(own))
        alike = {s: cases for s, cases in own.items() if (s.cold, s.threads) == (most.cold, most.threads)}
        commonest = {s.cpu: s.generator for s in reversed(alike)}
        kept = {s: cases for s, cases in alike.items() if _is_at_least(s.generator, commonest[s.cpu])}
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
                f"Warning: too little data to expect a gain: {amount}. The bundled weights are seldom beaten "
                f"with fewer than {fitting.ENOUGH_CASES} cases of {fitting.ENOUGH_KERNELS} kernels."
            )
    if not usable:
        raise DataError(
            f"There is too little data to learn from: it takes at least {fitting.FEWEST_KERNELS} different "
            "kernels with more than one candidate each. Measure more: autotune run generated:100 smoke"
        )
    return usable


def _kind(setting: Setting) -> tuple[object, ...]:
    return setting.backend, setting.generator, setting.cold, setting.threads


def _amount(cases: Sequence[Case]) -> str:
    return f"{counted(len(cases), 'case')} of {counted(fitting.kernels_in(cases), 'different kernel')}"


def _print_scores(picks: Mapping[str, Sequence[Pick]], floor: scoring.Score | None) -> None:
    scores = {name: scoring.score(own) for name, own in picks.items()}
    removed = {
        name: scoring.share_of_loss_removed(own, picks["default"])
        for name, own in picks.items()
        if name != "default"
    }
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
            for name, score in {**scores, "(noise floor)": floor}.items()
            if score
        ),
        right=["mean slowdown", "95th percentile", "worst", "cut picks"],
    )
    print()
