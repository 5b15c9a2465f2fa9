"""autotune show: one candidate as its nest tree, loops, LLVM IR or assembly."""

from __future__ import annotations

from typing import Any

import click

from autotune.c_export.targets import target_cpu
from autotune.codegen import jit
from autotune.commands import arguments, selection
from autotune.commands.arguments import KernelArgument
from autotune.compiler.driver import generate
from autotune.lab.report import rivals
from autotune.loops.printer import program_text
from autotune.nests.printing import tree_text

_COMMENTS = {"tree": "#", "loops": "#", "llvm": ";", "asm": "#"}


@click.command()
@arguments.kernel_argument
@click.argument("matrix", required=False)
@selection.options
@click.option(
    "--emit",
    type=click.Choice(list(_COMMENTS), False),
    default="loops",
    show_default=True,
    help="Print this stage of the compiler's work.",
)
@click.option("--llvm", is_flag=True, help="The same as --emit llvm.")
@click.option("--asm", is_flag=True, help="The same as --emit asm.")
def show(
    kernel: KernelArgument, matrix: str | None, emit: str, llvm: bool, asm: bool, **options: Any
) -> None:
    """Print one candidate as its nest tree, loops, LLVM IR or assembly.

    By default it is the order that `adaptive` picks. The extents are MATRIX's, or a sample's. With
    --predict, comments give the schedule's predicted time and its nearest rivals.
    """
    cpu = target_cpu(options["cpu"])
    problem, schedule, planner = selection.chosen(kernel.one(), matrix, options, cpu, measure=False)
    generated = generate(problem, schedule, cpu)
    emit = _stage(emit, llvm, asm)
    extents = ", ".join(
        f"{loop} = {'?' if loop in problem.dynamic else extent}" for loop, extent in problem.extents.items()
    )
    print(f"{_COMMENTS[emit]} order {schedule.candidate}; knobs: {str(schedule.knobs) or 'none'}; {extents}")
    for line in rivals.as_lines(rivals.nearest_rivals(planner)) if planner else ():
        print(_COMMENTS[emit], line)
    if emit == "tree":
        print(tree_text(generated.tree))
    elif emit == "loops":
        print(program_text(generated.program))
    else:
        module = jit.optimise(generated.llvm(), cpu)
        print(jit.assembly(module, cpu) if emit == "asm" else module)


def _stage(emit: str, llvm: bool, asm: bool) -> str:
    """Of several that are asked for, the latest is printed."""
    stage = "asm" if asm else "llvm" if llvm else emit
    for parameter, asked in (("emit", emit), ("llvm", "llvm")):
        if asked != stage:
            arguments.warn_if_given(parameter, f"--{stage} is given too")
    return stage
