"""`pick`, `compile` and `tune`. They import the planner and the search only for what the cache lacks."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from autotune import forks
from autotune.cache import cached
from autotune.errors import KernelError, located
from autotune.language import formats
from autotune.language.extents import Problem
from autotune.language.kernel import Kernel, require_kernel
from autotune.limits import checked_threads
from autotune.runtime.code import StoredSchedule
from autotune.runtime.compiled import CompiledKernel
from autotune.runtime.plans import bound_plan, direct_plan, planner_key
from autotune.runtime.winners import Winners, winners
from autotune.storage.checking import arriving_format, checked
from autotune.storage.operand_statistics import sparse_statistics
from autotune.storage.operands import Operands, problem_for, require_names

if TYPE_CHECKING:
    from autotune.ordering import Candidate, Choice
    from autotune.planning.learned import Learned

StrategySource = str | os.PathLike[str]
Dynamic = Iterable[str] | bool | None

DEFAULT_BUDGET = 5.0
_DEFAULT_STRATEGY = "adaptive"


def pick(
    kernel: Kernel, strategy: StrategySource = _DEFAULT_STRATEGY, operands: Mapping[str, Any] | None = None
) -> Candidate | None:
    """A strategy's pick, or None where it gives up. `strategy` is a name, a .py or a .json."""
    require_kernel(kernel)
    operands = {} if operands is None else operands
    kernel = with_arriving_formats(kernel, operands)
    choice = choice_for(kernel, operands)

    def ask() -> Candidate | None:
        with forks.importing():
            from autotune.planning.planners import picked

        return picked(strategy, choice)

    if strategy != _DEFAULT_STRATEGY:
        return ask()
    return cached(("pick", kernel.key, kernel.pinned, choice.shapes, choice.statistics, planner_key()), ask)


def compile(
    kernel: Kernel,
    operands: Mapping[str, Any],
    order: Sequence[str] | str | Candidate | None = None,
    *,
    strategy: StrategySource = _DEFAULT_STRATEGY,
    threads: int = 1,
    dynamic: Dynamic = None,
) -> CompiledKernel:
    """A learned strategy predicts the order and the knobs. Any other, or `order`, gives a plain order.

    `dynamic` names the loops whose extents may change from call to call. True means all that can.
    """
    require_kernel(kernel)
    kernel = with_arriving_formats(kernel, operands, blocks=order is None)
    threads = checked_threads(threads)
    model = None if strategy == _DEFAULT_STRATEGY else _model_of(strategy)
    problem, sources = dynamic_problem(kernel, operands, dynamic), {}
    for name in (name for name in kernel.inputs if name in operands):
        with located(name):
            sources[name] = checked(operands[name])
    if order is None and (model or strategy == _DEFAULT_STRATEGY):
        statistics = sparse_statistics(kernel, operands)
        # This plan reads the operands, which are not kept, so it cannot wait for its first use.
        bound = bound_plan(problem, statistics, {name: sources[name] for name in statistics}, threads, model)
        return CompiledKernel(problem, bound, partial(direct_plan, problem, statistics, threads, model))
    if order is None and (order := pick(kernel, strategy, operands)) is None:
        raise KernelError(
            f'The strategy {strategy} gives up on this kernel. Use "adaptive", or give an order.'
        )
    with forks.importing():
        from autotune.ordering.admissible import candidate_for

    candidate = candidate_for(kernel, order)
    return CompiledKernel(problem, StoredSchedule.plain(candidate.order, candidate.convert, threads))


def tune(
    kernel: Kernel,
    operands: Mapping[str, Any],
    budget: float = DEFAULT_BUDGET,
    threads: int = 1,
    *,
    dynamic: Dynamic = None,
) -> CompiledKernel:
    """Searches orders and knobs for the fastest bound call, for `budget` seconds. The winner is cached."""
    began = time.monotonic()
    require_kernel(kernel)
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < float(budget) < math.inf:
        raise KernelError(f"budget is {budget!r}, but must be a number of seconds above 0.")
    threads, kernel = checked_threads(threads), with_arriving_formats(kernel, operands)
    problem = dynamic_problem(kernel, operands, dynamic)
    own = Operands(problem, operands, copy=False)

    def search() -> Winners:
        starting = time.monotonic()
        with forks.importing():
            from autotune.measure.zygote import zygote

            workers = zygote()
            from autotune.runtime.tune import searched_here
        workers.wait_until_ready()
        # The budget is for searching, and a short one would not cover a process's first start.
        deadline = began + float(budget) + time.monotonic() - starting
        return searched_here(own, choice_for(kernel, operands), threads, deadline)

    (winner, *_), direct = winners(own, ("bound calls", threads), float(budget), search)
    if direct:
        return CompiledKernel(problem, winner, lambda: direct)
    statistics = sparse_statistics(kernel, operands)
    return CompiledKernel(problem, winner, partial(direct_plan, problem, statistics, threads))


def with_arriving_formats(kernel: Kernel, operands: Mapping[str, Any], blocks: bool = True) -> Kernel:
    """A sparse operand that the kernel gives no format keeps the one that it comes in.

    Blocks change the loops and restrict the orders, so they become CSR where the kernel cannot take them.
    """
    require_names(kernel, operands, complete=False)
    arriving = {}
    # Read as they are, which saves each direct call a copy.
    if narrow := [n for n in kernel.index_arrays if n not in kernel.types and _is_int32(operands.get(n))]:
        kernel = kernel.replace(types=kernel.types | dict.fromkeys(narrow, "i32"))
    for name in operands.keys() - {
        *kernel.formats,
        *kernel.stated_dense,
        *kernel.outputs,
        *kernel.index_arrays,
    }:
        with located(name):
            if format := arriving_format(operands[name]):
                arriving[name] = format
    if blocks and any(format.blocked for format in arriving.values()):
        with forks.importing():
            from autotune.ordering.candidates import pool

        with suppress(KernelError):
            pool(blocked := kernel.replace(formats=kernel.formats | arriving))
            return blocked
    unblocked = {name: formats.CSR if format.blocked else format for name, format in arriving.items()}
    return kernel.replace(formats=kernel.formats | unblocked) if arriving else kernel


def _is_int32(operand: Any) -> bool:
    return str(getattr(operand, "dtype", "")).removeprefix("torch.") == "int32"


def dynamic_problem(kernel: Kernel, operands: Mapping[str, Any], dynamic: Dynamic) -> Problem:
    """An operand may be left out where the others and the kernel's sizes give its shape."""
    return problem_for(kernel, operands).with_dynamic(kernel.dynamic if dynamic is None else dynamic)


def choice_for(kernel: Kernel, operands: Mapping[str, Any]) -> Choice:
    with forks.importing():
        from autotune.ordering import Choice

    shapes = problem_for(kernel, operands, fallback=1).shapes
    return Choice(kernel, (), {name: shapes[name] for name in operands}, sparse_statistics(kernel, operands))


def _model_of(strategy: StrategySource) -> Learned | None:
    """None for a strategy that is not learned."""
    with forks.importing():
        from autotune.ordering.strategy import load_strategy
        from autotune.planning.learned import Learned

    function = load_strategy(strategy).function
    return function if isinstance(function, Learned) else None
