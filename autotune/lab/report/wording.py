"""The findings as sentences and table cells, for the terminal and the page alike."""

from __future__ import annotations

import shlex
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from autotune.errors import KernelError
from autotune.frozen import frozen
from autotune.lab.report.agreement import Agreement
from autotune.lab.report.causes import Cause
from autotune.lab.report.console import duration
from autotune.lab.report.findings import GENERATED, OTHERS, SUITE, Section, Standing
from autotune.lab.scoring import MUCH_SLOWER, Duel, Estimate, Pick, duels
from autotune.language.format_parser import parse_format
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.measure.records import MLIR_STRATEGY, Case

GLOSSARY = (
    "A case is one kernel on one matrix. A strategy picks one loop order for each case, and the pick's "
    "slowdown is its time over that of the case's fastest order. Means are geometric, and brackets hold "
    "95 % intervals."
)
NOTHING_TO_SCORE = (
    "There is nothing to score: strategies are compared on untuned runs that time two or more orders "
    "of a kernel. Make one with `autotune run spmm`."
)
REMARKS = ("cut", "gave up", "not measured", "wrong", "crashed", "rejected", "reordered")
_ORIGINS = {SUITE: "of the bundled suite", GENERATED: "generated at random", OTHERS: "of your own"}
_MOST_NAMES = 3


@frozen
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def numeric(self) -> list[str]:
        """The headings of the columns that are aligned to the right."""
        return [heading for heading in self.headings[1:] if heading != "picks"]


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
    return ">= " * (pick.status == "cut") + f"{factor(pick.slowdown)}x" if pick.slowdown else pick.status


def command(case: Case, *options: str) -> str:
    return shlex.join(["autotune", "run", *case.arguments, *options])


def remarks(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in REMARKS if counts[status])


def whose_code(backend: str) -> str:
    return "MLIR's code" if backend == "mlir" else "autotune's code"


def formats(kernel: Kernel) -> str:
    """With the type and the sizes: all that the expression does not say."""
    stored = [f"{tensor}: {_short(format)}" for tensor, format in kernel.formats.items()]
    return "; ".join([*stored, *(f"{loop} = {size}" for loop, size in kernel.sizes.items()), kernel.dtype])


def extent(section: Section) -> str:
    matrices = counted(len({case.matrix for case in section.cases}), "matrix", "matrices")
    return f"{counted(len(section.cases), 'case')} ({counted(len(section.kernels), 'kernel')}, {matrices})"


def what_was_measured(section: Section) -> str:
    parts = section.parts.items()
    kernels = _listed([f"{counted(len(part.kernels), 'kernel')} {_ORIGINS[name]}" for name, part in parts])
    matrices = counted(len({case.matrix for case in section.cases}), "matrix", "matrices")
    return f"{counted(len(section.cases), 'case')}: {kernels}, on {matrices}."


def headline(section: Section) -> str:
    opening, leaders, baseline = (
        f"On {whose_code(section.setting.backend)},",
        section.leaders,
        section.baseline,
    )
    if not leaders:
        return f"{opening} no strategy picks an order that was timed."
    takes = f"take {factor(leaders[0].mean)} times as long as the fastest order, on average"
    if any(leader is baseline for leader in leaders):
        return (
            f"{opening} no strategy is measurably better than {_name(baseline)}, whose picks take "
            f"{factor(baseline.mean)} times as long as the fastest order, on average."
        )
    if len(leaders) == 1:
        best = f"{_name(leaders[0])} does best: its picks {takes}"
    else:
        names = [leader.name for leader in leaders]
        named = names if len(names) <= _MOST_NAMES else [names[0], f"{len(names) - 1} others"]
        best = f"{_listed(named)} tie for best: the picks of {names[0]} {takes}"
    theirs = f", and those of {_name(baseline)} {factor(baseline.mean)} times" if baseline.score else ""
    return f"{opening} {best}{theirs}."


