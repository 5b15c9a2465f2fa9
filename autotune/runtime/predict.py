"""Picks and compiles without measuring."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from autotune.codegen.cpu import host
from autotune.compiler.knobs.knob import Situation
from autotune.compiler.knobs.threads import Threads
from autotune.compiler.schedule import Knobs, Schedule
from autotune.errors import KernelError, located
from autotune.language import formats
from autotune.language.extents import Problem, infer_problem
from autotune.language.kernel import Kernel
from autotune.limits import checked_threads
from autotune.ordering import Candidate, Choice
from autotune.ordering.admissible import candidate_for
from autotune.ordering.candidates import confined_picks, pool, require_kernel
from autotune.ordering.strategy import CONFINED, load_strategy
from autotune.planning.cost.linear import Model
from autotune.planning.outlines import Outlines
from autotune.runtime.compiled import CompiledKernel
from autotune.storage.checking import arriving_format, checked, shape_of
from autotune.storage.operands import problem_for, require_names
from autotune.storage.statistics import statistics_of

StrategySource = str | os.PathLike[str]
Dynamic = Iterable[str] | bool | None


def pick(
    kernel: Kernel, strategy: StrategySource = "adaptive", operands: Mapping[str, Any] | None = None
) -> Candidate | None:
    """A strategy's pick, or None where it gives up. `strategy` is a name, a .py or a .json."""
    require_kernel(kernel)
    loaded = load_strategy(strategy)
    operands = {} if operands is None else operands
    kernel = with_arriving_formats(kernel, operands)
    choice = choice_for(kernel, operands)
    if loaded.path is None and loaded.name in CONFINED:
        return confined_picks(kernel)[loaded.name]
    return loaded.pick(replace(choice, candidates=pool(kernel).candidates))


def compile(
    kernel: Kernel,
    operands: Mapping[str, Any],
    order: Sequence[str] | str | Candidate | None = None,
    *,
    strategy: StrategySource = "adaptive",
    threads: int = 1,
    dynamic: Dynamic = None,
) -> CompiledKernel:
    """A learned strategy predicts the order and the knobs. Any other, or `order`, gives a plain order.

    `dynamic` names the loops whose extents may change from call to call. True means all that can.
    """
    require_kernel(kernel)
    kernel = with_arriving_formats(kernel, operands, blocks=order is None)
    plain = Knobs(Threads(checked_threads(threads)))
    loaded, problem = load_strategy(strategy), dynamic_problem(kernel, operands, dynamic)
    sources = {}
    for name, operand in operands.items():
        with located(name):
            sources[name] = checked(operand)
    if order is not None:
        return CompiledKernel(problem, Schedule(candidate_for(kernel, order), plain))
    if isinstance(loaded.function, Model):
        outlines = Outlines(problem, choice := choice_for(kernel, operands), loaded.function)
        situation = Situation(host(), choice.statistics, True, checked_threads(threads), sources)
        return CompiledKernel(
            problem, outlines.best(situation), outlines.best(replace(situation, bound=False))
        )
    if (candidate := pick(kernel, strategy, operands)) is None:
        raise KernelError(
            f'The strategy {loaded.name} gives up on this kernel. Use "adaptive", or give an order.'
        )
    return CompiledKernel(problem, Schedule(candidate, plain))


def predicted(problem: Problem, choice: Choice, model: Model, threads: int, bound: bool) -> Schedule:
    """A bound call re-stores its sparse operands for free. A direct call would pay for that each time."""
    situation = Situation(choice.cpu or host(), choice.statistics, bound, threads)
    return Outlines(problem, choice, model).best(situation)


def with_arriving_formats(kernel: Kernel, operands: Mapping[str, Any], blocks: bool = True) -> Kernel:
    """A sparse operand that the kernel gives no format keeps the one that it comes in.

    Blocks change the loops and restrict the orders, so they become CSR where the kernel cannot take them.
    """
    require_names(kernel, operands, complete=False)
    arriving = {}
    for name in operands.keys() - {*kernel.formats, *kernel.stated_dense, *kernel.outputs}:
        with located(name):
            if format := arriving_format(operands[name]):
                arriving[name] = format
    if blocks and any(format.blocked for format in arriving.values()):
        with suppress(KernelError):
            pool(blocked := kernel.replace(formats=kernel.formats | arriving))
            return blocked
    unblocked = {name: formats.CSR if format.blocked else format for name, format in arriving.items()}
    return kernel.replace(formats=kernel.formats | unblocked) if arriving else kernel


def dynamic_problem(kernel: Kernel, operands: Mapping[str, Any], dynamic: Dynamic) -> Problem:
    """An operand may be left out where the others and the kernel's sizes give its shape."""
    return problem_for(kernel, operands).with_dynamic(kernel.dynamic if dynamic is None else dynamic)


def choice_for(kernel: Kernel, operands: Mapping[str, Any]) -> Choice:
    require_names(kernel, operands, complete=False)
    shapes, statistics = {}, {}
    for name, operand in operands.items():
        with located(name):
            shapes[name] = shape_of(operand)
    infer_problem(kernel, shapes, fallback=1)
    for name in (name for name in operands if name in kernel.formats):
        with located(name):
            statistics[name] = statistics_of(operands[name])
    return Choice(kernel, (), shapes, statistics)
