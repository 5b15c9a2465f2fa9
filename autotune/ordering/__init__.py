"""Kernel to candidates: the iteration graph, enumeration, the sorter and the strategy interface."""

from autotune.ordering.admissible import Candidate
from autotune.ordering.sorter import Loop, Step, greedy
from autotune.ordering.strategy import Choice

__all__ = ["Candidate", "Choice", "Loop", "Step", "greedy"]
