"""How many calls a plan is made for. They share the cost of converting and re-storing its operands."""

DIRECT = 1
FEW_CALLS = 100
"""For a product that may not run for long. It re-stores its matrix only where that soon pays."""
MANY_CALLS = 4000
"""So many that converting decides only between schedules that nearly tie."""


def calls_for(is_bound: bool) -> int:
    return MANY_CALLS if is_bound else DIRECT