def answer(section: Section) -> list[str]:
    """What follows the headline."""
    baseline, rule = section.baseline, section.best_hand_written
    shown = [s for s in section.standings if s is not baseline and any(s is f for f in section.featured)]
    lines = [f"{standing.name} {_compared(standing, baseline)}" for standing in shown]
    if rule is not baseline and rule.gain:
        lines.append(f"The best of the proposed heuristics, {rule.name}, {_compared(rule, baseline)}")
    if section.ready_list.score:
        lines.append(
            "No heuristic that only chooses among the loops that MLIR's sorter offers (its ready list) can "
            f"reach a mean slowdown below {factor(section.ready_list.mean)}."
        )
    if section.noise:
        lines.append(
            f"Noise alone gives a slowdown of {section.noise.mean.value:.3f}: that of one run's winner "
            f"in a second run, over {counted(section.noise.cases, 'repeat')}."
        )
    return lines


def strategy_table(section: Section) -> Table:
    headings = "strategy", "cases", "mean slowdown", "95th percentile", "worst", "wins"
    rows = [_row(standing, section.baseline) for standing in section.rows]
    return Table([*headings, f"gain over {section.against}", "picks"], rows)


def risk_table(section: Section) -> Table:
    """How often, and how badly, each strategy is slower than the baseline."""
    headings = f"against {section.against}", "faster", "slower", *risk_headings()
    rows = [
        [s.name, *(_share(count, risk.cases) for count in (risk.faster, risk.slower)), *risk_cells(s)]
        for s in section.standings
        if s is not section.baseline and (risk := s.risk)
    ]
    return Table(headings, rows)


def risk_headings() -> list[str]:
    return [f"over {percent(MUCH_SLOWER - 1)} slower", "over twice as slow", "at worst"]


def risk_cells(standing: Standing) -> list[str]:
    if (risk := standing.risk) is None:
        return [""] * len(risk_headings())
    worst = ratio(risk.worst) if risk.worst.ratio > 1 else "never slower"
    return [_share(risk.much_slower, risk.cases), _share(risk.twice_as_slow, risk.cases), worst]


def part_table(section: Section) -> Table:
    """The mean slowdowns by where the kernels come from. It has no rows if they all come from one place."""
    parts = section.parts
    headings = [f"{origin} ({counted(len(part.cases), 'case')})" for origin, part in parts.items()]
    columns = [{standing.name: mean(standing) for standing in part.rows} for part in parts.values()]
    rows = [[s.name, *(column[s.name] for column in columns)] for s in section.rows if len(parts) > 1]
    return Table(["mean slowdown", *headings], rows)


def loss(duel: Duel) -> str:
    case = duel.pick.case
    return (
        f"{ratio(duel)} on {case.kernel.name}, {case.matrix}: it picks {duel.pick.candidate} "
        f"over {duel.rival.candidate}"
    )


def cause(found: Cause) -> str:
    """For example: "adaptive predicts 3.10x: L2 miss +1.20 ms, vector store +310 us; it saves ..."."""
    verdict = f"predicts {factor(found.ratio)}x" + ("" if found.foreseen else ", and so misses the loss")
    return f"{found.model} {verdict} ({differences(found)})"


def differences(found: Cause) -> str:
    dearer, cheaper = (
        ", ".join(f"{t.name} {'+' if t.seconds > 0 else '-'}{duration(abs(t.seconds))}" for t in terms)
        for terms in (found.dearer, found.cheaper)
    )
    return "; ".join(filter(None, [dearer, cheaper])) or "no term differs"


