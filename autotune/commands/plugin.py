"""autotune plugin: the static rule as the C++ source of an MLIR pass."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from autotune import folders
from autotune.errors import DataError
from autotune.lab.report.console import printable
from autotune.mlir.plugin import PASS_NAME, plugin_files
from autotune.ordering.strategy import load_strategy
from autotune.planning.cost.terms import Weights
from autotune.planning.rule.strategy import Rule


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    metavar="DIR",
    help="Write autotune_plugin.cpp and CMakeLists.txt to this folder.",
)
@click.option(
    "--strategy",
    default="adaptive-static",
    metavar="FILE",
    help="Take the weights from this adaptive-static.json. By default, the bundled or installed ones.",
)
def plugin(output: Path, strategy: str) -> None:
    """Write the static rule as a pass plug-in for mlir-opt.

    The pass, autotune-order-loops, pins a loop order on each sparse operation. It needs no Python.
    """
    files = plugin_files(_weights(strategy))
    cmake = output / "CMakeLists.txt"
    if cmake.exists() and b"project(autotune_plugin" not in cmake.read_bytes():
        raise DataError(f"{cmake} belongs to another project. Name a folder of its own for the plug-in.")
    folders.write_outputs({output / name: text for name, text in files.items()})
    source, build, library = (
        shlex.quote(str(output / part)) for part in ("", "build", "build/autotune_plugin.so")
    )
    pipeline = shlex.quote(f"builtin.module({PASS_NAME},sparsifier)")
    for line in (
        f"Wrote {' and '.join(str(output / name) for name in files)}. To build it and use it:",
        f"  cmake -S {source} -B {build} && cmake --build {build}",
        f"  mlir-opt --load-pass-plugin={library} --pass-pipeline={pipeline} MODULE",
    ):
        click.echo(printable(line))


def _weights(source: str) -> Weights:
    model = None if source.lower().endswith(".py") else load_strategy(source).function
    if not isinstance(model, Rule):
        raise DataError(
            f"{source} is no static rule. Give an adaptive-static.json that `autotune learn` wrote."
        )
    if "mlir" not in model.fits:
        raise DataError(
            f"{source} has no weights for MLIR's code. Measure with `autotune run --backend mlir`, "
            "then run `autotune learn` again."
        )
    return model.fits["mlir"].weights
