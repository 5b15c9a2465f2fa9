"""Finds the matrices of which a call reads only the rows that another operand lists."""

from __future__ import annotations

from collections.abc import Iterator

from autotune.nests import walking
from autotune.nests.tree import Fallback, For, Nest, Tree
from autotune.nests.values import Element, needed_elements


def row_pickers(tree: Tree) -> dict[str, str]:
    """By the name of such a matrix's storage: that of the input whose last level lists those rows."""
    if tree.problem.kernel.views or any(isinstance(nest, Fallback) for nest in tree.nests):
        return {}
    return {
        matrix.storage.name: picker.storage.name
        for nest in tree.nests
        for loop, picker in _listed_by_one(nest, frozenset())
        if picker.tensor in tree.problem.kernel.inputs
        for matrix in loop.reads
        if _has_rows_in(matrix, loop) and _is_read_only_in(matrix, loop, tree)
        if not _follows_columns_ahead(matrix, loop)
    }


def _listed_by_one(nest: Nest, outer: frozenset[str]) -> Iterator[tuple[For, Element]]:
    """The loops that do nothing where some operand's last level lacks their value, each with that operand."""
    if isinstance(nest, For):
        outer |= {nest.loop.name}
        for element in dict.fromkeys(nest.reads):
            lists = element.levels[-1:] == (nest.loop.index,) and nest.loop.name in element.listed_loops
            if lists and element.free_loops <= outer and _is_needed_throughout(element, nest):
                yield nest, element
    for part in nest.children:
        yield from _listed_by_one(part, outer)


def _is_needed_throughout(element: Element, loop: For) -> bool:
    return all(element in needed_elements(update.value) for update in walking.updates(loop))


def _has_rows_in(matrix: Element, loop: For) -> bool:
    format = matrix.storage.format
    return bool(format and format.is_csr_or_csc and matrix.levels[0] == loop.loop.index != matrix.levels[1])


def _follows_columns_ahead(matrix: Element, loop: For) -> bool:
    """Fetching ahead reads the columns of later rows, and may look those up in another operand's indices."""
    fetches = any(isinstance(nest, For) and nest.prefetch for nest in walking.walk(loop))
    others = (element for element in loop.reads if element.storage.format and element != matrix)
    return fetches and any(element.free_loops.intersection(matrix.levels[1].loops) for element in others)


def _is_read_only_in(matrix: Element, loop: For, tree: Tree) -> bool:
    uses = [element for element in walking.reads(*tree.nests) if element.storage.name == matrix.storage.name]
    return len(uses) == loop.reads.count(matrix)
