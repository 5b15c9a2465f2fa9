"""`argmax`, `argmin` and `top`, by sorting. A doubt is an infinite error, where rounding could decide."""

from __future__ import annotations

import numpy as np

from autotune.measure.reference.fields import Field
from autotune.measure.reference.values import ValueField
from autotune.native.arrays import Array


class _Ranking:
    """The points in groups that differ only in `loop`, each sorted best first. A NaN is best."""

    def __init__(self, points: ValueField, loop: str, largest_first: bool) -> None:
        listed = points.listing(points.loops)
        values, errors, _ = listed.numbers.finished()
        self.numbers, self.groups = listed.grouped([other for other in listed.columns if other != loop])
        levels = np.unique(values, return_inverse=True)[1]
        order = np.lexsort(
            (listed.columns[loop], -levels if largest_first else levels, values == values, self.numbers)
        )
        self.points, self.numbers = listed.pattern.where(order), self.numbers[order]
        self.values, self.places = values[order], listed.columns[loop][order]
        self.sizes = np.bincount(self.numbers, minlength=self.groups.rows)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.ranks = np.arange(len(order)) - self.starts[self.numbers]
        self.margins = np.zeros(self.groups.rows)
        """For each group: two values that are this close may be in either order."""
        np.maximum.at(self.margins, self.numbers, 4 * np.broadcast_to(errors, values.shape)[order])

    def is_close(self, first: Array, second: Array, groups: Array) -> Array:
        margins = self.margins[groups]
        return (margins > 0) & ~(np.abs(first.astype(float) - second) > margins)


def first_best(points: ValueField, loop: str, largest: bool, whole: int) -> Field:
    """Its parts are places and doubts. A group of fewer than `whole` points has zeros at the others."""
    ranking = _Ranking(points, loop, largest)
    groups, starts = np.arange(ranking.groups.rows), ranking.starts
    best, places = ranking.values[starts], ranking.places[starts]
    second = ranking.values[starts + (ranking.sizes > 1)]
    doubtful = (ranking.is_close(best, second, groups) & (ranking.sizes > 1)) | np.isinf(ranking.margins)
    # The first gap comes after the points that have their own rank by place.
    by_place = ranking.places[np.lexsort((ranking.places, ranking.numbers))]
    gaps = np.bincount(ranking.numbers[by_place == ranking.ranks], minlength=len(groups))
    zero_wins = (best < 0 if largest else best > 0) | ((best == 0) & (gaps < places))
    has_gap = ranking.sizes < whole
    doubtful |= has_gap & ranking.is_close(best, np.zeros(()), groups)
    parts = np.where(has_gap & zero_wins, gaps, places), np.where(doubtful, np.inf, 0.0)
    return Field(len(groups), ranking.groups.columns, {}, parts)


def top(points: ValueField, loop: str, count: int) -> tuple[Field, Array, Array]:
    """The points, whether each is among the `count` largest of its group, and its doubt."""
    ranking = _Ranking(points, loop, True)
    groups, holds = ranking.numbers, ranking.ranks < count
    sizes = ranking.sizes[groups]
    # Its nearest rival is the first that is out, or the last that is in.
    rivals = ranking.values[ranking.starts[groups] + np.minimum(count - 1 + holds, sizes - 1)]
    doubtful = (ranking.is_close(ranking.values, rivals, groups) & (sizes > count)) | np.isinf(
        ranking.margins[groups]
    )
    return ranking.points, holds, np.where(doubtful, np.inf, 0.0)
