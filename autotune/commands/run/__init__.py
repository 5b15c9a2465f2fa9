"""autotune run: compile, check, time and rank every candidate, for each kernel and matrix."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from autotune import limits
from autotune.commands import arguments
from autotune.commands.arguments import KernelArgument, Seconds
from autotune.errors import Error, ToolError
from autotune.measure.zygote import zygote

_RESUME = "What was finished is stored; add --resume to do the rest."


@click.command()
@arguments.kernel_argument
@click.argument("matrices", metavar="[MATRIX]...", nargs=-1)
@arguments.input_option
@arguments.strategy_option
@arguments.convert_option
@click.option(
    "--max-orders", type=click.IntRange(min=1), default=48, show_default=True, help="Past this, sample."
)
@click.option(
    "--calls", type=click.IntRange(1, 10**12), help="Spread an input's conversion over this many calls."
)
@click.option(
    "--threads", type=click.IntRange(1, limits.MAX_THREADS), default=1, help="Threads for each call."
)
@click.option("--filter-loops", is_flag=True, help="Scan and test compound subscripts, instead of slicing.")
@click.option("--cold", is_flag=True, help="Flush the caches before each call.")
@click.option(
    "--timeout", type=Seconds(), help="Stop a call after this long. By default it follows the best."
)
@click.option("--tune", is_flag=True, help="Search the knobs too, and time bound calls.")
@click.option("--budget", type=Seconds(), help="How long each search may take. Implies --tune.")
@click.option(
    "--backend", type=click.Choice(["llvm", "mlir"], False), default="llvm", help="Whose code to time."
)
@click.option("--vl", type=click.IntRange(0, 1024), default=0, help="The vector length of MLIR's sparsifier.")
@click.option("--sample", type=click.IntRange(min=1), help="Give each kernel only this many of the matrices.")
@click.option(
    "--max-work",
    type=click.FloatRange(min=1),
    metavar="STEPS",
    help="Skip a pair whose every order takes more steps, such as 1e8.",
)
@click.option(
    "--results", type=click.Path(path_type=Path), default="results", metavar="DIR", show_default=True
)
@click.option("--resume", is_flag=True, help="Reuse the results that are there.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each kernel and matrix.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")
@click.option(
    "--per-host", type=click.IntRange(1, 4096), default=1, help="How many cases a host times at once."
)
def run(kernel: KernelArgument, matrices: tuple[str, ...], **options: Any) -> None:
    """Compile, check, time and rank every loop order.

    KERNEL is a file, a folder, a bundled name such as spmm, generated:N, or an expression with --format and
    --size. MATRIX is a file, a folder, a sample, a suite or a SuiteSparse name.
    """
    if not options["scheduler"]:
        zygote()
    # The workers' parent does the same imports meanwhile.
    from autotune.campaigns.campaign import Campaign, Executor, Here, Named
    from autotune.commands.run.method import method_from, repeated_options
    from autotune.commands.run.output import print_outcomes
    from autotune.learn.model import Model
    from autotune.measure.store import Store
    from autotune.report.progress import ProgressLine
    from autotune.storage.sources import resolve, told_apart

    listed = list(kernel.each())
    campaign = Campaign(
        kernels=[Named(found, words) for found, words in listed if not isinstance(found, Error)],
        matrices=told_apart(source for text in matrices for source in resolve(text)),
        method=method_from(options),
        strategies=arguments.all_strategies(options["strategies"]),
        bound=arguments.bound_operands(options["inputs"]),
        options=repeated_options(options),
        convert=options["convert"],
        max_orders=options["max_orders"],
        per_kernel=options["sample"],
        max_work=options["max_work"],
    )
    failures = [str(found) for found, _ in listed if isinstance(found, Error)]
    pairs = sum(map(len, campaign.pairs.values()))
    progress = ProgressLine(pairs)
    with ExitStack() as stack:
        stack.callback(progress.clear)
        executor: Executor = Here(progress)
        if options["scheduler"]:
            from autotune.campaigns.cluster import Cluster

            executor = cluster = stack.enter_context(
                closing(Cluster(options["scheduler"], options["per_host"]))
            )
            if not cluster.workers:
                progress.say(
                    "The scheduler has no workers yet. Waiting for one: start it with `dask worker`."
                )
        executor.settings(campaign.method)
        for strategy in campaign.strategies:
            if isinstance(model := strategy.function, Model) and options["backend"] not in model.fits:
                progress.say(
                    f"Warning: {strategy.name} was fitted on another back end than {options['backend']}."
                )
        store = Store(options["results"])
        store.create()
        outcomes = campaign.run(executor, store, options["resume"])
        alone = pairs == 1 and not failures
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
