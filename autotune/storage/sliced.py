"""Sliced ELLPACK's names, whose home is `autotune.levels`."""

from autotune.levels.grouped import WINDOW
from autotune.levels.sliced import sliced_format

__all__ = ["WINDOW", "sliced_format"]
