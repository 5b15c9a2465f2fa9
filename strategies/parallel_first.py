"""Parallel loops first, then the one indexing most dense levels of sparse inputs (pull request 151885)."""

from autotune.ordering import Loop, Step, greedy


@greedy
def strategy(step: Step) -> Loop:
    def dense_levels(loop: Loop) -> int:
        return sum(
            not use.is_output and level.kind == "dense" and level.bare
            for use, level in step.occurrences(loop)
        )

    return max(step.offered, key=lambda loop: (loop.parallel, dense_levels(loop)))
