"""The statistics of a call's sparse operands and index arrays, in whatever form they are held."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from autotune import forks
from autotune.errors import located
from autotune.language.kernel import Kernel
from autotune.storage.held import HeldTensor
from autotune.storage.index_arrays import IndexArray

if TYPE_CHECKING:
    from autotune.storage.statistics import Statistics


def sparse_statistics(kernel: Kernel, operands: Mapping[str, Any]) -> dict[str, Statistics]:
    with forks.importing():
        from autotune.storage.statistics import statistics_of

    statistics = {}
    for name in (name for name in kernel.patterned_inputs if name in operands):
        operand = operands[name]
        with located(name):
            if name in kernel.index_arrays:
                statistics[name] = IndexArray.of(operand).statistics
            else:
                statistics[name] = statistics_of(
                    operand.arrays if isinstance(operand, HeldTensor) else operand
                )
    return statistics
