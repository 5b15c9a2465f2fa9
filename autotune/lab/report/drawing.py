"""What all plots share: their look, their axes and their files."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from autotune.frozen import frozen
from autotune.lab.report.console import printable
from autotune.lab.report.findings import Section
from autotune.lab.report.picks import READY_LIST

GREY = "#666666"
BLUE = "#0072B2"
_SETTINGS: Any = {
    # A name may hold a dollar sign.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "autotune",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
}


@frozen
class Look:
    """The colours are Okabe and Ito's, for the colour-blind. No two looks differ in colour alone."""

    colour: str
    marker: str
    line: str = "-"
    width: float = 2.4


_LOOKS = {
    "adaptive": Look("#D55E00", "o"),
    "adaptive-static": Look(BLUE, "s"),
    "default": Look("#000000", "D"),
    "dense-outer": Look("#E69F00", "^", "--", 1.1),
    "sparse-outer": Look("#56B4E9", "v", "--", 1.1),
    "sequential-first": Look("#009E73", "<", "-.", 1.1),
    "parallel-first": Look("#CC79A7", ">", "-.", 1.1),
    "memory-aware": Look("#999999", "x", "--", 1.1),
    "adaptive-rules": Look("#E69F00", "+", "-.", 1.1),
    READY_LIST: Look(GREY, "", ":", 2.0),
}
# Thinner than `default`, which shows from under a variation of it.
_USERS = [
    Look(colour, marker, width=1.5)
    for colour, marker in (("#009E73", "P"), ("#CC79A7", "X"), ("#56B4E9", "*"), ("#E69F00", "p"))
]


def looks_of(section: Section) -> dict[str, Look]:
    return _LOOKS | dict(zip(sorted(s.name for s in section.standings if s.users), cycle(_USERS)))


def label(name: str, most: int = 28) -> str:
    """Shortened in the middle, since names often differ only at their ends."""
    name = " ".join(printable(name).split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most // 2) + 1 :]}"


def factor_ticks(most: float) -> list[float]:
    """Round slowdowns for a logarithmic axis."""
    for ticks in ([1, 1.05, 1.1, 1.2, 1.3, 1.5], [1, 1.2, 1.5, 2, 3, 5, 10], [1, 2, 5, 10, 20, 50, 100]):
        if most <= ticks[-1]:
            return [tick for tick in ticks if tick <= most]
    return [10.0**power for power in range(12) if 10**power <= most]


def slowdown_axis(axes: Axes, most: float) -> None:
    ticks = factor_ticks(most)
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_xlim(most**-0.025, most**1.025)
    axes.grid(axis="x")


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def save(figure: Figure, stem: Path) -> bytes:
    """Writes a PNG and an SVG, and returns the latter."""
    figure.savefig(stem.with_suffix(".png"), dpi=130, pil_kwargs={"compress_level": 3})
    figure.savefig(stem.with_suffix(".svg"), metadata={"Date": None})
    return stem.with_suffix(".svg").read_bytes()
