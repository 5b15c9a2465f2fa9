"""How `show` and `export` choose one schedule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import click

from autotune.codegen.cpu import Cpu
from autotune.commands import arguments
from autotune.compiler.driver import generate
from autotune.compiler.schedule import Knobs, Schedule
from autotune.errors import KernelError, ToolError, warn
from autotune.frozen import replace
from autotune.lab.campaigns.campaign import choose_candidates
from autotune.lab.campaigns.job import Job
from autotune.lab.campaigns.method import Method
from autotune.lab.report.progress import ProgressLine
from autotune.language.extents import Problem, UnknownExtentError, infer_problem
from autotune.language.kernel import Kernel
from autotune.ordering import Candidate, Choice
from autotune.ordering.admissible import candidate_for
from autotune.ordering.candidates import pool
from autotune.ordering.strategy import CONFINED, load_strategy
from autotune.planning.adaptive import ASSUMED_EXTENT
from autotune.planning.learned import Learned
from autotune.planning.planner import Planner
from autotune.planning.planners import planner_for
from autotune.runtime.compiling import DEFAULT_BUDGET

_MOST_ORDERS = 48
options = arguments.together(
    arguments.input_option,
    click.option("--order", metavar="i,k,j", help="Use this loop order, converting operands if it must."),
    click.option(
        "--strategy", metavar="NAME|FILE", help="Use this strategy's pick: a name, a .py or a learned .json."
    ),
    click.option(
        "--knob",
        "knobs",
        metavar="NAME[=VALUE]",
        multiple=True,
        help="Set a knob, such as tile=j:32. Repeatable; none by default.",
    ),
    click.option("--predict", is_flag=True, help="Use the order and knobs that autotune.compile would."),
    click.option("--tune", is_flag=True, help="Search orders and knobs by timing them, and use the winner."),
    arguments.budget_option,
    click.option(
        "--dynamic",
        metavar="i,k",
        callback=lambda context, parameter, names: None if names is None else names.replace(",", " ").split(),
        help="Read these loops' extents at run time.",
    ),
    click.option(
        "--cpu",
        default="native",
        show_default=True,
        metavar="NAME",
        help="Make the code for this CPU, such as haswell.",
    ),
)


class Chosen(NamedTuple):
    problem: Problem
    schedule: Schedule
    planner: Planner | None = None
    """The one that predicted it."""


def chosen(kernel: Kernel, matrix: str | None, given: Mapping[str, Any], cpu: Cpu, measure: bool) -> Chosen:
    """`measure` says whether, with no option that decides, the orders are timed or `adaptive` picks."""
    dynamic = kernel.variables_named(
        kernel.dynamic if given["dynamic"] is None else given["dynamic"], "--dynamic"
    )
    problem, schedule, planner = _before_knobs(kernel, matrix, {**given, "dynamic": dynamic}, cpu, measure)
    asked = Knobs.parse(" ".join(given["knobs"]))
    if not (knobs := Knobs(*schedule.knobs, *asked)).changed:
        return Chosen(problem, schedule, planner)
    generated = generate(problem, replace(schedule, knobs=knobs), cpu)
    for knob in (knob for knob in asked if knob in generated.idle):
        warn(f"The knob {knob} has no effect: the order {schedule.candidate} compiles alike without it.")
    return Chosen(problem, generated.schedule, planner)


def _before_knobs(
    kernel: Kernel, matrix: str | None, given: Mapping[str, Any], cpu: Cpu, measure: bool
) -> Chosen:
    tuned = given["tune"] or given["budget"] is not None
    deciding = {
        "--order": given["order"] is not None,
        "--strategy": given["strategy"] and not given["predict"],
        "--predict": given["predict"],
        "--tune": tuned,
    }
    if len(named := [option for option, used in deciding.items() if used]) > 1:
        raise KernelError(f"{' and '.join(named)} each choose the order. Give one of them.")
    order = None if given["order"] is None else candidate_for(kernel, given["order"])
    if order:
        arguments.warn_if_given("backend", "--order leaves nothing to choose")
    backend, job = given.get("backend", "llvm"), arguments.job_for(kernel, matrix, given["inputs"])
    if tuned or (measure and not named):
        budget = (given["budget"] or DEFAULT_BUDGET) if tuned else None
        job.method = Method(backend, arguments.mlir_folder(), calls=int(not tuned), budget=budget)
        return Chosen(job.inputs.problem.with_dynamic(given["dynamic"]), _winner(job))
    problem, choice = _without_measuring(job, cpu, lenient=not measure)
    problem = problem.with_dynamic(given["dynamic"])
    choice, strategy = replace(choice, backend=backend), load_strategy(given["strategy"] or "adaptive")
    if given["strategy"] and not strategy.path and strategy.name in CONFINED:
        arguments.warn_if_given("backend", f"{strategy.name} picks the same for both")
    if given["predict"]:
        if not isinstance(strategy.function, Learned):
            raise KernelError(f"--predict needs a learned strategy, which {strategy.name} is not.")
        planner = planner_for(problem, choice, strategy=strategy.function)
        return Chosen(problem, planner.best().schedule, planner)
    candidate: Candidate | None = order or strategy.pick(replace(choice, candidates=pool(kernel).candidates))
    if candidate is None:
        raise KernelError(f"The strategy {strategy.name} gives up on this kernel. Give an --order.")
    return Chosen(problem, Schedule(candidate))


def _without_measuring(job: Job, cpu: Cpu, lenient: bool) -> tuple[Problem, Choice]:
    """Where the sizes settle everything and no matrix is named, no data is made."""
    kernel = job.kernel
    if job.data.matrix is None and not job.data.bound:
        return infer_problem(kernel, {}, ASSUMED_EXTENT if lenient else None), Choice(kernel, cpu=cpu)
    given = {**job.data.bound, kernel.matrix or "": job.data.matrix}
    try:
        inputs = job.inputs
    except UnknownExtentError:
        if not lenient:
            raise
        shapes = {name: array.shape for name, array in given.items() if array is not None}
        if kernel.matrix in kernel.index_arrays and job.data.matrix is not None:
            del shapes[kernel.matrix]
        return infer_problem(kernel, shapes, 32), Choice(kernel, cpu=cpu)
    shapes = {tensor: inputs.problem.shapes[tensor] for tensor in kernel.inputs}
    return inputs.problem, Choice(kernel, (), shapes, inputs.statistics(), cpu)


def _winner(job: Job) -> Schedule:
    progress = ProgressLine()
    choose_candidates(job, [load_strategy("default"), load_strategy("adaptive")], False, _MOST_ORDERS)
    case = job.run(progress)
    progress.clear()
    if case.best is None:
        first = case.timings[0]
        raise ToolError(
            f"No candidate ran to a right result. {first.schedule}: {first.status}: {first.detail}"
        )
    return case.best.schedule
