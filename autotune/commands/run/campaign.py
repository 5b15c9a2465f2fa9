"""One `autotune run`: from its options to a campaign, and on to the exit status."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from autotune.commands import arguments
from autotune.commands.arguments import KernelArgument
from autotune.commands.run.options import repeated_options
from autotune.commands.run.output import print_outcomes
from autotune.errors import Error, KernelError, ToolError, warn
from autotune.lab.campaigns.campaign import Campaign, Executor, Here, Named
from autotune.lab.campaigns.method import Method
from autotune.lab.report.progress import ProgressLine
from autotune.lab.results.store import Store
from autotune.measure.records import MLIR_STRATEGY
from autotune.planning.learned import Learned
from autotune.runtime.compiling import DEFAULT_BUDGET
from autotune.storage.sources import resolve, told_apart

_RESUME = "What was finished is stored; add --resume to do the rest."


def run_campaign(kernel: KernelArgument, matrices: Sequence[str], options: Mapping[str, Any]) -> None:
    listed = list(kernel.each())
    kernels = [Named(found, words) for found, words in listed if not isinstance(found, Error)]
    campaign = Campaign(
        kernels=kernels,
        matrices=told_apart(source for text in matrices for source in resolve(text)),
        method=_method(options),
        strategies=arguments.all_strategies(options["strategies"]),
        bound=arguments.bound_operands(options["inputs"], [named.kernel for named in kernels]),
        options=repeated_options(options),
        convert=options["convert"],
        max_orders=options["max_orders"],
        per_kernel=options["sample"],
        max_work=options["max_work"],
    )
    _check_options(campaign, options)
    failures = [str(found) for found, _ in listed if isinstance(found, Error)]
    pairs = sum(map(len, campaign.pairs.values()))
    alone, progress = pairs == 1 and not failures, ProgressLine(pairs)
    with _executor(options, progress) as executor:
        settings = executor.settings(campaign.method)
        store = Store(options["results"])
        store.create()
        outcomes = campaign.run(executor, store, reusable=settings if options["resume"] else ())
        try:
            print_outcomes(outcomes, campaign, progress, failures, options["as_json"], alone)
        except KeyboardInterrupt:
            progress.say(f"Interrupted. {_RESUME}")
            raise
        except ToolError as error:
            failures.append(str(error) if alone else f"{error} {_RESUME}")
    if failures:
        progress.say("\n".join([f"{len(failures)} failed:", *(f"  {failure}" for failure in failures)]))
        raise SystemExit(1)


def _method(options: Mapping[str, Any]) -> Method:
    tuned = options["tune"] or options["budget"] is not None
    if tuned and options["survey"]:
        raise KernelError("--tune searches for the best schedule, and --survey draws at random. Give one.")
    varied = tuned or options["survey"]
    if options["backend"] == "mlir" and (varied or options["threads"] > 1 or options["filter_loops"]):
        raise KernelError(
            "--backend mlir has no knobs, so it takes no --tune, --survey, --threads or --filter-loops."
        )
    for name in ("vl", "mlir_flags"):
        if options[name] and options["backend"] != "mlir":
            raise KernelError(f"{arguments.flag(name)} is an option for MLIR. Add --backend mlir.")
    return Method(
        mlir_folder=arguments.mlir_folder(),
        vector_length=options["vl"],
        calls=options["calls"] or (0 if varied else 1),
        survey=options["survey"] or 0,
        budget=(options["budget"] or DEFAULT_BUDGET) if tuned else None,
        **{n: options[n] for n in ("backend", "cold", "threads", "filter_loops", "timeout", "mlir_flags")},
    )


def _check_options(campaign: Campaign, options: Mapping[str, Any]) -> None:
    backend = campaign.method.backend
    if not options["scheduler"]:
        arguments.warn_if_given("per_host", "there is no --scheduler")
    if not campaign.matrices:
        arguments.warn_if_given("sample", "no MATRIX is named")
    if backend != "mlir":
        arguments.warn_if_given("vl", "it is for --backend mlir")
    if campaign.method.has_knobs:
        arguments.warn_if_given("max_orders", "a search or a survey chooses the orders that it times")
    for strategy in campaign.strategies:
        if backend == "mlir" and strategy.name == MLIR_STRATEGY:
            raise KernelError(f'"{MLIR_STRATEGY}" names the pick of mlir-opt. Rename your strategy\'s file.')
        if isinstance(model := strategy.function, Learned) and backend not in model.fits:
            warn(f"{strategy.name} was fitted on another back end than {backend}.")


@contextmanager
def _executor(options: Mapping[str, Any], progress: ProgressLine) -> Iterator[Executor]:
    try:
        if options["scheduler"]:
            from autotune.lab.campaigns.cluster import Cluster

            with closing(Cluster(options["scheduler"], options["per_host"], progress.say)) as cluster:
                yield cluster
        else:
            yield Here(progress)
    finally:
        progress.clear()
