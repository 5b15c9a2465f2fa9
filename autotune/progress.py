"""How long work tells its caller how far it has come."""

from collections.abc import Callable

Progress = Callable[[str, int, int], object]
"""Takes a phase, how many of its steps are done, and how many it has."""


def silent(phase: str, done: int, total: int) -> None:
    """No progress is shown."""
