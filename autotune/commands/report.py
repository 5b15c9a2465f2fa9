"""autotune report: score strategies on stored results, as a page with plots, as Markdown or as JSON."""

from __future__ import annotations

import gc
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from autotune.commands import arguments
from autotune.errors import DataError, Error, KernelError, suggestion
from autotune.frozen import replace
from autotune.lab.report import summary, wording
from autotune.lab.report.agreement import agreements_of
from autotune.lab.report.causes import causes_of
from autotune.lab.report.console import print_table, printable, say
from autotune.lab.report.findings import Section, left_out, sections_of
from autotune.lab.report.gaps import Gap, gaps_of
from autotune.lab.report.schedules import surveys_of
from autotune.lab.report.sheets import write_sheets
from autotune.lab.results.store import read_cases
from autotune.measure.records import MLIR_STRATEGY, Case
from autotune.ordering.strategy import BUNDLED, LEARNED, Strategy, load_strategy

_MOST_COMMANDS = 5


@click.command()
@arguments.stored_results
@arguments.strategy_option
@click.option(
    "--backend",
    type=click.Choice(["llvm", "mlir"], False),
    help="Report only on autotune's code (llvm) or only on MLIR's (mlir). Default: both.",
)
@click.option(
    "--against",
    metavar="STRATEGY",
    default="default",
    help="Count gains and losses against this strategy, a name or a file. Default: MLIR's `default`.",
)
@click.option(
    "--markdown", is_flag=True, help="Print a short summary for a pull request, and write no files."
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON, and write no files.")
def report(
    sources: Sequence[Path],
    folder: Path,
    strategies: tuple[str, ...],
    backend: str | None,
    against: str,
    markdown: bool,
    as_json: bool,
) -> None:
    """Show how close each strategy comes to the fastest loop order.

    It reads the times that `autotune run` stored in each DIR (default: results), and measures nothing. It
    prints the scores, and writes a page with plots, and CSV files, to report/ in the first folder.
    On runs with --survey, it scores whole schedules.

    Strategies that `autotune learn` saved in that folder are scored too. With --reference, they are scored
    only if the folder is given as a DIR.
    """
    if markdown and as_json:
        raise KernelError("--markdown and --json each choose what is printed. Give one of them.")
    # The cases all stay alive, so the collector would only walk through them again and again.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    cases = _cases(sources, backend)
    named = [*strategies, against] if Path(against).suffix.lower() in (".py", ".json") else [*strategies]
    learned = _learned(folder, named) if folder in sources else []
    scored, files = _loaded([*learned, *named])
    sections = sections_of(cases, scored, _baseline(against, scored, files, cases))
    surveys, omitted = surveys_of(cases, scored), left_out(cases, sections)
    if as_json:
        click.echo(json.dumps(summary.as_json(sections, surveys, omitted)))
    elif markdown:
        click.echo(printable(summary.as_markdown(sections, surveys)))
    for section in sections:
        if not (markdown or as_json):
            _print_section(section)
        _warn_of_failures(section)
        for gap in gaps_of(section, files, folder):
            _warn_of(gap)
    if markdown or as_json:
        return
    for surveyed in surveys:
        say(surveyed.headline, surveyed.extent)
        _print_table(surveyed.table)
    agreements = agreements_of(sections)
    for agreement in agreements:
        say(*wording.agreement(agreement))
    say(wording.GLOSSARY if sections or surveys else wording.NOTHING_TO_SCORE, wording.omissions(omitted))
    # The answer need not wait for matplotlib.
    from autotune.lab.report.page import write_page

    output = folder / "report"
    output.mkdir(parents=True, exist_ok=True)
    write_sheets(output, cases, sections)
    click.echo(printable(f"The page: {write_page(output, sections, surveys, agreements, omitted, files)}"))


def _cases(sources: Sequence[Path], backend: str | None) -> list[Case]:
    cases = [case for case in read_cases(sources) if backend in (None, case.setting.backend)]
    if not cases:
        which, option = (
            (f" on {wording.whose_code(backend)}", f" --backend {backend}") if backend else ("", "")
        )
        raise DataError(
            f"{sources[0]}: The folder has no results{which}. Make some with `autotune run{option}`."
        )
    return cases


def _baseline(text: str, scored: Sequence[Strategy], files: Mapping[str, str], cases: Sequence[Case]) -> str:
    """The name that --against's strategy goes by in the report."""
    names = {strategy.name: strategy.name for strategy in scored} | {
        path: name for name, path in files.items()
    }
    if any(case.recorded_picks for case in cases):
        names[MLIR_STRATEGY] = MLIR_STRATEGY
    if found := names.get(text) or names.get(text.lower().replace("_", "-")):
        return found
    if text == MLIR_STRATEGY:
        raise DataError(f"--against {text}: No result holds an mlir-opt's own pick. See `run --mlir-flag`.")
    raise KernelError(
        f'--against: Unknown strategy "{text}". {suggestion(text, dict.fromkeys(names.values()))}'
    )


def _learned(folder: Path, given: Sequence[str]) -> list[str]:
    """A file that nobody asked for must not stop the report."""
    found, named = [], {Path(source).resolve() for source in given}
    for path in (folder / f"{name}.json" for name in LEARNED):
        if path.is_file() and path.resolve() not in named:
            try:
                load_strategy(path)
            except Error as error:
                _warn(f"{error} It is left out; run `autotune learn` again.")
            else:
                found.append(str(path))
    return found


def _loaded(extra: Sequence[str]) -> tuple[list[Strategy], dict[str, str]]:
    """All the strategies, and the file of each that is not bundled."""
    paths = list(dict.fromkeys(source for source in extra if source.lower().replace("_", "-") not in BUNDLED))
    strategies = [
        # A plug-in named mlir.py must not pass for mlir-opt's own pick.
        replace(strategy, name=f"{strategy.name} (file)") if strategy.name == MLIR_STRATEGY else strategy
        for strategy in arguments.all_strategies(paths)
    ]
    return strategies, {strategy.name: path for strategy, path in zip(strategies[len(BUNDLED) :], paths)}


def _print_section(section: Section) -> None:
    say(wording.headline(section), f"{wording.what_was_measured(section)} {section.setting}.")
    say(*wording.answer(section))
    for table in (wording.strategy_table(section), wording.part_table(section), wording.risk_table(section)):
        _print_table(table)
    for standing in section.featured:
        for duel in standing.losses_to_baseline[:1]:
            kernel = duel.pick.case.kernel
            lines = [
                f"The worst loss of {standing.name} to {section.against} is {wording.loss(duel)}.",
                f"{kernel.expr}; {wording.formats(kernel)}",
                *map(wording.cause, causes_of(duel, standing)),
            ]
            say("\n  ".join(lines))
    say(*wording.caveats(section))


def _print_table(table: wording.Table) -> None:
    if table.rows:
        print_table(table.headings, table.rows, right=table.numeric)
        click.echo()


def _warn_of_failures(section: Section) -> None:
    if failed := sum(case.failed for case in section.cases):
        cases = wording.counted(failed, "case")
        _warn(f"An order was wrong or crashed in {cases}. The full report's timings.csv names them.")


def _warn_of(gap: Gap) -> None:
    *runs, scoring = gap.commands
    lines = [f"{gap.summary} {gap.advice}, run:", *runs[:_MOST_COMMANDS]]
    if (more := len(runs) - _MOST_COMMANDS) > 0:
        lines.append(f"and {more:,} more, which the page lists.")
    _warn("\n  ".join([*lines, scoring]))


def _warn(text: str) -> None:
    click.echo(printable(f"Warning: {text}"), err=True)
