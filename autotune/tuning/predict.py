"""Picks and compiles without measuring."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from autotune import limits
from autotune.compiler.schedule import Knobs, Schedule
from autotune.errors import KernelError, located
from autotune.language import Kernel
from autotune.language.extents import Problem, infer_problem
from autotune.learn.model import Model
from autotune.ordering import Candidate, Choice, candidate_for, load_strategy
from autotune.ordering.candidates import confined_picks, pool, require_kernel
from autotune.ordering.strategy import CONFINED
from autotune.storage.checking import checked, shape_of
from autotune.storage.operands import problem_for, require_names
from autotune.storage.statistics import statistics_of
from autotune.tuning.compiled import CompiledKernel
from autotune.tuning.knobs import Knowledge
from autotune.tuning.recipes import recipes

StrategySource = str | os.PathLike[str]


def pick(
    kernel: Kernel, strategy: StrategySource = "adaptive", operands: Mapping[str, Any] | None = None
) -> Candidate | None:
    """A strategy's pick, or None where it gives up. `strategy` is a name, a .py or a .json."""
    require_kernel(kernel)
    loaded = load_strategy(strategy)
    choice = choice_for(kernel, {} if operands is None else operands)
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
) -> CompiledKernel:
    """A learned strategy predicts the order and the knobs. Any other, or `order`, gives a plain order."""
    require_kernel(kernel)
    plain = Knobs(threads=checked_threads(threads))
    loaded, problem = load_strategy(strategy), checked_problem(kernel, operands)
    if order is not None:
        return CompiledKernel(problem, Schedule(candidate_for(kernel, order), plain))
    if isinstance(loaded.function, Model):
        choice = choice_for(kernel, operands)
        both = (predicted(problem, choice, loaded.function, threads, bound) for bound in (True, False))
        return CompiledKernel(problem, *both)
    if (candidate := pick(kernel, strategy, operands)) is None:
        raise KernelError(
            f'The strategy {loaded.name} gives up on this kernel. Use "adaptive", or give an order.'
        )
    return CompiledKernel(problem, Schedule(candidate, plain))


def predicted(problem: Problem, choice: Choice, model: Model, threads: int, bound: bool) -> Schedule:
    """A bound call re-stores its sparse operands for free. A direct call would pay for that each time."""
    best = recipes(problem, replace(choice, calls=0 if bound else 1), model, convert=bound)[0]
    return Knowledge(problem, choice, threads, bound).completed(best.schedule)


def checked_threads(threads: object) -> int:
    if (
        isinstance(threads, bool)
        or not isinstance(threads, Integral)
        or not 1 <= int(threads) <= limits.MAX_THREADS
    ):
        raise KernelError(
            f"threads is {threads!r}, but must be a whole number from 1 to {limits.MAX_THREADS}."
        )
    return int(threads)


def checked_problem(kernel: Kernel, operands: Mapping[str, Any]) -> Problem:
    """An operand may be left out where the others and the kernel's sizes settle its shape."""
    problem = problem_for(kernel, operands)
    for name, operand in operands.items():
        with located(name):
            checked(operand)
    return problem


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
