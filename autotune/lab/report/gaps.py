"""The picks that were never measured, and the commands that would measure them."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.codegen.cpu import host
from autotune.frozen import frozen
from autotune.lab.report.findings import Section
from autotune.lab.report.wording import command, counted


@frozen
class Gap:
    summary: str
    advice: str
    commands: Sequence[str]
    """The last one scores what the others have measured."""


def gaps_of(section: Section, files: Mapping[str, str], folder: Path) -> list[Gap]:
    """`files` gives the `--strategy` argument of each strategy that is not bundled.

    A command times all the orders of its case again, so it serves on any machine.
    """
    gaps, setting = [], section.setting
    is_here = setting.cpu == host() and setting.has_todays_code
    advice = "To fill the gap" if is_here else "To time those cases on this machine, and score them apart"
    for standing in section.standings:
        if cases := [pick.case for pick in standing.picks if pick.status == "not measured"]:
            named = ["--strategy", files[standing.name]] if standing.name in files else []
            summary = (
                f"{standing.name} picks an order that was never measured in {len(cases):,} of "
                f"{counted(len(section.cases), 'case')}, which its scores leave out."
            )
            runs = [command(case, *named, "--results", str(folder), "--resume") for case in cases]
            gaps.append(
                Gap(summary, advice, [*runs, shlex.join(["autotune", "report", str(folder), *named])])
            )
    return gaps
