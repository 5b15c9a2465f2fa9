"""When general code gives way to code for the operands at hand.

It does once its calls have cost as much as specialising would, so a short run never pays for that, and a long
one pays at most twice. Only counts decide, and never the clock, so that a run repeats exactly.
"""

from __future__ import annotations

# Costs, in visits to an entry, which take up to a nanosecond each.
_COST_OF_PLANNING = 4 * 10**8
_COST_OF_A_CALL = 2000
_PASSES_TO_RESTORE = 40
# New values take this many more passes to reach a re-stored matrix than a plain one.
_PASSES_TO_UPDATE = 3
_LONGER_FOR_A_SECOND_PLAN = 16


class Payback:
    """Counts the calls of general code against the cost of planning, compiling and re-storing.

    A held matrix times a vector gets there after about 40 + 4·10⁸ / entries calls.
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
