"""autotune run: compile, check, time and rank every candidate, for each kernel and matrix."""

from __future__ import annotations

from typing import Any

import click

from autotune.commands import arguments
from autotune.commands.arguments import KernelArgument
from autotune.commands.run.options import run_options
from autotune.measure.zygote import zygote


@click.command()
@arguments.kernel_argument
@click.argument("matrices", metavar="[MATRIX]...", nargs=-1)
@run_options
def run(kernel: KernelArgument, matrices: tuple[str, ...], **options: Any) -> None:
    """Compile, check, time and rank every loop order.

    KERNEL is a file, a folder, a bundled name such as spmm, generated:N or wide:N, or an expression with
    --format and --size. MATRIX is a file, a folder, a sample, a suite or a SuiteSparse name.
    """
    if not options["scheduler"]:
        zygote()
    # The workers' parent does the same imports meanwhile.
    from autotune.commands.run.campaign import run_campaign

    run_campaign(kernel, matrices, options)
