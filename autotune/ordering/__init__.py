"""Kernel to candidates: the iteration graph, enumeration, the sorter and the strategy interface."""

from autotune.ordering.admissible import Candidate, candidate_for
from autotune.ordering.candidates import orders
from autotune.ordering.sorter import Loop, Step, greedy
from autotune.ordering.spelling import statement_orders
from autotune.ordering.strategy import Choice, Strategy, load_strategy
from autotune.ordering.uses import Use

__all__ = [
    "Candidate",
    "Choice",
    "Loop",
    "Step",
    "Strategy",
    "Use",
    "candidate_for",
    "greedy",
    "load_strategy",
    "orders",
    "statement_orders",
]
