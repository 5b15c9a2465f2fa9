"""autotune learn: fit the learned strategies to stored results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import click

from autotune import folders, installed
from autotune.commands import arguments
from autotune.commands.calibrate import surveyed_here
from autotune.frozen import replace
from autotune.lab import scoring
from autotune.lab.learning import fitting
from autotune.lab.learning.refit import Verdict, declined
from autotune.lab.learning.selection import amount, select
from autotune.lab.predictions import predict
from autotune.lab.report.console import print_table, printable
from autotune.lab.report.progress import ProgressLine
from autotune.lab.results.store import read_cases
from autotune.lab.scoring import Pick
from autotune.measure.records import Setting
from autotune.ordering.strategy import LEARNED, Strategy, load_strategy
from autotune.planning.adaptive import Adaptive
from autotune.planning.learned import Fit, Learned
from autotune.planning.rule.strategy import Rule
from autotune.planning.rule.terms import CLEAR_GAIN
from autotune.planning.strategy_files import KINDS, bundled, in_use, install

_TRIALS_TO_CALIBRATE = 10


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
@click.option(
    "--calibrate",
    is_flag=True,
    help="Measure a short survey on this machine, refit to that, and install the refit if it helped. It "
    "takes five minutes at most, downloads nothing, and goes on from where it was stopped.",
)
@click.option("--uninstall", is_flag=True, help="Go back to the bundled weights, and fit nothing.")
def learn(
    sources: list[Path],
    folder: Path,
    trials: int,
    seed: int,
    from_scratch: bool,
    installing: bool,
    calibrate: bool,
    uninstall: bool,
) -> None:
    """Refit the learned strategies to stored results, and say whether that helped.

    It writes adaptive.json and adaptive-static.json to the results folder, for --strategy to take.
    Where a refit did not help, they hold the bundled weights.
    """
    if uninstall:
        if installing or calibrate:
            raise click.UsageError(
                f"Give --{'install' if installing else 'calibrate'} or --uninstall, not both."
            )
        _uninstall()
        return
    if calibrate:
        if sources != [folder]:
            raise click.UsageError("--calibrate measures its own results. Give it one folder at most.")
        is_named = arguments.given("results") or arguments.given("more")
        folder, installing = folder if is_named else installed.calibration_folder(), True
        trials = trials if arguments.given("trials") else _TRIALS_TO_CALIBRATE
    if installing:
        # A damaged earlier refit should stop it before the fitting, not after.
        for name in LEARNED:
            in_use(name)
    stored = surveyed_here(folder) if calibrate else read_cases(sources)
    progress = ProgressLine()
    selection = select(stored, progress.say)
    training = selection.training
    seen = (folders.bundled("results") / "training").resolve() in map(Path.resolve, sources)
    from_scratch |= seen

    def refit(name: str, backend: str) -> Fit:
        start = None if from_scratch else bundled(name).fit(backend)
        step = partial(progress, f"{name} on {backend}, study")
        return fitting.fit(training[name][backend], name, trials, seed, folder / "studies", step, start)

    refits: dict[str, Learned] = {
        name: KINDS[name]({b: refit(name, b) for b in own}) for name, own in training.items()
    }
    progress.clear()
    # A refit has to beat the weights as they are used. Only on their own cases would that be unfair.
    rivals = {name: bundled(name) if seen else _as_used(bundled(name)) for name in LEARNED}
    models = {
        f"{name}, {kind}": own[name]
        for name in LEARNED
        for kind, own in [("bundled", rivals), ("refitted", refits)]
        if name in own
    }
    strategies = [load_strategy("default"), *(Strategy(name, model) for name, model in models.items())]
    picks = {
        setting: {each.name: scoring.picks_of(each, cases) for each in strategies}
        for setting, cases in selection.orders.items()
    }
    for setting, cases in selection.surveys.items():
        picks[setting] = {"default": scoring.picks_of(strategies[0], cases)} | {
            name: [predict(model, case).pick for case in cases]
            for name, model in models.items()
            if isinstance(model, Adaptive)
        }
    for setting, cases in {**selection.orders, **selection.surveys}.items():
        folds = next(
            own.fits[setting.backend].folds for own in refits.values() if setting.backend in own.fits
        )
        print(printable(f"{setting}\n{amount(cases)}, with {folds}\n"))
        _print_scores(picks[setting], None if setting.surveyed else scoring.noise_floor(stored, setting))
    verdicts = {name: {b: _verdict(name, b, picks) for b in own} for name, own in training.items()}
    written = {name: bundled(name) for name in LEARNED}
    for name, own in refits.items():
        written[name] = own if from_scratch else _where_better(own, verdicts[name])
    for name, model in written.items():
        model.save(folder / f"{name}.json")
    if Rule.name in training:
        _print_rule(written[Rule.name], list(training[Rule.name]))
    for name, by_backend in verdicts.items():
        for backend, verdict in by_backend.items():
            kept = "" if verdict.helped or from_scratch else " The file keeps the bundled weights."
            print(f"{name} on the {backend} back end. {verdict}{kept}")
    print(printable(f"\nWrote {folder / 'adaptive.json'} and {folder / 'adaptive-static.json'}."))
    better = {
        name: {b: fit for b, fit in own.fits.items() if verdicts[name][b].helped}
        for name, own in refits.items()
    }
    if installing:
        _install(better)
    elif any(better.values()):
        print("To make what helped your default, run this again with --install.")


def _as_used(model: Learned) -> Learned:
    return replace(model, fits={backend: fit.in_fold("") for backend, fit in model.fits.items()})


def _verdict(name: str, backend: str, picks: Mapping[Setting, Mapping[str, list[Pick]]]) -> Verdict:
    own = [by_strategy for setting, by_strategy in picks.items() if setting.backend == backend]
    refitted, shipped = (
        [p for each in own for p in each.get(f"{name}, {kind}", ())] for kind in ("refitted", "bundled")
    )
    return Verdict.of(refitted, shipped)


def _where_better(refit: Learned, verdicts: Mapping[str, Verdict]) -> Learned:
    """The refit where it helped, and the bundled weights for every other back end."""
    shipped = bundled(refit.name)
    fits = {b: fit if verdicts[b].helped else declined(fit, shipped.fit(b)) for b, fit in refit.fits.items()}
    return replace(refit, fits={**shipped.fits, **fits})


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


def _print_rule(rule: Learned, backends: Sequence[str]) -> None:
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
