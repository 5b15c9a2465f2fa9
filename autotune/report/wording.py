"""The findings as sentences and table cells, for the terminal and the page alike."""

from __future__ import annotations

import shlex
import statistics
from collections import Counter
from collections.abc import Callable, Iterable

from autotune.learn.scoring import Estimate, Pick, share_of_loss_removed
from autotune.measure.records import Case
from autotune.ordering.strategy import CONFINED
from autotune.report.agreement import Agreement
from autotune.report.claims import bound_of_gain
from autotune.report.findings import Section, Standing

HEADINGS = (
    "strategy",
    "cases",
    "mean slowdown",
    "95th percentile",
    "worst",
    "wins",
    "gain over default",
    "picks",
)
_REMARKS = ("cut", "gave up", "not measured", "wrong", "crashed", "rejected", "reordered")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def factor(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def percent(share: float) -> str:
    return f"{100 * share:.0f} %"


def change(ratio: float) -> str:
    """A ratio of speeds, as the percentage by which it is faster."""
    points = 100 * (ratio - 1)
    return f"{points:+z,.0f} %" if abs(points) >= 10 else f"{points:+z.1f} %"


def with_interval(estimate: Estimate, spell: Callable[[float], str] = factor) -> str:
    if estimate.low == estimate.high:
        return spell(estimate.value)
    low, high = (spell(end).removesuffix(" %") for end in (estimate.low, estimate.high))
    return f"{spell(estimate.value)} ({low} to {high})"


def slowdown(pick: Pick) -> str:
    return "≥ " * (pick.status == "cut") + f"{factor(pick.slowdown)}×" if pick.slowdown else pick.status


def command(case: Case, *options: str) -> str:
    return shlex.join(["autotune", "run", *case.arguments, *options])


def remarks(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in _REMARKS if counts[status])


def table(section: Section) -> list[list[str]]:
    return [_row(standing, section.standing("default")) for standing in section.rows]


def extent(section: Section) -> str:
    matrices = counted(len({case.matrix for case in section.cases}), "matrix", "matrices")
    return f"{counted(len(section.cases), 'case')} ({counted(len(section.kernels), 'kernel')}, {matrices})"


def answer(section: Section) -> list[str]:
    """The first sentence can stand alone."""
    default, total = section.standing("default"), len(section.cases)
    # A strategy that has a time for only a few cases must not lead on those.
    most = max(standing.score.cases if standing.score else 0 for standing in section.standings)
    leader = next((s for s in section.standings if s.score and 2 * s.score.cases >= most), None)
    if leader is None:
        return [f"No strategy's pick has a time in these {extent(section)}."]
    level = [s.name for s in section.standings if s is not leader and s.mean == leader.mean]
    shared = f", level with {level[0] if len(level) == 1 else f'{len(level)} others'}" if level else ""
    lines = [f"Over {extent(section)}, {leader.name} does best{shared}: {_takes(leader, total)}."]
    if default is not leader:
        lines.append(f"MLIR's default: {_takes(default, total)}.")
    others = [standing for standing in section.featured[1:] if standing is not leader]
    for standing in (s for s in [leader, *others] if s is not default):
        opening = [] if standing is leader else [f"{standing.name}: {_takes(standing, total)}."]
        lines += filter(None, [" ".join([*opening, *_against(standing, default)])])
    proposed = next(s for s in section.standings if s.name in CONFINED and s is not default)
    if proposed.gain and proposed is not leader:
        lines.append(
            f"The best of the other hand-written rules is {proposed.name}, whose gain over default is "
            f"{_gain(proposed, default)}."
        )
    if section.ready_list.score:
        lines.append(
            "No rule that is confined to MLIR's ready list can do better here than a mean slowdown of "
            f"{factor(section.ready_list.mean)}×."
        )
    if section.noise:
        lines.append(
            f"The noise floor is {section.noise.mean.value:.3f}×: the slowdown of one run's winner "
            f"in a second run, over {counted(section.noise.cases, 'repeat')}."
        )
    return lines


def caveats(section: Section) -> list[str]:
    cases = section.cases
    statuses = Counter(timing.status for case in cases for timing in case.timings)
    lines = []
    if sampled := sum(not case.complete for case in cases):
        lines.append(
            f"In {counted(sampled, 'case')} only a sample of the orders was timed. There, “best” is the "
            "best of the sample, for the ready list too."
        )
    if any(standing.counts["cut"] for standing in section.rows):
        lines.append(
            "A cut pick was stopped early as hopeless, so its time is a lower bound. Figures that rest "
            "on one are marked ≥ or ≤, or ≈ where there are bounds on both sides."
        )
    if text := remarks(statuses):
        lines.append(f"Of {counted(statuses.total(), 'timing')}: {text}.")
    if busy := sum(case.busy for case in cases):
        lines.append(f"{counted(busy, 'case')} ran while the machine was busy.")
    for standing in (standing for standing in section.standings if standing.seen):
        lines.append(
            f"{standing.name} has no held-out weights for {counted(standing.seen, 'case')}, so its score may "
            "flatter it."
        )
    return lines


def omissions(reasons: Counter[str]) -> str:
    listed = ", ".join(f"{counted(count, 'run')} {reason}" for reason, count in reasons.most_common())
    return f"Left out of the scores: {listed}." if listed else ""


def nothing_to_score() -> str:
    return (
        "There is nothing to score: strategies are compared on untuned runs that time two or more orders "
        "of a kernel. Make one with `autotune run spmm`."
    )


def agreement(found: Agreement) -> list[str]:
    lines = [
        f"{counted(len(found.winners.picks), 'case')} ran on both our back end and {found.mlir.generator}."
    ]
    if values := found.correlations:
        lines.append(
            f"The rank correlation of the orders timed on both has a median of "
            f"{statistics.median(values):.2f} and a mean of {statistics.mean(values):.2f}, "
            f"over {counted(len(values), 'case')}."
        )
    if score := found.winners.score:
        sign = bound(found.winners)
        lines.append(
            f"When MLIR compiles our winner, its slowdown against MLIR's best order has a geometric mean of "
            f"{sign}{with_interval(score.mean)} and a 95th percentile of "
            f"{sign}{factor(score.percentile_95.value)}."
        )
    if text := remarks(found.winners.counts):
        lines.append(f"Our winners under MLIR: {text}.")
    return lines


def bound(standing: Standing) -> str:
    return "≥ " if standing.counts["cut"] else ""


def gain_bound(standing: Standing, default: Standing) -> str:
    """Where the two pick the same order the ratio is 1, cut or not."""
    pairs = [
        (own.status == "cut", theirs.status == "cut")
        for own, theirs in zip(standing.picks, default.picks)
        if own.slowdown and theirs.slowdown and own.candidate != theirs.candidate
    ]
    return bound_of_gain(any(own for own, _ in pairs), any(theirs for _, theirs in pairs))


def _gain(standing: Standing, default: Standing) -> str:
    if standing.gain is None or standing is default:
        return ""
    return gain_bound(standing, default) + with_interval(standing.gain, change)


def _takes(standing: Standing, total: int) -> str:
    if (score := standing.score) is None:
        return f"none of its picks has a time ({remarks(standing.counts)})"
    some = f", in the {counted(score.cases, 'case')} with a time" if score.cases < total else ""
    least = "at least " if standing.counts["cut"] else ""
    return f"its picks take {least}{factor(score.mean.value)}× the time of the fastest on average{some}"


def _against(standing: Standing, default: Standing) -> Iterable[str]:
    if standing.gain:
        removed = share_of_loss_removed(standing.picks, default.picks)
        more = f", which removes {percent(removed)} of default's loss" if removed and removed > 0 else ""
        yield f"The gain of {standing.name} over default is {_gain(standing, default)}{more}."


def _row(standing: Standing, default: Standing) -> list[str]:
    if (score := standing.score) is None:
        return [standing.name, "0", "", "", "", "", "", remarks(standing.counts)]
    sign = bound(standing)
    return [
        standing.name,
        f"{score.cases:,}",
        sign + with_interval(score.mean),
        sign + with_interval(score.percentile_95),
        sign + factor(score.worst),
        with_interval(score.wins, percent),
        _gain(standing, default),
        remarks(standing.counts),
    ]
