"""Sparse levels outermost. Inferred from the upstream test of the strategy merged after MLIR 22."""

from autotune.ordering import Loop, Step, greedy


@greedy
def strategy(step: Step) -> Loop:
    return min(step.offered, key=lambda loop: (-step.rank(loop), loop.number))
