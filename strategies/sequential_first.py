"""The loop that most inputs would read next in storage order, from LLVM pull request 151885."""

from autotune.ordering import Loop, Step, greedy


@greedy
def strategy(step: Step) -> Loop:
    placed = {loop.name for loop in step.placed}

    def points(loop: Loop) -> int:
        total = 0
        for use in step.inputs:
            upcoming = next((level for level in use.levels if not placed.issuperset(level.loops)), None)
            total += 10 * (upcoming is not None and upcoming.bare and upcoming.loops == (loop.name,))
            total -= 5 * sum(level.compound and loop.name in level.loops for level in use.levels)
        return total

    return max(step.offered, key=points)
