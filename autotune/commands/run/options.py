"""The options of `autotune run`, and the words that give them again."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from autotune import limits
from autotune.commands import arguments
from autotune.commands.arguments import Seconds

_REPEATED = ("backend", "vl", "calls", "threads", "max_orders", "timeout", "budget", "survey")
_REPEATED_FLAGS = ("convert", "cold", "filter_loops", "tune")

run_options = arguments.together(
    arguments.input_option,
    arguments.strategy_option,
    arguments.convert_option,
    click.option(
        "--max-orders",
        type=click.IntRange(min=1),
        default=48,
        show_default=True,
        help="Time at most this many orders: each strategy's pick, and a random sample of the rest.",
    ),
    click.option(
        "--calls",
        type=click.IntRange(1, 10**12),
        help="Spread the cost of converting an input over this many calls. By default one call bears it, "
        "or with --tune or --survey none.",
    ),
    click.option(
        "--threads",
        type=int,
        callback=lambda context, option, count: limits.checked_threads(count),
        default=1,
        show_default=True,
        help="Run each call on this many threads; -1 for every core.",
    ),
    click.option(
        "--filter-loops",
        is_flag=True,
        help="Meet a subscript such as i+p by scanning and testing. By default a window slides.",
    ),
    click.option("--cold", is_flag=True, help="Flush the caches before each call. By default they are warm."),
    click.option(
        "--timeout",
        type=Seconds(),
        help="Stop a call after this long. By default the limit follows the fastest call so far.",
    ),
    click.option(
        "--tune", is_flag=True, help="Search the knobs too, and time bound calls. By default knobs are off."
    ),
    arguments.budget_option,
    click.option(
        "--survey",
        type=click.IntRange(2, 1000),
        metavar="N",
        help="Time bound calls of N schedules with knobs, drawn around the predicted one, for `learn` to "
        "train on. None by default.",
    ),
    arguments.backend_option(
        help="Compile each order with autotune's own code generator (llvm), or with MLIR's sparsifier.",
    ),
    click.option(
        "--vl",
        type=click.IntRange(0, 1024),
        default=0,
        show_default=True,
        help="Have MLIR's sparsifier use vectors of this many elements; 0 leaves vectorising to LLVM.",
    ),
    click.option(
        "--mlir-flag",
        "mlir_flags",
        metavar="FLAG",
        multiple=True,
        help="Pass this to mlir-opt when it chooses an order by itself, which is scored as the strategy "
        "`mlir`. Repeatable; none by default.",
    ),
    click.option(
        "--sample",
        type=click.IntRange(min=1),
        help="Give each kernel a random sample of this many matrices. By default it gets all.",
    ),
    click.option(
        "--max-work",
        type=click.FloatRange(min=1),
        metavar="STEPS",
        help="Skip a kernel on a matrix if every order takes more steps, such as 1e8. No limit by default.",
    ),
    click.option(
        "--results",
        type=click.Path(path_type=Path),
        default="results",
        metavar="DIR",
        show_default=True,
        help="Store the results in this folder.",
    ),
    click.option(
        "--resume", is_flag=True, help="Reuse the cases that are stored. By default they are measured again."
    ),
    click.option(
        "--json", "as_json", is_flag=True, help="Print a line of JSON for each case, instead of tables."
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Measure on this dask.distributed cluster, instead of here."
    ),
    click.option(
        "--per-host",
        type=click.IntRange(1, 4096),
        default=1,
        show_default=True,
        help="Let each host of the cluster time this many cases at once.",
    ),
)


def repeated_options(options: Mapping[str, Any]) -> tuple[str, ...]:
    """Those that a command needs to measure one of these cases again."""
    words = [word for name, text in options["inputs"] for word in ("--input", f"{name}={text}")]
    for name in filter(arguments.given, _REPEATED):
        words += [arguments.flag(name), str(options[name])]
    words += map(arguments.flag, filter(arguments.given, _REPEATED_FLAGS))
    if options["backend"] == "mlir" and arguments.given("mlir"):
        words += ["--mlir", str(arguments.mlir_folder())]
    return (*words, *(f"--mlir-flag={flag}" for flag in options["mlir_flags"]))
