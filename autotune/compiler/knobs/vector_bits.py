"""The knob `vector_bits`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.tree import Tree


@frozen
class VectorBits(Knob):
    """Uses narrower vectors than the CPU's."""

    bits: int

    name = "vector_bits"
    example = 256
    unset = 0

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(self.bits in (128, 256, 512), "it must be 128, 256 or 512")
        if self.bits >= cpu.vector_bits:
            return tree
        return walking.with_loops(tree, lambda loop: replace(loop, vector_bits=self.bits))

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if context.cpu.vector_bits > 256:
            yield (cls(256),)
