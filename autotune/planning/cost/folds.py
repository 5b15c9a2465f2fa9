"""Splits cases for cross-validation, so that a model is scored only on kernels and groups it never saw."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, permutations

from autotune.language.kernel import Kernel
from autotune.measure.records import Case
from autotune.ordering.uses import Use, uses_of

KERNEL_FOLDS = 4
DATA_FOLDS = 3
_MOST_SPELLINGS = 720


@lru_cache(maxsize=4096)
def family(kernel: Kernel) -> str:
    """Equal for kernels that differ only in names, sizes, type, or the order of their factors."""
    *inputs, output = uses_of(kernel)

    def spelling(uses: Iterable[Use]) -> str:
        numbers: dict[str, int] = {}
        levels = [
            [
                (level.kind, [numbers.setdefault(loop, len(numbers)) for loop in level.loops])
                for level in use.levels
            ]
            for use in uses
        ]
        return repr(levels)

    least = min(spelling([output, *uses]) for uses in islice(permutations(inputs), _MOST_SPELLINGS))
    return hashlib.sha256(least.encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Folds:
    kernels: Mapping[str, int] = field(default_factory=dict)
    data: Mapping[str, int] = field(default_factory=dict)
    unit: str = "group"
    """Held out beside the kernel: the matrix's "group", the "matrix" where all share one, or nothing."""

    @staticmethod
    def over(cases: Sequence[Case]) -> Folds:
        kernels = _dealt([family(case.kernel) for case in cases], KERNEL_FOLDS)
        for unit in ("group", "matrix"):
            if len(data := _dealt([getattr(case, unit) for case in cases], DATA_FOLDS)) > 1:
                return Folds(kernels, data, unit)
        return Folds(kernels, {}, "")

    def of(self, case: Case) -> str:
        """No model has seen a kernel or a group that is not listed, so any fold serves for it."""
        data = self.data.get(getattr(case, self.unit), 0) if self.unit else 0
        return f"{self.kernels.get(family(case.kernel), 0)}/{data}"

    @property
    def names(self) -> list[str]:
        kernels, data = sorted(set(self.kernels.values())), sorted(set(self.data.values())) or [0]
        return [f"{first}/{second}" for first in kernels for second in data]

    def trains(self, fold: str, case: Case) -> bool:
        same_kernels, same_data = (a == b for a, b in zip(fold.split("/"), self.of(case).split("/")))
        return not same_kernels and not (self.unit and same_data)

    def __str__(self) -> str:
        beside = {"group": " and the matrix's group", "matrix": " and the matrix (all share one group)"}
        return f"the kernel{beside.get(self.unit, ' (there is only one matrix)')} held out"


def _dealt(keys: Sequence[str], folds: int) -> dict[str, int]:
    """The commonest first, each to the fold that has the fewest cases."""
    sizes, dealt = [0] * folds, {}
    for key, count in sorted(Counter(keys).items(), key=lambda pair: (-pair[1], pair[0])):
        dealt[key] = sizes.index(min(sizes))
        sizes[dealt[key]] += count
    return dealt
