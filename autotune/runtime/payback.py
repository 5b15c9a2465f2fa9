"""When general code gives way to code for the operands at hand.

It does once its calls have cost as much as specialising would, so a short run never pays for that, and a long
one pays at most twice. Only counts decide, and never the clock, so that a run repeats exactly.
"""

from __future__ import annotations

import numpy as np

from autotune.native.arrays import Array

# Costs, in visits to an entry, which take up to a nanosecond each.
_COST_OF_PLANNING = 4 * 10**8
_COST_OF_A_CALL = 2000
_PASSES_TO_RESTORE = 40
# New values take this many more passes to reach a re-stored matrix than a plain one.
_PASSES_TO_UPDATE = 3
_LONGER_FOR_A_SECOND_PLAN = 16
# A row whose end the processor does not foresee. It learns the lengths of up to so many rows.
_COST_OF_AN_UNEVEN_ROW, _LEARNED_ROWS = 12, 2**15


def cost_of_uneven_rows(positions: Array) -> int:
    """What they add to one pass over a matrix. The first rows stand for all."""
    if (rows := len(positions) - 1) <= _LEARNED_ROWS:
        return 0
    changes = np.count_nonzero(np.diff(positions[:_LEARNED_ROWS], 2))
    return _COST_OF_AN_UNEVEN_ROW * rows * int(changes) // _LEARNED_ROWS


class Payback:
    """Counts the calls of general code against the cost of planning, compiling and re-storing.

    A held matrix times a vector gets there after at most 40 + 4·10⁸ / entries calls.
    """

    def __init__(self, held_entries: int = 0, is_second: bool = False) -> None:
        """A second plan gains far less than the first did."""
        self._held_entries, self.calls = held_entries, 0
        cost = _COST_OF_PLANNING + _PASSES_TO_RESTORE * held_entries
        self._cost_left = cost * (_LONGER_FOR_A_SECOND_PLAN if is_second else 1)

    def is_reached_by(self, work: int) -> bool:
        """Counts the call that is about to be made, so one that is large enough never runs general code."""
        self.calls += 1
        self._cost_left -= work + _COST_OF_A_CALL
        return self._cost_left <= 0

    def count_update(self) -> None:
        self._cost_left += _PASSES_TO_UPDATE * self._held_entries
