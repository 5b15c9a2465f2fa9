"""autotune report: score strategies on stored results, and write plots, one HTML page and CSV files."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from autotune.commands import arguments
from autotune.errors import DataError, Error
from autotune.measure.store import read_cases
from autotune.ordering import Strategy, load_strategy
from autotune.ordering.strategy import BUNDLED, LEARNED
from autotune.report import wording
from autotune.report.agreement import agreements_of
from autotune.report.console import print_table, printable
from autotune.report.findings import Section, left_out, sections_of
from autotune.report.gaps import Gap, gaps_of
from autotune.report.sheets import write_sheets

_MOST_COMMANDS = 5


@click.command()
@arguments.stored_results
@arguments.strategy_option
def report(sources: Sequence[Path], folder: Path, strategies: tuple[str, ...]) -> None:
    """Score strategies on stored results, with no measuring.

    The page, its plots and the CSV files go to report/ in the first results folder. What `autotune learn`
    saved in that folder is scored too, if the folder is read: with --reference, only a DIR is.
    """
    if not (cases := read_cases(sources)):
        raise DataError(f"{sources[0]}: The folder has no results. Make some with `autotune run`.")
    learned = _learned(folder, strategies) if folder in sources else []
    scored, files = _loaded([*learned, *strategies])
    output = folder / "report"
    output.mkdir(parents=True, exist_ok=True)
    sections = sections_of(cases, scored)
    agreements, omitted = agreements_of(sections), left_out(cases, sections)
    for section in sections:
        _print_section(section)
        for gap in gaps_of(section, files, folder):
            _warn_of(gap, None if folder in sources else folder)
    for agreement in agreements:
        _say(*wording.agreement(agreement))
    _say("" if sections else wording.nothing_to_score(), wording.omissions(omitted))
    # The answer need not wait for matplotlib.
    from autotune.report.page import write_page

    write_sheets(output, cases, sections)
    click.echo(printable(f"The page: {write_page(output, sections, agreements, omitted, files)}"))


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
    strategies = arguments.all_strategies(paths)
    return strategies, {strategy.name: path for strategy, path in zip(strategies[len(BUNDLED) :], paths)}


def _print_section(section: Section) -> None:
    _say(f"On {section.setting}:", *wording.answer(section))
    print_table(wording.HEADINGS, wording.table(section), right=wording.HEADINGS[1:-1])
    click.echo()
    _say(*wording.caveats(section))
    if failed := sum(case.failed for case in section.cases):
        _warn(f"An order was wrong or crashed in {wording.counted(failed, 'case')}. See timings.csv.")


def _warn_of(gap: Gap, unread: Path | None) -> None:
    lines = [f"{gap.summary} To fill the gap, run on the same machine:", *gap.commands[:_MOST_COMMANDS]]
    if (more := len(gap.commands) - _MOST_COMMANDS) > 0:
        lines.append(f"and {more:,} more, which the page lists.")
    if unread:
        lines.append(
            f"Then score those runs too: {shlex.join(['autotune', 'report', '--reference', str(unread)])} ..."
        )
    _warn("\n  ".join(lines))


def _say(*lines: str) -> None:
    if text := "\n".join(filter(None, lines)):
        click.echo(printable(text) + "\n")


def _warn(text: str) -> None:
    click.echo(printable(f"Warning: {text}"), err=True)
