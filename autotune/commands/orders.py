"""autotune orders: the candidates, each strategy's pick, and why the other orders are excluded."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import click

from autotune.commands import arguments
from autotune.commands.arguments import KernelArgument
from autotune.compiler.schedule import Schedule
from autotune.errors import Error, KernelError, SeveralOperationsError, warn
from autotune.frozen import replace
from autotune.lab.report import rivals
from autotune.lab.report.console import duration, print_table, printable, say
from autotune.lab.report.wording import whose_code
from autotune.language.dependences import reads_of_output
from autotune.language.kernel import Kernel
from autotune.ordering import Candidate, Choice
from autotune.ordering.admissible import obstacles
from autotune.ordering.candidates import pool, sample
from autotune.ordering.spelling import all_orders, statement_orders
from autotune.ordering.strategy import Strategy, load_strategy
from autotune.ordering.sweeps import dependence_edges, directions
from autotune.planning.adaptive import Adaptive, problem_of
from autotune.planning.learned import Learned, Price
from autotune.planning.planners import planner_for
from autotune.planning.rule.strategy import Rule
from autotune.planning.search import WITHIN

_MOST_EXCLUDED = 120
_SMALLEST_SHARE = 0.02


@click.command()
@arguments.kernel_argument
@click.argument("matrix", required=False)
@arguments.input_option
@arguments.strategy_option
@arguments.convert_option
@click.option(
    "--max-orders",
    type=click.IntRange(min=1),
    metavar="N",
    help="List at most this many orders: each strategy's pick, and a random sample of the rest. "
    "Default: all.",
)
@click.option(
    "--explain",
    is_flag=True,
    help="Also show each candidate's predicted cost, term by term: by the last learned --strategy, or by "
    "adaptive if none is given. Then show the schedule that it would choose, and its nearest rivals.",
)
@arguments.backend_option(
    help="The compiler whose code the learned strategies pick for and --explain prices: autotune's own "
    "(llvm) or MLIR's sparsifier (mlir).",
)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each kernel, not tables.")
def orders(kernel: KernelArgument, matrix: str | None, **options: Any) -> None:
    """List the candidates and each strategy's pick.

    No data is needed. A MATRIX informs the learned strategy `adaptive`. The order of a program is its
    statements' orders one after another, and S.i is the loop i of the statement that computes S. Each
    operation of a .mlir file is listed in turn.
    """
    try:
        _list(kernel, matrix, options)
    except SeveralOperationsError as several:
        _list_operations(kernel, several.titles, matrix, options)


def _list_operations(
    module: KernelArgument, titles: Sequence[str], matrix: str | None, options: Mapping[str, Any]
) -> None:
    """One that cannot be read, or that the options do not fit, does not stop the others."""
    failures = 0
    for number, title in enumerate(titles, 1):
        if not options["as_json"]:
            print(printable(f"Operation {title}"))
        try:
            _list(replace(module, operation=str(number)), matrix, options)
        except Error as error:
            if (failures := failures + 1) == len(titles):
                raise
            warn(f"Operation {number} is left out. {error}")


def _list(kernel: KernelArgument, matrix: str | None, options: Mapping[str, Any]) -> None:
    strategies = arguments.all_strategies(options["strategies"])
    explainer = _explainer(strategies, options["strategies"]) if options["explain"] else None
    for found, _ in kernel.each():
        if not isinstance(found, Kernel):
            # Among several files, only --operation can choose.
            raise KernelError(str(found)) if isinstance(found, SeveralOperationsError) else found
        offered = pool(found, options["convert"])
        choice = _choice(found, matrix, options["inputs"])
        choice = replace(choice, candidates=offered.candidates, backend=options["backend"])
        picks = {strategy.name: strategy.pick(choice) for strategy in strategies}
        most = options["max_orders"] or len(offered.candidates)
        kept = set(sample(offered.candidates, picks.values(), most))
        listed = [candidate for candidate in offered.candidates if candidate in kept]
        complete = offered.complete and len(listed) == len(offered.candidates)
        excluded = _excluded(found, offered.candidates)
        among_listed = replace(choice, candidates=listed)
        schedules = _schedules(explainer[1], choice) if explainer else {}
        if options["as_json"]:
            costs = _costs_as_json(*explainer, among_listed) if explainer else {}
            costs |= {"schedules": rivals.as_json(schedules)} if schedules else {}
            print(json.dumps(_as_json(found, listed, complete, picks, excluded) | costs))
            continue
        _print(found, listed, complete, picks, excluded)
        if explainer:
            _explain(*explainer, among_listed)
        if schedules:
            say("With knobs, for calls whose sparse operands are bound:")
            say(*rivals.as_lines(schedules))


def _choice(kernel: Kernel, matrix: str | None, inputs: Sequence[tuple[str, str]]) -> Choice:
    if matrix is None and not inputs:
        return Choice(kernel)
    given = arguments.job_for(kernel, matrix, inputs).inputs
    return Choice(kernel, (), {t: given.problem.shapes[t] for t in kernel.inputs}, given.statistics())


def _excluded(kernel: Kernel, candidates: Sequence[Candidate]) -> dict[tuple[str, ...], str]:
    listed = {candidate.order for candidate in candidates}
    others = (order for order in all_orders(kernel) if order not in listed)
    reasons = ((order, obstacles(kernel, order)) for order in islice(others, 40 * _MOST_EXCLUDED))
    return {order: "; ".join(dict.fromkeys(o.reason for o in found)) for order, found in reasons if found}


def _directions(kernel: Kernel, candidate: Candidate) -> dict[str, str]:
    return {
        kernel.qualified(statement, loop): direction
        for statement, order in zip(kernel.statements, statement_orders(kernel, candidate.order))
        for loop, direction in directions(statement, order).items()
    }


def _sweeps(kernel: Kernel, candidate: Candidate) -> str:
    return ", ".join(f"{loop} {direction}" for loop, direction in _directions(kernel, candidate).items())


def _dependences(kernel: Kernel) -> Iterator[str]:
    for statement in (statement for statement in kernel.statements if statement.recurs):
        for read in dict.fromkeys(each.read for each in reads_of_output(statement.equations)):
            edges = (edge for edge, cause in dependence_edges(statement).items() if cause == read)
            nesting = "".join(f", so {outer} is outside {inner}" for outer, inner in edges)
            yield f"{statement.output} needs {read}{nesting}"


def _as_json(
    kernel: Kernel,
    listed: Sequence[Candidate],
    complete: bool,
    picks: Mapping[str, Candidate | None],
    excluded: Mapping[tuple[str, ...], str],
) -> dict[str, Any]:
    return {
        "kernel": kernel.name,
        "loops": kernel.loops,
        "candidates": [
            vars(c) | ({"directions": _directions(kernel, c)} if kernel.recurs else {}) for c in listed
        ],
        **({"dependences": list(_dependences(kernel))} if kernel.recurs else {}),
        "pinned": kernel.pinned,
        "sampled": not complete,
        "strategies": {name: pick and vars(pick) for name, pick in picks.items()},
        "excluded": [
            {"order": order, "reason": reason} for order, reason in islice(excluded.items(), _MOST_EXCLUDED)
        ],
    }


def _print(
    kernel: Kernel,
    listed: Sequence[Candidate],
    complete: bool,
    picks: Mapping[str, Candidate | None],
    excluded: Mapping[tuple[str, ...], str],
) -> None:
    print(printable(kernel.expr if kernel.name == kernel.expr else f"{kernel.name}: {kernel.expr}"))
    of_output = "output" if kernel.recurs else "parallel"
    kinds = (f"{loop} ({of_output if loop in kernel.parallel else 'reduction'})" for loop in kernel.loops)
    print(f"loops: {', '.join(kinds) or 'none'}\n")
    if kernel.pinned:
        print("The file pins its order with `sorted = true`, so every strategy keeps that order.\n")
    if kernel.recurs:
        print("".join(f"dependence: {text}\n" for text in _dependences(kernel)))
    rows = ([",".join(c.order) or "(no loops)", ", ".join(c.convert), _sweeps(kernel, c)] for c in listed)
    columns = 3 if kernel.recurs else 2
    print_table(["candidate", "converts", "directions"][:columns], (row[:columns] for row in rows))
    if not complete:
        print("These are the strategies' picks and a seeded sample of the other orders.")
    print()
    print_table(
        ["strategy", "picks"], ([name, str(pick or "nothing: it gives up")] for name, pick in picks.items())
    )
    print()
    if len(excluded) > _MOST_EXCLUDED:
        examples = {reason: order for order, reason in reversed(list(excluded.items()))}
        print_table(
            ["excluded, for example", "why"], ([",".join(o), why] for why, o in reversed(examples.items()))
        )
        print()
    elif excluded:
        print_table(["excluded", "why"], ([",".join(order), reason] for order, reason in excluded.items()))
        print()


def _explainer(strategies: Sequence[Strategy], named: Sequence[str]) -> tuple[str, Learned]:
    """The last learned strategy that the user named, or else `adaptive`."""
    asked = (*strategies, *map(load_strategy, (n for n in named if not n.lower().endswith(".py"))))
    return next((s.name, s.function) for s in reversed(asked) if isinstance(s.function, Learned))


def _schedules(model: Learned, choice: Choice) -> dict[Schedule, Price]:
    """The static rule knows no knobs, and MLIR has none."""
    if not isinstance(model, Adaptive) or choice.backend != "llvm":
        return {}
    return rivals.nearest_rivals(planner_for(problem_of(choice), choice, strategy=model))


def _costs_as_json(name: str, model: Learned, choice: Choice) -> dict[str, Any]:
    prices = model.prices(choice)
    least = min(price.total for price in prices.values())
    listed = [
        {**vars(candidate), **vars(price), "shortlisted": price.total <= WITHIN * least}
        for candidate, price in prices.items()
    ]
    return {"explained_by": name, "backend": choice.backend, "costs": listed}


def _explain(name: str, model: Learned, choice: Choice) -> None:
    if choice.kernel.is_program:
        for statement in choice.statements():
            print(printable(statement.kernel.expr))
            _explain(name, model, statement)
        return
    rows = []
    for candidate, price in sorted(model.prices(choice).items(), key=lambda pair: pair[1].total):
        rows.append([str(candidate), duration(total := price.total), "", "", "", ""])
        rows += [
            ["", "", term, f"{price.counts[term]:,.0f}", duration(seconds), f"{seconds / total:.0%}"]
            for term, seconds in sorted(price.seconds.items(), key=lambda pair: -pair[1])
            if seconds > _SMALLEST_SHARE * total
        ]
    informed = choice.statistics and not isinstance(model, Rule)
    assumed = "" if informed else ", assuming 10,000 for an unknown extent and 10 entries a row"
    print(f"What {printable(name)} predicts for {whose_code(choice.backend)}{assumed}:\n")
    headings = ["candidate", "time", "term", "count", "cost", "share"]
    print_table(headings, rows, right=["time", "count", "cost", "share"])
    print()
