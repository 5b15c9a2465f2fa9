"""autotune export: the winner as MLIR, as an object file with a header, or as LLVM IR."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from autotune import folders
from autotune.c_export.export import NEED_BINDING, llvm_ir, unsuited_knobs, write_object
from autotune.c_export.names import function_name
from autotune.c_export.targets import target_cpu
from autotune.call_counts import DIRECT
from autotune.codegen.cpu import Cpu
from autotune.commands import arguments, selection
from autotune.commands.arguments import KernelArgument
from autotune.compiler.knobs.inspect import Inspect
from autotune.compiler.schedule import Knobs, Schedule
from autotune.errors import KernelError, ToolError
from autotune.frozen import replace
from autotune.language.extents import Problem
from autotune.mlir.tools import SPARSIFIERS, compile_failure, find_mlir_opt
from autotune.mlir.writing.writer import write_mlir
from autotune.nests import walking
from autotune.ordering import Candidate, Choice
from autotune.planning.planners import planner_for


@click.command()
@arguments.kernel_argument
@click.argument("matrix", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="Write this file: a .mlir, a .o with its header, or a .ll.",
)
@selection.options
@click.option(
    "--name", metavar="FUNCTION", help="Give the C function this name. By default it has the file's."
)
@arguments.backend_option(
    help="Choose the order that is fastest in autotune's own code (llvm), or in MLIR's.",
)
def export(
    kernel: KernelArgument, matrix: str | None, output: Path, name: str | None, **options: Any
) -> None:
    """Write the winner as MLIR, an object file or LLVM IR.

    The winner is measured on MATRIX, unless --order or --strategy says what to write.
    """
    suffix, cpu = output.suffix.lower(), target_cpu(options["cpu"])
    if suffix not in (".mlir", ".o", ".ll"):
        raise KernelError(f"{output}: The suffix says what to write, and must be .mlir, .o or .ll.")
    with_knobs = options["tune"] or options["budget"] or options["knobs"] or options["predict"]
    if with_knobs and options["backend"] == "mlir":
        raise KernelError("--backend mlir takes only a loop order, and no knobs. Leave out one or the other.")
    if suffix == ".mlir" and (name or options["cpu"] != "native"):
        raise KernelError("--name and --cpu are for a .o or .ll file. An exported .mlir defines @kernel.")
    if with_knobs and suffix == ".mlir":
        raise KernelError(
            "MLIR takes only a loop order, and no knobs. Leave them out, or export a .o or .ll file."
        )
    if output.exists() and Path(kernel.text).exists() and output.samefile(kernel.text):
        raise KernelError(f"{output} is the kernel itself. Export to another file.")
    function = "" if suffix == ".mlir" else function_name(output, name)
    found = kernel.one()
    if suffix != ".mlir" and options["dynamic"] is None and found.origin == "mlir":
        # A `?` in a module's types does not add a parameter to the C function unless that is asked for.
        options["dynamic"] = []
    problem, schedule, _ = selection.chosen(found, matrix, options, cpu, measure=True)
    schedule = _for_any_input(problem, schedule, cpu, Knobs.parse(" ".join(options["knobs"])))
    written, dynamic = [output], options["dynamic"] or ()
    if suffix == ".o":
        written.append(write_object(problem, schedule, cpu, output, name, dynamic))
    elif suffix == ".ll":
        folders.write_outputs({output: llvm_ir(problem, schedule, cpu, function, dynamic)})
    else:
        folders.write_outputs({output: _checked_module(problem, schedule.candidate)})
    click.echo(f"Wrote {' and '.join(map(str, written))}: {schedule}")
    restored = any(knob.name in ("restore", "narrow", "values", "symmetric") for knob in schedule.knobs)
    if suffix != ".mlir" and (schedule.candidate.convert or restored):
        click.echo(
            "Warning: the function does not use the kernel's own storage. "
            "The header gives its layout, and a packer for each sparse input.",
            err=True,
        )


def _checked_module(problem: Problem, candidate: Candidate) -> str:
    """No rule foresees every crash of MLIR's sparsifier, so the one that is installed is asked."""
    text = write_mlir(problem, candidate)
    try:
        mlir_opt = find_mlir_opt()
    except ToolError:
        if arguments.mlir_folder():
            raise
        return text
    failures = {sparsifier: compile_failure(mlir_opt, text, sparsifier) for sparsifier in SPARSIFIERS}
    working = [sparsifier for sparsifier, failure in failures.items() if not failure]
    if not working:
        raise KernelError(
            f"MLIR cannot compile the order {candidate}: {failures[SPARSIFIERS[-1]].rstrip('.')}. "
            "Choose another order, or export it as .o or .ll."
        )
    if len(working) < len(SPARSIFIERS):
        click.echo(f"Note: it compiles only with mlir-opt {working[0]}.", err=True)
    return text


def _for_any_input(problem: Problem, schedule: Schedule, cpu: Cpu, asked: Knobs) -> Schedule:
    """Drops the knobs that a prediction or a search chose for one matrix, and a C function cannot rely on."""
    if schedule.knobs.of(Inspect) and not asked.of(Inspect) and _sorts(problem, schedule, cpu):
        # That order won only since `bind` would spare it the sort.
        choice = Choice(problem.kernel, (), {t: problem.shapes[t] for t in problem.kernel.inputs}, cpu=cpu)
        direct = planner_for(problem, choice, calls=DIRECT).best().schedule
        schedule = replace(direct, knobs=Knobs(*direct.knobs, *asked))
    unsuited = {k: why for k, why in unsuited_knobs(problem, schedule, cpu).items() if k not in asked}
    for knob, reason in unsuited.items():
        click.echo(f"Note: the knob {knob} is left out, since {reason}. --knob '{knob}' keeps it.", err=True)
    unbound = (knob for knob in schedule.knobs.of(*NEED_BINDING) if knob not in asked)
    return replace(schedule, knobs=schedule.knobs.without([*unsuited, *unbound]))


def _sorts(problem: Problem, schedule: Schedule, cpu: Cpu) -> bool:
    return not all(target.storage.in_order for target in walking.writes(*schedule.tree(problem, cpu).nests))
