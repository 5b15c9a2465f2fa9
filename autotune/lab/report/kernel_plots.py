"""The plots with a row for each kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from autotune.lab.report.drawing import GREY, factor_ticks, label, looks_of, slowdown_axis
from autotune.lab.report.findings import Section
from autotune.lab.report.wording import factor
from autotune.lab.scoring import Pick, geometric_mean

MOST_ROWS = 30
_ROW_INCHES = 0.25
_WIDTH = 12.0
_DARKEST = 5.0
_WIDEST_STRIP = 20.0


def heatmap(section: Section) -> Figure:
    kernels, columns = _by_loss(section), section.rows
    picks = [[[s.picks[n] for n in section.kernels[kernel]] for s in columns] for kernel in kernels]
    means = np.array([[_mean(cell) for cell in row] for row in picks])
    cut = np.array([[any(pick.status == "cut" for pick in cell) for cell in row] for row in picks])
    scale = ScalarMappable(LogNorm(1, _DARKEST), colormaps["YlGnBu"].with_extremes(bad="#bbbbbb"))
    figure = Figure()
    axes = _with_rows(figure, kernels, top=1.9, bottom=0.15)
    axes.imshow(scale.to_rgba(np.ma.masked_invalid(means)), aspect="auto", interpolation="none")
    axes.set_axis_off()
    for column, standing in enumerate(columns):
        axes.axvline(column - 0.5, color="white", linewidth=1)
        name, above = " " + label(standing.name, 22), axes.get_xaxis_transform()
        axes.text(column, 1, name, transform=above, fontsize=9, rotation=40, rotation_mode="anchor")
    for (row, column), mean in np.ndenumerate(means):
        text = "not timed" if np.isnan(mean) else ("≥ " if cut[row, column] else "") + factor(mean)
        colour = "white" if mean > _DARKEST**0.55 else "black"
        axes.text(column, row, text, ha="center", va="center", fontsize=8.5, color=colour)
    height = figure.get_figheight()
    _title(
        figure,
        "Mean slowdown by kernel and strategy",
        "≥ marks a figure that rests on a pick that was stopped early.",
    )
    bar = figure.colorbar(
        scale,
        figure.add_axes((0.68, 1 - 0.33 / height, 0.28, 0.13 / height)),
        orientation="horizontal",
        extend="max",
    )
    bar.set_ticks(ticks := factor_ticks(_DARKEST), labels=[f"{tick:g}×" for tick in ticks])
    bar.minorticks_off()
    return figure


def orders(section: Section) -> Figure:
    """A row for each case where there is room, and otherwise for each kernel's longest-running case."""
    cases, groups = section.cases, {kernel: section.kernels[kernel] for kernel in _by_loss(section)}
    if len(cases) <= MOST_ROWS:
        shown = [(f"{label(k, 18)} on {label(cases[n].matrix, 14)}", n) for k in groups for n in groups[k]]
        detail = "Each stroke is one order."
    else:
        least = [case.best.seconds or 0.0 if case.best else 0.0 for case in cases]
        shown = [(kernel, max(numbers, key=least.__getitem__)) for kernel, numbers in groups.items()]
        detail = "Each stroke is one order, on the matrix where the kernel takes longest."
    strokes = [[(cases[n].slowdown(t), t.status) for t in cases[n].timings if t.seconds] for _, n in shown]
    most = min(_WIDEST_STRIP, max(1.2, *(value or 1.0 for row in strokes for value, _ in row)))
    figure, looks = Figure(), looks_of(section)
    axes = _with_rows(figure, [name for name, _ in shown], top=1.25, bottom=0.4)
    for status, marker, name in (("ok", "|", "an order"), ("cut", "4", "stopped early")):
        points = [(v, y) for y, row in enumerate(strokes) for v, s in row if v and s == status]
        across, down = np.array(points).reshape(-1, 2).T
        axes.plot(np.minimum(across, most), down, marker, color=GREY, ms=11, label=name)
    for place, standing in enumerate(section.featured):
        look = looks[standing.name]
        values = np.array([standing.picks[n].slowdown for _, n in shown], float)
        # Sizes differ, so that picks of the same order all show.
        axes.plot(
            np.minimum(values, most),
            range(len(values)),
            look.marker,
            color=look.colour,
            fillstyle="full" if place == 2 else "none",
            markersize=(8, 10, 5, 12)[min(place, 3)],
            mew=1.4 if place < 3 else 0.7,
            label=label(standing.name, 22),
        )
    slowdown_axis(axes, most)
    axes.tick_params(top=True, labeltop=True, labelsize=8)
    axes.hlines(range(len(strokes)), 1, most, color="#eeeeee", linewidth=0.6, zorder=0)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    beyond = f" Those past {most:g}× are drawn there." if most == _WIDEST_STRIP else ""
    _title(figure, "The time of every order over that of the fastest, with the picks marked", detail + beyond)
    corner = (0.012, 1 - 0.6 / figure.get_figheight())
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        *entries,
        loc="upper left",
        bbox_to_anchor=corner,
        ncols=8,
        fontsize=9,
        columnspacing=1,
        handletextpad=0.2,
    )
    return figure


def _mean(picks: Sequence[Pick]) -> float:
    slowdowns = [pick.slowdown for pick in picks if pick.slowdown]
    return geometric_mean(np.array(slowdowns)) if slowdowns else math.nan


def _by_loss(section: Section) -> list[str]:
    """The kernels where `default` loses most come first."""
    picks = section.standing("default").picks
    losses = {kernel: _mean([picks[n] for n in numbers]) for kernel, numbers in section.kernels.items()}
    return sorted(losses, key=lambda kernel: -np.nan_to_num(losses[kernel]))[:MOST_ROWS]


def _with_rows(figure: Figure, names: Sequence[str], top: float, bottom: float) -> Axes:
    """Sizes the figure and names the rows. The margins are in inches."""
    height = top + bottom + _ROW_INCHES * len(names)
    figure.set_size_inches(_WIDTH, height)
    axes = figure.add_axes((0.23, bottom / height, 0.67, 1 - (top + bottom) / height))
    beside = axes.get_yaxis_transform()
    for row, name in enumerate(names):
        axes.text(-0.006, row, label(name, 36), transform=beside, ha="right", va="center", fontsize=9)
    axes.set_ylim(len(names) - 0.5, -0.5)
    return axes


def _title(figure: Figure, title: str, detail: str) -> None:
    height = figure.get_figheight()
    figure.text(0.02, 1 - 0.15 / height, title, fontsize=13, fontweight="bold", va="top")
    figure.text(0.02, 1 - 0.43 / height, detail, fontsize=9, color=GREY, va="top")
