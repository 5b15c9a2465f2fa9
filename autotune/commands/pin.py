"""autotune pin: the same MLIR module, with a loop order pinned on each sparse operation."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from autotune import folders
from autotune.commands import arguments
from autotune.errors import DataError, Error, KernelError, located, warn
from autotune.lab.campaigns.campaign import data_of
from autotune.lab.campaigns.method import Method
from autotune.lab.campaigns.pinning import ASSUMED_WIDTH, Pinner
from autotune.lab.report.console import print_table, printable
from autotune.lab.report.progress import ProgressLine
from autotune.lab.report.wording import counted
from autotune.mlir.pinning.checking import fused
from autotune.mlir.pinning.decisions import Decision, pinned_module
from autotune.mlir.pinning.sites import Site, sites_in
from autotune.mlir.tools import find_mlir_opt
from autotune.ordering.strategy import load_strategy

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("module", type=_FILE)
@click.argument("matrix", required=False)
@click.option("-o", "--output", type=_FILE, required=True, help="Write the pinned module to this file.")
@click.option(
    "--strategy",
    default="adaptive",
    show_default=True,
    metavar="NAME|FILE",
    help="Pin this strategy's picks: a bundled one, a .py plug-in or a learned .json.",
)
@click.option("--measure", is_flag=True, help="Time the orders under MLIR, and pin the fastest.")
@click.option(
    "--fuse", is_flag=True, help="Let mlir-opt fuse the operations first, and pin those that it leaves."
)
@arguments.input_option
@click.option(
    "--size",
    "sizes",
    type=arguments.Pair("d1=64"),
    multiple=True,
    help=f"Expect this extent of a dynamic loop. Repeatable; by default, with data, {ASSUMED_WIDTH}.",
)
@click.option(
    "--max-orders",
    type=click.IntRange(min=1),
    default=48,
    show_default=True,
    help="With --measure, time at most this many orders of an operation.",
)
@click.option(
    "--vl",
    type=click.IntRange(0, 1024),
    default=0,
    show_default=True,
    help="With --measure, give the sparsifier this vector length.",
)
@arguments.mlir_option
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each operation.")
def pin(module: Path, matrix: str | None, output: Path, **options: Any) -> None:
    """Pin a loop order on each sparse operation of an MLIR module.

    The rest of the MODULE stays as it is written. A MATRIX stands for the first sparse input of each
    operation that it fits.
    """
    progress = ProgressLine()
    pinner = _pinner(matrix, options, progress)
    with located(module):
        text = _read(module)
        text = fused(find_mlir_opt(), text) if options["fuse"] else text
        sites = sites_in(text)
    _require_used(pinner, sites)
    text, decisions = pinned_module(text, [pinner.decide(site) for site in sites])
    progress.clear()
    folders.write_outputs({output: text})
    if not sites:
        warn(f"{module} has no linalg operation on a sparse tensor, so nothing was pinned.")
    if options["as_json"]:
        for decision in decisions:
            print(json.dumps(_as_json(decision)))
    else:
        _print(decisions, output)


def _pinner(matrix: str | None, options: dict[str, Any], progress: ProgressLine) -> Pinner:
    method = Method("mlir", arguments.mlir_folder(), options["vl"])
    if options["measure"]:
        method.code_generator()
    else:
        for name in ("vl", "max_orders"):
            arguments.warn_if_given(name, "it is for --measure")
        if arguments.given("mlir"):
            find_mlir_opt()
    sizes = arguments.by_name(options["sizes"], "--size")
    return Pinner(
        load_strategy(options["strategy"]),
        method,
        options["measure"],
        None if matrix is None else data_of(arguments.one_source(matrix), {}),
        {
            name.removeprefix("%"): array
            for name, array in arguments.bound_operands(options["inputs"]).items()
        },
        {loop: _extent(loop, size) for loop, size in sizes.items()},
        options["max_orders"],
        progress,
    )


def _extent(loop: str, text: str) -> int:
    try:
        return click.IntRange(min=1)(text)
    except click.BadParameter:
        raise KernelError(
            f'--size gives {loop} the extent "{text}", but it must be a whole number, at least 1.'
        ) from None


def _read(module: Path) -> str:
    """Line ends stay as they are."""
    try:
        return module.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise KernelError(
            "The file is not UTF-8 text. If it is bytecode, let mlir-opt print it first."
        ) from None


def _require_used(pinner: Pinner, sites: Sequence[Site]) -> None:
    """What serves no operation at all is a mistake."""
    readable = []
    for site in sites:
        with suppress(Error):
            readable.append((site, site.stand_in.kernel))
    inputs = [tensor for _, kernel in readable for tensor in kernel.inputs]
    arguments.require_known(pinner.bound, "--input", "input of a sparse operation", inputs)
    dynamic = [loop for _, kernel in readable for loop in kernel.variables if loop not in kernel.sizes]
    arguments.require_known(pinner.sizes, "--size", "dynamic loop of a sparse operation", dynamic)
    if pinner.matrix and readable and not any(pinner.fits(site) for site, _ in readable):
        shape = " x ".join(map(str, pinner.matrix.matrix.shape))
        raise DataError(
            f"{pinner.matrix.name} is {shape}, and the first sparse input of no operation has that shape."
        )


def _as_json(decision: Decision) -> dict[str, Any]:
    operation = decision.site.operation
    return {
        "function": operation.function,
        "line": operation.line,
        "operation": operation.name,
        "old": decision.old and vars(decision.old),
        "new": decision.new and vars(decision.new),
        "pinned": decision.writes,
        "gain": decision.gain,
        "measured": decision.measured,
        "notes": decision.notes,
    }


def _print(decisions: Sequence[Decision], output: Path) -> None:
    def row(decision: Decision) -> list[str]:
        operation, changed = decision.site.operation, decision.new not in (None, decision.old)
        basis = "measured" if decision.measured else "expected"
        return [
            str(operation.line),
            operation.function and f"@{operation.function}",
            operation.name,
            str(decision.old or ("none" if decision.new else "")),
            str(decision.new if changed else "the same" if decision.new else ""),
            f"{decision.gain:.2f}x {basis}" if changed and decision.gain else "",
        ]

    if decisions:
        print_table(
            ["line", "function", "operation", "old order", "new order", "gain"], map(row, decisions), ["line"]
        )
        print()
    for decision in decisions:
        if decision.notes:
            print(printable(f"line {decision.site.operation.line}: {'; '.join(decision.notes)}."))
    changed = sum(decision.new not in (None, decision.old) for decision in decisions)
    print(
        printable(
            f"Wrote {output}: a new order for {changed} of {counted(len(decisions), 'sparse operation')}."
        )
    )
