"""The plots that sum a section up, and those of the learned strategies' studies."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from autotune.lab.report import wording
from autotune.lab.report.drawing import BLUE, GREY, label, looks_of, slowdown_axis
from autotune.lab.report.findings import Section
from autotune.lab.report.schedules import plotted
from autotune.measure.records import Case

_WIDEST_PROFILE = 10.0
_MOST_TERMS = 15


def profile(section: Section) -> Figure:
    figure = Figure((10, 5.4))
    axes = figure.add_axes((0.085, 0.155, 0.61, 0.7))
    looks, total = looks_of(section), len(section.cases)
    # The proposed heuristics' curves lie on one another, so the best stands for them all.
    names = {s.name for s in (*section.featured, section.best_hand_written, section.ready_list)}
    shown = sorted((s for s in section.rows if s.score and s.name in names), key=lambda s: s.mean)
    most = min(_WIDEST_PROFILE, max([1.2, *(s.score.worst * 1.05 for s in shown if s.score)]))
    grid, lowest = np.geomspace(1, most, 600), 1.0
    for number, standing in enumerate(shown):
        slowdowns = np.sort([pick.slowdown for pick in standing.picks if pick.slowdown])
        shares = np.searchsorted(slowdowns, grid, side="right") / total
        look, lowest = looks[standing.name], min(lowest, shares[0])
        axes.plot(
            grid,
            shares,
            drawstyle="steps-post",
            color=look.colour,
            linestyle=look.line,
            linewidth=look.width,
            marker=look.marker,
            markersize=3.5 + look.width,
            # Staggered, so that curves which coincide can still be told apart.
            markevery=(20 + 37 * number % 120, 120),
            zorder=6 if standing.users else 2 + look.width,
            label=f"{label(standing.name, 22)}:  {wording.bound(standing)}{wording.factor(standing.mean)}×",
        )
    slowdown_axis(axes, most)
    axes.set_ylim(max(0.0, np.floor(10 * lowest - 0.3) / 10), 1.015)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=" %"))
    axes.yaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    axes.set(
        xlabel="slowdown: time of the picked order over that of the fastest",
        ylabel="cases within that slowdown",
    )
    if shown:
        title = "strategy, and its mean slowdown"
        axes.legend(
            title=title,
            alignment="left",
            loc="upper left",
            bbox_to_anchor=(1.01, 1.02),
            handlelength=3,
            labelspacing=0.7,
        )
    code = wording.whose_code(section.setting.backend)
    _heading(figure, f"How close each strategy comes to the fastest order, on {code}", section)
    notes = ["Higher is better. Of the proposed heuristics, only the best is drawn."]
    if any(standing.model for standing in shown) and not any(standing.seen for standing in shown):
        notes.append("Learned strategies are scored on held-out cases.")
    if any(s.score and s.score.cases < total for s in shown):
        notes.append("A pick that was not timed never counts.")
    if any(standing.counts["cut"] for standing in shown):
        notes.append("A pick that was stopped early counts at its lower bound.")
    figure.text(0.085, 0.012, textwrap.fill(" ".join(notes), 160), color=GREY, fontsize=8)
    return figure


def slowdown(section: Section) -> Figure:
    shown = [(standing, standing.score) for standing in section.rows if standing.score]
    height = 1.7 + 0.3 * len(shown)
    figure = Figure((10, height))
    spacing = {"left": 0.2, "right": 0.97, "bottom": 0.55 / height, "top": 1 - 1.1 / height, "wspace": 0.08}
    left, right = figure.subplots(1, 2, sharey=True, gridspec_kw=spacing)
    looks = looks_of(section)
    for axes, title, field in ((left, "geometric mean", "mean"), (right, "95th percentile", "percentile_95")):
        estimates = [getattr(score, field) for _, score in shown]
        most = max([1.1, *(estimate.high for estimate in estimates)]) ** 1.2
        for row, ((standing, _), estimate) in enumerate(zip(shown, estimates)):
            look = looks[standing.name]
            axes.plot([estimate.low, estimate.high], [row, row], color=look.colour, linewidth=1.5)
            axes.plot(estimate.value, row, color=look.colour, marker=look.marker or "|", markersize=7)
            text = wording.bound(standing) + wording.factor(estimate.value)
            axes.text(estimate.high * most**0.025, row, text, va="center", fontsize=9)
        slowdown_axis(axes, most)
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("slowdown, with its 95 % interval")
    left.set_yticks(range(len(shown)), [label(standing.name, 24) for standing, _ in shown])
    left.set_ylim(max(len(shown), 1) - 0.4, -0.6)
    _heading(figure, "What each strategy loses against the fastest order", section)
    return figure


def predicted(cases: Sequence[Case]) -> Figure:
    """Only the differences within a case decide a pick, so the second plot shows those."""
    figure, pairs = Figure((10, 4.8)), [prediction.pairs for prediction in plotted(cases)]
    spacing = {"left": 0.08, "right": 0.98, "bottom": 0.12, "top": 0.92, "wspace": 0.25}
    views = {
        "time, in seconds": np.vstack(pairs),
        "time over the mean of its case": np.vstack(
            [own / np.exp(np.log(own).mean(axis=0)) for own in pairs]
        ),
    }
    for axes, (title, points) in zip(figure.subplots(1, 2, gridspec_kw=spacing), views.items()):
        ends = [points.min() / 1.3, points.max() * 1.3]
        axes.plot(ends, ends, color=GREY, linewidth=0.8)
        axes.plot(*points.T, ".", color=BLUE, markersize=4, alpha=0.5, markeredgewidth=0, rasterized=True)
        axes.set(title=title, xscale="log", yscale="log", xlim=ends, ylim=ends)
        axes.set(xlabel="predicted by adaptive", ylabel="measured")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1,) if ends[1] > 300 * ends[0] else (1, 2, 5)))
            axis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid()
    return figure


def history(section: Section) -> Figure | None:
    studies = {name: np.array(fit.history, float) for name, fit in section.fits.items() if fit.history}
    studies = {name: means[np.isfinite(means)] for name, means in studies.items() if np.isfinite(means).any()}
    if not studies:
        return None
    figure = Figure((10, 3.4))
    spacing = {"left": 0.08, "right": 0.98, "bottom": 0.15, "top": 0.9}
    for axes, (name, means) in zip(
        figure.subplots(1, len(studies), squeeze=False, gridspec_kw=spacing)[0], studies.items()
    ):
        trials = np.arange(1, len(means) + 1)
        axes.plot(trials, means, ".", color="#aaaaaa", markersize=3, label="each trial", rasterized=True)
        axes.plot(
            trials, np.minimum.accumulate(means), color=BLUE, drawstyle="steps-post", label="best so far"
        )
        # A few wild trials would flatten the rest.
        least, most = means.min(), max(means[0], np.quantile(means, 0.95), means.min() + 0.001)
        axes.set_ylim(least - 0.05 * (most - least), most + 0.2 * (most - least))
        axes.ticklabel_format(useOffset=False)
        axes.set(title=label(name), xlabel="optuna trial")
        axes.legend(loc="upper right", ncols=2, frameon=True, framealpha=1)
    figure.axes[0].set_ylabel("mean slowdown in training")
    return figure


def importances(section: Section) -> Figure | None:
    studies = {name: fit.importances for name, fit in section.fits.items() if fit.importances}
    if not studies:
        return None
    height = 1 + 0.24 * min(_MOST_TERMS, max(map(len, studies.values())))
    figure = Figure((10, height))
    spacing = {"left": 0.16, "right": 0.97, "bottom": 0.55 / height, "top": 1 - 0.35 / height, "wspace": 0.5}
    for axes, (name, shares) in zip(
        figure.subplots(1, len(studies), squeeze=False, gridspec_kw=spacing)[0], studies.items()
    ):
        terms = sorted(shares, key=lambda term: -shares[term])[:_MOST_TERMS]
        axes.barh(range(len(terms)), [shares[term] for term in terms], color=BLUE)
        axes.set_yticks(range(len(terms)), [label(term, 20) for term in terms])
        axes.invert_yaxis()
        axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=" %"))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.grid(axis="x")
        axes.set(title=label(name), xlabel="importance of the term's weight")
    return figure


def _heading(figure: Figure, title: str, section: Section) -> None:
    height = figure.get_figheight()
    detail = textwrap.fill(label(f"{wording.extent(section)} on {section.setting}", 270), 140)
    figure.text(0.085, 1 - 0.15 / height, title, fontsize=13, fontweight="bold", va="top")
    figure.text(0.085, 1 - 0.43 / height, detail, fontsize=8.5, color=GREY, va="top")
