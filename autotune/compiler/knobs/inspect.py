"""The knob `inspect`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.language.formats import Format
from autotune.nests import walking
from autotune.nests.phases import structure_is_fixed
from autotune.nests.tree import Nest, Tree
from autotune.nests.values import Element


@frozen
class Inspect(Knob):
    """Finds the structure of sparse results once, at `bind`, so that a call computes only their values."""

    name = "inspect"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        results = ((nest, target) for nest in tree.nests for target in walking.results(nest).values())
        formats = {target.storage: _known_format(tree, nest, target) for nest, target in results}
        known = {old: replace(old, inspected=True, format=new) for old, new in formats.items() if new}
        adds_in_place = any(statement.adds for statement in tree.problem.kernel.statements)
        self.require(
            known and structure_is_fixed(tree) and not adds_in_place,
            "it takes one term with no guard by value, and a scatter to CSR or CSC, or else an unconverted "
            "output that is dense but for a compressed last level, which a reduction encloses",
        )
        return walking.with_storages(tree, known)

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if context.bound and any(target.storage.format for target in walking.writes(*tree.nests)):
            yield (cls(),)


def _known_format(tree: Tree, nest: Nest, target: Element) -> Format | None:
    """That of the structure, if the knob applies to this result."""
    storage, kernel = target.storage, tree.problem.kernel
    format, declared = storage.format, kernel.formats.get(target.tensor)
    if format is None or storage.pattern or walking.block_extents(nest):
        return None
    if len(walking.updates_of(target.tensor, nest)) > 1:
        return None
    if not storage.in_order:
        # It takes a position for each value, which only a scatter has as few of as its operands.
        scatters = any(s.output.tensor == target.tensor and s.output.lookups for s in kernel.written)
        return declared if scatters and declared and declared.is_csr_or_csc else None
    unconverted = storage.role == "temporary" or format == declared
    rows = all(level.dense for level in format.levels[:-1]) and format.kinds[-1] == "compressed"
    gathered = len(walking.opening(nest, target)) < len(target.loops)
    return format if unconverted and rows and gathered else None
