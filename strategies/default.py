"""The loop that became ready last, as in MLIR 22."""

from autotune.ordering import Loop, Step, greedy


@greedy
def strategy(step: Step) -> Loop:
    return step.offered[-1]
