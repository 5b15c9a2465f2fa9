"""Writes the plots, and one HTML page that holds them all."""

from __future__ import annotations

import base64
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import jinja2
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from autotune import __version__, folders
from autotune.lab.report import claims, drawing, grids, kernel_plots, plots, wording
from autotune.lab.report.agreement import Agreement
from autotune.lab.report.causes import causes_of
from autotune.lab.report.console import duration, printable
from autotune.lab.report.findings import Section
from autotune.lab.report.gaps import gaps_of
from autotune.lab.report.picks import READY_LIST
from autotune.lab.report.schedules import Surveys

T = TypeVar("T")

_PLOTS: dict[str, Callable[[Section], Figure | None]] = {
    "profile": plots.profile,
    "slowdown": plots.slowdown,
    "heatmap": kernel_plots.heatmap,
    "orders": kernel_plots.orders,
    "predicted": lambda section: plots.predicted(section.cases),
    "history": plots.history,
    "importances": plots.importances,
}
_PLOT_FILE = re.compile(rf"({'|'.join([*_PLOTS, 'schedules'])})(-\d+)?\.(png|svg)")
_MOST_LOSSES = 5


def write_page(
    output: Path,
    sections: Sequence[Section],
    surveys: Sequence[Surveys],
    agreements: Sequence[Agreement],
    left_out: Counter[str],
    files: Mapping[str, str],
) -> Path:
    """`output` is a folder in the results folder. `files` is as for `gaps_of`."""
    pictures = [_draw(_PLOTS, section, output, number) for number, section in enumerate(sections, 1)]
    of_surveys = [
        _draw({"schedules": plots.predicted}, own.cases, output, number)
        for number, own in enumerate(surveys, 1)
    ]
    drawn = {stem for own in (*pictures, *of_surveys) for stem, _ in own.values()}
    # An earlier report may have had more sections, and its plots would pass for this one's.
    for path in list(output.iterdir()):
        if _PLOT_FILE.fullmatch(path.name) and path.stem not in drawn:
            path.unlink()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    text = environment.get_template("page.html.jinja").render(
        sections=sections,
        pictures=pictures,
        surveys=list(zip(surveys, of_surveys)),
        agreements=agreements,
        left_out=left_out,
        files=files,
        gaps_of=lambda section: gaps_of(section, files, output.parent),
        most_losses=_MOST_LOSSES,
        causes_of=causes_of,
        terms={
            term: meaning
            for section in sections
            for standing in section.standings
            if standing.model
            for term, meaning in standing.model.meanings.items()
        },
        ready_list=READY_LIST,
        most_rows=kernel_plots.MOST_ROWS,
        version=__version__,
        unbroken=_unbroken,
        duration=duration,
        wording=wording,
        claims=claims,
        grids=grids,
    )
    page = output / "index.html"
    folders.write_outputs({page: text})
    return page


def _draw(
    kinds: Mapping[str, Callable[[T], Figure | None]], subject: T, output: Path, number: int
) -> dict[str, tuple[str, str]]:
    """Each plot's file name less its suffix, and its SVG in base 64."""
    pictures = {}
    with drawing.house_style():
        for name, plot in kinds.items():
            if figure := plot(subject):
                stem = name if number == 1 else f"{name}-{number}"
                pictures[name] = stem, base64.b64encode(drawing.save(figure, output / stem)).decode()
    return pictures


def _shown(value: object) -> object:
    return printable(value) if type(value) is str and not value.isprintable() else value


def _unbroken(sentence: str) -> Markup:
    """No line ends between a figure and its sign."""
    return escape(printable(sentence)).replace(" %", "\N{NBSP}%").replace("&gt;= ", "&gt;=\N{NBSP}")
