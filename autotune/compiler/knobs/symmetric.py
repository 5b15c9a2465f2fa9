"""The knob `symmetric`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.compiler.knobs.values import Values
from autotune.frozen import frozen, replace
from autotune.language.expression import Stored, multiply, walk
from autotune.nests import walking
from autotune.nests.tree import Nest, Sequence, Tree, Update
from autotune.nests.values import ZERO, Element, factors, substituted


@frozen
class Symmetric(Knob):
    """Stores one triangle of a symmetric matrix, with its diagonal halved, and uses each entry twice."""

    name = "symmetric"
    example = True
    depends_on_values = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        only = tree.nests[0] if len(tree.nests) == 1 else None
        around, update = walking.chain(only) if only else ([], None)
        matrix = _matrix(tree, update) if isinstance(update, Update) else None
        self.require(
            matrix and only and not walking.block_extents(only),
            "it takes one product of a square matrix of floats and dense factors, into a dense output",
        )
        assert matrix and matrix.storage.format and isinstance(update, Update)
        triangle = replace(
            matrix, storage=replace(matrix.storage, format=replace(matrix.storage.format, triangle=True))
        )
        rows, columns = matrix.subscripts
        swap = {rows.loops[0]: columns, columns.loops[0]: rows}
        others = [factor for factor in factors(update.value) if factor != matrix]
        direct = replace(update, value=multiply([triangle, *others]))
        # Under a name of its own, since a nest writes each tensor through one element.
        target = replace(update.target.substituted(swap, {}), tensor=f"{update.target.tensor}.mirrored")
        mirrored = Update(
            target, "sum", multiply([triangle, *(substituted(f, swap, {}) for f in others)]), update.type
        )
        both = walking.nested(around, Sequence((direct, mirrored)))
        return replace(tree, nests=(*_clearing(around[0], update), both))

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if context.bound and context.values and context.values.look_symmetric:
            # A halved diagonal seldom fits a smaller form.
            yield cls(), Values(Values.unset)


def _matrix(tree: Tree, update: Update) -> Element | None:
    sparse = [element for element in walking.reads(update) if element.storage.format]
    if len(sparse) != 1 or sparse[0] not in factors(update.value) or Stored(sparse[0]) in walk(update.value):
        return None
    (matrix,), storage = sparse, update.target.storage
    if storage.recurs or (matrix.storage.format and matrix.storage.format.part):
        return None
    plain = (
        len(matrix.loops) == 2 and all(index.bare for index in matrix.subscripts) and len(matrix.levels) == 2
    )
    square = len({(extent.sample, extent.symbol) for extent in matrix.storage.shape}) == 1
    rounds = not matrix.storage.type.exact and not matrix.storage.type.is_narrow
    dense = storage.format is None and update.reducer == "sum"
    return (
        matrix
        if plain and square and rounds and dense and matrix.tensor not in tree.problem.kernel.views
        else None
    )


def _clearing(nest: Nest, update: Update) -> list[Nest]:
    """Rows add to one another's elements, so none can be stored in one go."""
    if update.target.storage.initialised:
        return []
    loops = [walking.loops(nest)[loop] for loop in update.target.loops]
    return [walking.nested(loops, replace(update, value=ZERO), walking.vector_bits(nest))]
