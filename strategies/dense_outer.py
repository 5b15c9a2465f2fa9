"""Dense levels outermost, as in MLIR 22."""

from autotune.ordering import Loop, Step, greedy


@greedy
def strategy(step: Step) -> Loop:
    return min(step.offered, key=lambda loop: (step.rank(loop), loop.number))
