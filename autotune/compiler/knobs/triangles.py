"""The knob `triangles`."""

from __future__ import annotations

from collections.abc import Collection

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.compiler.knobs.reciprocal import Reciprocal
from autotune.frozen import frozen, replace
from autotune.language import formats
from autotune.language.expression import Expression, multiply, rewritten
from autotune.language.formats import Format
from autotune.levels.main_diagonal import diagonal_format
from autotune.nests import walking
from autotune.nests.tree import Tree, Update
from autotune.nests.triangles import confining_guard
from autotune.nests.values import Element, divided_by, factors, needed_elements


@frozen
class Triangles(Knob):
    """Stores apart each triangle that a guard such as `k < i` picks, and a diagonal that divides."""

    name = "triangles"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        changed = in_parts(tree)
        self.require(
            changed.nests != tree.nests,
            "it takes a dense result, and a matrix under a guard such as k < i, or a divisor such as A[i,i]",
        )
        return changed

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if context.bound:
            yield (cls(),)
            # While each row waits for a division, the parts alone may gain nothing.
            yield cls(), Reciprocal()


def in_parts(tree: Tree) -> Tree:
    kernel = tree.problem.kernel
    tensors = {*kernel.sparse_inputs} - {*kernel.views}
    # The nests of a sparse recurrence have their own way to the parts of its pattern.
    sparse = {u.sweeps[:1] for u in walking.updates(*tree.nests) if u.sweeps and u.target.storage.format}

    def changed(update: Update) -> Update:
        if update.target.storage.format or update.sweeps[:1] in sparse:
            return update
        value = _with_triangles(rewritten(update.value, lambda node: _with_diagonal(node, tensors)), tensors)
        return update if value == update.value else replace(update, value=value)

    return walking.with_nests(tree, lambda nest: walking.map_updates(nest, changed))


def _plain_format(element: Element, tensors: Collection[str]) -> Format | None:
    format = element.storage.format
    is_matrix = format and len(format.levels) == 2 and not (format.pads or format.restored or format.indexing)
    return format if is_matrix and element.tensor in tensors and all(i.bare for i in element.levels) else None


def _with_diagonal(node: Expression, tensors: Collection[str]) -> Expression:
    element = divided_by(node)
    if not (element and (format := _plain_format(element, tensors)) and len(element.loops) == 1):
        return node
    diagonal = element.stored_in(replace(element.storage, format=diagonal_format(format.dimensions[0])))
    return rewritten(node, lambda own: diagonal if own == element else own)


def _with_triangles(value: Expression, tensors: Collection[str]) -> Expression:
    for matrix in needed_elements(value):
        if (format := _plain_format(matrix, tensors)) and (confined := confining_guard(value, matrix)):
            guard, part = confined
            stored = replace(
                formats.CSR.permuted(format.dimensions), part=part, position_width=format.position_width
            )
            triangle = matrix.stored_in(replace(matrix.storage, format=stored))
            value = multiply(factor for factor in factors(value) if factor != guard)
            return _with_triangles(rewritten(value, lambda own: triangle if own == matrix else own), tensors)  # noqa: B023
    return value
