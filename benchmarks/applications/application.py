"""One program, in its two versions."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Application(NamedTuple):
    name: str
    matrix: str
    """A name in `whole_programs.MATRICES`."""
    with_scipy: Callable[[Any], Any]
    with_autotune: Callable[[Any], Any]
