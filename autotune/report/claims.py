"""The gains that were claimed for the proposed strategies, beside the measured ones."""

from __future__ import annotations

from dataclasses import dataclass

from autotune.learn.scoring import Estimate, Pick
from autotune.report.findings import Section

SOURCE = "LLVM pull request 151885"
CLAIMED = {
    "dense-outer": "10–20 %",
    "sparse-outer": "5–15 %",
    "sequential-first": "none given",
    "parallel-first": "up to 38 %",
    "memory-aware": "up to 71 %",
    "adaptive-rules": "3–71 %, wins 30 % of cases",
}


@dataclass(frozen=True)
class Claim:
    """Against `default`, on the cases where both have a time."""

    strategy: str
    claimed: str
    gain: Estimate
    best_gain: float
    best: Pick
    best_bound: str
    """The sign that goes before the best gain, where a cut makes it a bound."""
    faster: float
    """The share of cases, ties apart."""
    slower: float

    @property
    def verdict(self) -> str:
        if self.gain.low > 1 or self.gain.high < 1:
            return "faster" if self.gain.low > 1 else "slower"
        return "no clear difference"


def claims_of(section: Section) -> list[Claim]:
    return [claim for name in CLAIMED if (claim := _claim(section, name))]


def bound_of_gain(own_cut: bool, default_cut: bool) -> str:
    return ("", "≤ ", "≥ ", "≈ ")[own_cut + 2 * default_cut]


def _claim(section: Section, name: str) -> Claim | None:
    standing = section.standing(name)
    both = zip(standing.picks, section.standing("default").picks)
    pairs = [
        (theirs.slowdown / own.slowdown, own, theirs)
        for own, theirs in both
        if own.slowdown and theirs.slowdown
    ]
    if standing.gain is None:
        return None
    apart = [ratio for ratio, own, theirs in pairs if _told_apart(own, theirs)]
    ratio, own, theirs = max(pairs, key=lambda pair: pair[0])
    bound = (
        ""
        if own.candidate == theirs.candidate
        else bound_of_gain(own.status == "cut", theirs.status == "cut")
    )
    faster, slower = sum(r > 1 for r in apart) / len(pairs), sum(r < 1 for r in apart) / len(pairs)
    return Claim(name, CLAIMED[name], standing.gain, ratio, own, bound, faster, slower)


def _told_apart(first: Pick, second: Pick) -> bool:
    """A lower bound can show that a pick is the slower one, but never the faster."""
    quicker, slower = sorted((first, second), key=lambda pick: pick.slowdown or 0.0)
    if quicker.timing is None or slower.timing is None or quicker.status == "cut":
        return False
    return not quicker.timing.ties_with(slower.timing)
