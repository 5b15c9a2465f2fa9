"""A *wave* is a run of outermost nests that advance together, a block of rows at a time.

Each nest but the first *trails* the one before: it takes a block once all that the block reads has been made.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.nests import walking
from autotune.nests.loop import Extent
from autotune.nests.tree import For, Nest, Update
from autotune.nests.values import Element, needed_elements


def waves(nests: Iterable[Nest]) -> list[list[Nest]]:
    """A nest that is in no wave is one by itself."""
    found: list[list[Nest]] = []
    for nest in nests:
        if not (isinstance(nest, For) and nest.trails):
            found.append([])
        found[-1].append(nest)
    return found


def can_trail(nest: For, earlier: Sequence[Nest], rows: int, kernel: Kernel) -> bool:
    if kernel.views or not all(_runs_in_blocks(own, nest.loop.extent, rows) for own in (*earlier, nest)):
        return False
    read = {element.storage for element in walking.reads(*earlier)}
    made, own = _row_dimensions(earlier), _row_dimensions([nest])
    return (
        read.isdisjoint(target.storage for target in walking.results(nest).values())
        and all(made.get(name, dimension) == dimension for name, dimension in own.items())
        and all(guide and guide.tensor in kernel.inputs for guide in guides(nest, earlier))
    )


def guides(nest: Nest, earlier: Sequence[Nest]) -> list[Element | None]:
    """For each read of another row of what the `earlier` nests make: the matrix whose columns pick it."""
    if not isinstance(nest, For):
        return []
    made, row = _row_dimensions(earlier), nest.loop.index
    return [
        next(_picking(update, row, element.subscripts[dimension]), None)
        for update in walking.updates(nest)
        for element in update.reads
        if (dimension := made.get(element.storage.name)) is not None and element.subscripts[dimension] != row
    ]


def _picking(update: Update, row: Index, column: Index) -> Iterator[Element]:
    for matrix in needed_elements(update.value):
        if (
            matrix.levels == (row, column)
            and column.bare in matrix.listed_loops
            and len(matrix.subscripts) == 2
        ):
            yield matrix


def _row_dimensions(nests: Iterable[Nest]) -> dict[str, int]:
    """For each storage that they make: its dimension that the outer loop runs over."""
    return {
        target.storage.name: target.subscripts.index(nest.loop.index)
        for nest in nests
        if isinstance(nest, For)
        for target in walking.results(nest).values()
        if nest.loop.index in target.subscripts
    }


def _runs_in_blocks(nest: Nest, extent: Extent, rows: int) -> bool:
    """Whether it can run any aligned range of so many rows, and then writes just those of dense results."""
    if not isinstance(nest, For) or nest.threads > 1 or nest.sweep or nest.loop.whole:
        return False
    if nest.loop.extent != extent:
        return False
    for target in walking.results(nest).values():
        storage = target.storage
        if (
            storage.format
            or storage.initialised
            or storage.recurs
            or nest.loop.index not in target.subscripts
        ):
            return False
    return all(
        element.kinds[0].full
        and element.window
        and rows % element.window == rows % element.lanes == 0
        and not (element.is_index_array or element.storage.format.blocked)
        for element in walking.reads(nest)
        if element.storage.format and element.kinds
    )
