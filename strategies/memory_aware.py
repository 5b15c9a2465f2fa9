"""The loop whose accesses score as the most sequential, from LLVM pull request 151885."""

from statistics import fmean

from autotune.ordering import Loop, Step, greedy
from autotune.ordering.uses import LevelUse


def weight(level: LevelUse) -> float:
    if level.kind == "plain":
        return 1.0 if level.bare else 0.7 if len(level.loops) == 2 else 0.2
    return 0.1 if level.compound else 0.4 if level.kind == "singleton" else 1.0


def score(step: Step, loop: Loop) -> float:
    levels = [level for _, level in step.occurrences(loop)]
    sequential = sum(level.bare and level.kind == "compressed" for level in levels)
    random = sum(level.compound and level.kind != "plain" for level in levels)
    fan_out = step.out_degree(loop) / len(step.kernel.loops)
    return (
        fmean([weight(level) for level in levels] or [0])
        * (1.1 if loop.parallel else 1.15)
        * (1.2 if sequential else 1)
        * (0.8 if random > sequential else 1)
        * (1 - 0.2 * fan_out if fan_out > 0.5 else 1)
        * (1 / (1 + 0.1 * step.out_degree(loop)) + 0.05 * step.in_degree(loop))
    )


@greedy
def strategy(step: Step) -> Loop:
    return max(step.offered, key=lambda loop: score(step, loop))
