"""Splits cases for cross-validation, so that a model is scored only on kernels and groups it never saw."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice, permutations
from typing import TypeVar

from autotune.frozen import replace
from autotune.language.kernel import Kernel
from autotune.measure.records import Case
from autotune.ordering.uses import Use, uses_of
from autotune.planning.learned import Folds, Learned

KERNEL_FOLDS = 4
DATA_FOLDS = 3
_MOST_SPELLINGS = 720

L = TypeVar("L", bound=Learned)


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


def folds_over(cases: Sequence[Case]) -> Folds:
    kernels = _dealt([family(case.kernel) for case in cases], KERNEL_FOLDS)
    for unit in ("group", "matrix"):
        if len(data := _dealt([getattr(case, unit) for case in cases], DATA_FOLDS)) > 1:
            return Folds(kernels, data, unit)
    return Folds(kernels, {}, "")


def fold_names(folds: Folds) -> list[str]:
    kernels, data = sorted(set(folds.kernels.values())), sorted(set(folds.data.values())) or [0]
    return [f"{first}/{second}" for first in kernels for second in data]


def fold_of(folds: Folds, case: Case) -> str:
    """No weights have seen a kernel or a group that is not listed, so any fold serves for it."""
    data = folds.data.get(getattr(case, folds.unit), 0) if folds.unit else 0
    return f"{folds.kernels.get(family(case.kernel), 0)}/{data}"


def trains(folds: Folds, fold: str, case: Case) -> bool:
    same_kernels, same_data = (a == b for a, b in zip(fold.split("/"), fold_of(folds, case).split("/")))
    return not same_kernels and not (folds.unit and same_data)


def held_out(strategy: L, case: Case) -> L:
    """As it was fitted without this case's kernel and without its matrix's group."""
    backend = strategy.fitted_backend(case.setting.backend)
    fit = strategy.fits[backend]
    return replace(strategy, fits={backend: fit.in_fold(fold_of(fit.folds, case))})


def _dealt(keys: Sequence[str], folds: int) -> dict[str, int]:
    """The commonest first, each to the fold that has the fewest cases."""
    sizes, dealt = [0] * folds, {}
    for key, count in sorted(Counter(keys).items(), key=lambda pair: (-pair[1], pair[0])):
        dealt[key] = sizes.index(min(sizes))
        sizes[dealt[key]] += count
    return dealt
