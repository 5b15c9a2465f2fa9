"""What keeps the static rule with MLIR's default order, unless another is clearly better."""

from __future__ import annotations

from functools import lru_cache

from autotune.language.kernel import Kernel
from autotune.ordering import Candidate, Choice
from autotune.ordering.admissible import converted_uses
from autotune.ordering.strategy import load_strategy
from autotune.planning.rule.counts import RuleCounts
from autotune.planning.rule.terms import CLEAR_GAIN, MOST_ADDED_RISK, RISK


@lru_cache(maxsize=2048)
def default_of(kernel: Kernel) -> Candidate | None:
    return load_strategy("default").pick(Choice(kernel))


def handicap(counts: RuleCounts, candidate: Candidate, backend: str) -> float | None:
    """The factor on a candidate's cost when it is ranked, or None for one that the rule never picks."""
    kernel, default = counts.kernel, default_of(counts.kernel)
    if backend == "mlir" and not stored_as_in_mlir(kernel, candidate, default):
        return None
    if default is None or candidate == default:
        return 1.0
    if not all(map(counts.keeps_its_entries, {*candidate.convert} ^ {*default.convert})):
        return None
    risky = counts.of(candidate)[RISK.name] > MOST_ADDED_RISK * counts.of(default)[RISK.name]
    return None if risky else CLEAR_GAIN


def stored_as_in_mlir(kernel: Kernel, candidate: Candidate, default: Candidate | None) -> bool:
    """The plug-in takes the operands as MLIR's own sorter leaves them, and MLIR converts no output."""
    if default is None:
        return kernel.output.tensor not in candidate.convert
    return candidate.convert == default.convert and (
        not default.convert
        or converted_uses(kernel, candidate.order) == converted_uses(kernel, default.order)
    )
