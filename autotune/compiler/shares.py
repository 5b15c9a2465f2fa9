"""Shares the outer loop out among threads, by entries."""

import numpy as np

from autotune.compiler.plan import Plan
from autotune.storage.operands import Operands
from autotune.storage.packed import Array
from autotune.storage.unpack import to_entries

# An iteration of the outer loop costs about as much as this many entries, however empty it is.
_ROW_WEIGHT = 2


def shares(plan: Plan, operands: Operands) -> Array:
    """Where each thread's range starts, and where the last one ends."""
    outer = plan.main_loops[0]
    extent = plan.extents[outer]
    fractions = np.arange(plan.threads + 1) / plan.threads
    bounds = _by_entries(plan, operands, outer.removesuffix(".o"), fractions)
    if bounds is None:
        bounds = fractions * extent
    elif outer.endswith(".o"):
        bounds = bounds // plan.blocks[outer.removesuffix(".o")]
    multiple = plan.slice_height or 1
    bounds = np.minimum(bounds // multiple * multiple, extent).astype(np.uint64)
    bounds[0], bounds[-1] = 0, extent
    return bounds


def _by_entries(plan: Plan, operands: Operands, variable: str, fractions: Array) -> Array | None:
    for input in plan.inputs:
        tensor, bare = input.access.tensor, [subscript.bare for subscript in input.access.subscripts]
        if input.format is None or variable not in bare or tensor in plan.kernel.views:
            continue
        dimension = bare.index(variable)
        if input.format.kinds[:2] == ("dense", "compressed") and input.format.dimensions == (
            dimension,
            1 - dimension,
        ):
            positions = operands.packed(tensor, input.format).arrays["pos1"]
            work = positions + _ROW_WEIGHT * np.arange(len(positions))
            return np.searchsorted(work, fractions * work[-1])
        coordinates = to_entries(operands.sources[tensor]).coordinates[dimension]
        if len(coordinates):
            return np.quantile(coordinates, fractions, method="lower")
    return None
