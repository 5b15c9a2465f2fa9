"""The extents of a problem's loops and tensors. A dynamic one has the name of its variable for a symbol."""

from __future__ import annotations

from autotune.language.extents import Problem
from autotune.nests.loop import Extent


def variable_extent(problem: Problem, name: str) -> Extent:
    return Extent(problem.extents[name], name if name in problem.dynamic else None)


def tensor_shape(problem: Problem, tensor: str) -> tuple[Extent, ...]:
    return tuple(map(Extent, problem.shapes[tensor], problem.dynamic_dimensions(tensor)))
