"""Hands over to another strategy by a list of rules, from LLVM pull request 151885."""

import math
from collections.abc import Mapping

from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.ordering import Candidate, Choice
from autotune.ordering.strategy import load_strategy
from autotune.ordering.uses import uses_of

UNKNOWN_EXTENT = 1000


def extent(subscript: Index, sizes: Mapping[str, int]) -> float:
    return subscript.span(sizes)[1] + 1 if set(subscript.loops) <= set(sizes) else UNKNOWN_EXTENT


def successor(kernel: Kernel) -> str:
    uses = uses_of(kernel)
    n = len(kernel.loops)
    parallel = len(kernel.parallel) / max(n, 1)
    reduction = (n - len(kernel.parallel)) / max(n, 1)
    elements = max(math.prod(extent(s, kernel.sizes) for s in use.access.subscripts) for use in uses)
    compressed = any(level.kind == "compressed" for use in uses[:-1] for level in use.levels)
    local = compressed or 2 * sum(all(level.bare for level in use.levels) for use in uses) >= len(uses)
    rules = [
        (n >= 10 and parallel > 0.6, "parallel-first"),
        (reduction >= 0.5 and n >= 4, "sequential-first"),
        (parallel >= 0.6 and elements >= 100_000, "parallel-first"),
        (n <= 4 and local, "memory-aware" if elements <= 50_000 else "dense-outer"),
        (3 <= n <= 8 and local, "memory-aware"),
        (parallel > reduction and parallel >= 0.3, "parallel-first"),
    ]
    return next((name for holds, name in rules if holds), "memory-aware")


def strategy(choice: Choice) -> Candidate | None:
    return load_strategy(successor(choice.kernel)).pick(choice)