def caveats(section: Section) -> list[str]:
    cases = section.cases
    statuses = Counter(timing.status for case in cases for timing in case.timings)
    lines = []
    if any(standing.name == MLIR_STRATEGY for standing in section.standings):
        lines.append(f"The strategy {MLIR_STRATEGY} is the order that this mlir-opt picked by itself.")
    if sampled := sum(not case.complete for case in cases):
        lines.append(
            f"In {counted(sampled, 'case')} only a sample of the orders was timed. There, the fastest order "
            "is the best of the sample."
        )
    if any(standing.counts["cut"] for standing in section.rows):
        lines.append(
            "A cut pick was stopped early as hopeless, and counts with the time that it had taken by then. "
            "So a slowdown marked >= may really be higher, and a gain marked ? is approximate."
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


def agreement(found: Agreement) -> list[str]:
    cases = counted(len(found.winners.picks), "case")
    lines = [f"{cases} ran on both autotune's code and that of {found.mlir.generator}."]
    if values := found.correlations:
        lines.append(
            f"The rank correlation of the orders timed on both has a median of "
            f"{statistics.median(values):.2f} and a mean of {statistics.mean(values):.2f}, "
            f"over {counted(len(values), 'case')}."
        )
    if score := found.winners.score:
        sign = bound(found.winners)
        lines.append(
            f"When MLIR compiles autotune's winner, its slowdown there has a geometric mean of "
            f"{sign}{with_interval(score.mean)} and a 95th percentile of "
            f"{sign}{factor(score.percentile_95.value)}."
        )
    if text := remarks(found.winners.counts):
        lines.append(f"autotune's winners under MLIR: {text}.")
    return lines


def bound(standing: Standing) -> str:
    return ">= " if standing.counts["cut"] else ""


def mean(standing: Standing) -> str:
    return bound(standing) + with_interval(standing.score.mean) if standing.score else ""


def gain(standing: Standing) -> str:
    if standing.gain is None:
        return ""
    # Where the two pick the same order the ratio is 1, cut or not.
    apart = (d for d in duels(standing.picks, standing.rivals) if d.pick.candidate != d.rival.candidate)
    rests_on_cut = any("cut" in (duel.pick.status, duel.rival.status) for duel in apart)
    return with_interval(standing.gain, change) + ("?" if rests_on_cut else "")


def ratio(duel: Duel) -> str:
    return f"{'>= ' if duel.pick.status == 'cut' else ''}{factor(duel.ratio)}x"


@lru_cache(maxsize=256)
def _short(format: Format) -> str:
    blocks = ",".join(str(level.block) for level in format.levels[-2:])
    names = ["csr", "csc", "dcsr", "dcsc", "sparse", "coo", "csf", f"bsr({blocks})"]
    for name in names:
        with suppress(KernelError):
            if parse_format(name, format.rank) == format:
                return name
    return str(format)


def _name(standing: Standing) -> str:
    known = {"default": "MLIR's default", MLIR_STRATEGY: "this mlir-opt"}
    return known.get(standing.name, standing.name)


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _share(count: int, total: int) -> str:
    return f"{count:,} ({100 * count / total:.1f} %)" if count else "0"


def _compared(standing: Standing, baseline: Standing) -> str:
    """A sentence, less its subject."""
    if standing.gain is None or (risk := standing.risk) is None:
        return f"cannot be compared with {baseline.name}: in no case were the picks of both timed."
    if standing.beats(baseline):
        verdict = f"is {factor(standing.gain.value)} times as fast as {baseline.name} on average"
        if (removed := standing.loss_removed) and removed > 0:
            verdict += f", which wins back {percent(removed)} of what {baseline.name} loses"
    elif baseline.beats(standing):
        verdict = f"takes {factor(1 / standing.gain.value)} times as long as {baseline.name} on average"
    else:
        verdict = f"ties with {baseline.name} on average"
    often = f"over {percent(MUCH_SLOWER - 1)} slower"
    if not risk.much_slower:
        return f"{verdict}. It is never {often}."
    return (
        f"{verdict}. It is {often} in {risk.much_slower:,} of {counted(risk.cases, 'case')}, "
        f"and at worst takes {factor(risk.worst.ratio)} times as long."
    )


def _row(standing: Standing, baseline: Standing) -> list[str]:
    if (score := standing.score) is None:
        return [standing.name, "0", "", "", "", "", "", remarks(standing.counts)]
    return [
        standing.name,
        f"{score.cases:,}",
        mean(standing),
        bound(standing) + with_interval(score.percentile_95),
        bound(standing) + factor(score.worst),
        with_interval(score.wins, percent),
        "" if standing is baseline else gain(standing),
        remarks(standing.counts),
    ]
