"""The picks that were never measured, and the commands that would measure them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.frozen import frozen
from autotune.lab.report.findings import Section
from autotune.lab.report.wording import command, counted


@frozen
class Gap:
    summary: str
    commands: Sequence[str]


def gaps_of(section: Section, files: Mapping[str, str], folder: Path) -> list[Gap]:
    """`files` gives the `--strategy` argument of each strategy that is not bundled."""
    gaps = []
    for standing in section.standings:
        if cases := [pick.case for pick in standing.picks if pick.status == "not measured"]:
            named = ["--strategy", files[standing.name]] if standing.name in files else []
            summary = (
                f"{standing.name} picks an order that was never measured in {len(cases):,} of "
                f"{counted(len(section.cases), 'case')}, which its scores leave out."
            )
            gaps.append(
                Gap(summary, [command(c, *named, "--results", str(folder), "--resume") for c in cases])
            )
    return gaps
