"""The statistics of a call's sparse operands and index arrays, in whatever form they are held."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from autotune import forks
from autotune.errors import located
from autotune.frozen import replace
from autotune.language import formats
from autotune.language.kernel import Kernel
from autotune.storage.checking import checked, values_of
from autotune.storage.held import HeldTensor
from autotune.storage.index_arrays import IndexArray
from autotune.storage.pack import pack
from autotune.storage.packed import Packed
from autotune.storage.unpack import compressed_matrix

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
                if kernel.recurs and statistics[name].shape[:1] == statistics[name].shape[1:] != (0,):
                    statistics[name] = _with_sweeps(statistics[name], operand)
    return statistics


def _with_sweeps(statistics: Statistics, operand: Any) -> Statistics:
    with forks.importing():
        from autotune.storage.sweep_statistics import sweep_statistics
    source = operand.source if isinstance(operand, HeldTensor) else checked(operand)
    if not isinstance(source, Packed):
        source = pack(source, formats.CSR, values_of(source).dtype, copy=False)
    return replace(statistics, sweeps=sweep_statistics(compressed_matrix(source)))
