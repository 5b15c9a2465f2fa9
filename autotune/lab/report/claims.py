"""The gains that were claimed for the proposed strategies, beside the measured ones."""

from __future__ import annotations

from autotune.frozen import frozen
from autotune.lab.report.findings import Section, Standing
from autotune.lab.scoring import Duel, Estimate, duels

SOURCE = "LLVM pull request 151885"
CLAIMED = {
    "dense-outer": "10–20 %",
    "sparse-outer": "5–15 %",
    "sequential-first": "none given",
    "parallel-first": "up to 38 %",
    "memory-aware": "up to 71 %",
    "adaptive-rules": "3–71 %, wins 30 % of cases",
}


@frozen
class Claim:
    """Against `default`, on the cases where both picks were timed."""

    standing: Standing
    claimed: str
    gain: Estimate
    faster: float
    """The share of cases, ties apart."""
    slower: float
    verdict: str


def claims_of(section: Section) -> list[Claim]:
    default, claims = section.standing("default"), []
    for name, claimed in CLAIMED.items():
        own = section.standing(name).against(default)
        if own.gain and (risk := own.risk):
            verdict = "faster" if own.beats(default) else "slower" if default.beats(own) else "a tie"
            shares = risk.faster / risk.cases, risk.slower / risk.cases
            claims.append(Claim(own, claimed, own.gain, *shares, verdict))
    return claims


def largest_gain(section: Section) -> Duel | None:
    """Of any proposed strategy over `default`, in a single case."""
    default = section.standing("default").picks
    won = (duel for name in CLAIMED for duel in duels(section.standing(name).picks, default) if duel.won)
    return min(won, key=lambda duel: duel.ratio, default=None)
