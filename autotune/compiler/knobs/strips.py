"""What `tile` and `jam` share: both run a strip of the iterations of a dense loop side by side."""

from __future__ import annotations

from collections.abc import Iterator

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob
from autotune.frozen import frozen
from autotune.nests import walking
from autotune.nests.tree import For, Nest, Tree, Update
from autotune.nests.values import elements_in

_WIDEST_STRIP = 1024
_MOST_ROWS = 8


@frozen
class Strip(Knob):
    loop: str
    width: int

    unset = None

    @property
    def subject(self) -> object:
        return self.loop

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        loops = walking.loops(*tree.nests)
        self.require(self.loop in loops, f"there is no loop {self.loop}, only {', '.join(loops) or 'none'}")
        self.require(
            self.loop not in walking.listed_loops(*tree.nests) and 1 < self.width <= _WIDEST_STRIP,
            f"it takes a loop that no sparse level lists, and a width of 2 to {_WIDEST_STRIP}",
        )
        in_turn = (n for n in walking.walk(*tree.nests) if isinstance(n, For) and n.runs_in_turn)
        self.require(all(n.loop.name != self.loop for n in in_turn), "each iteration reads what others wrote")
        return walking.with_nests(tree, self._marked)

    def _marked(self, nest: Nest) -> Nest:
        around, update = walking.perfect(nest)
        around = [self.mark(outer) if outer.loop.name == self.loop else outer for outer in around]
        # A parallel loop goes outside the reductions that enclose it, so that its strip stays in registers.
        for outer in [o for o in around if (o.tile or o.jam) and o.loop.name in update.target.loops]:
            place = around.index(outer)
            while place > len(update.sweeps[1:]) and around[place - 1].loop.name not in update.target.loops:
                place -= 1
            around.remove(outer)
            around.insert(place, outer)
        return walking.nested(around, update)

    def mark(self, loop: For) -> For:
        raise NotImplementedError


def dense_loops(tree: Tree) -> Iterator[tuple[list[For], list[For], Update]]:
    """For each nest with a dense result: its loops, those that could still run in strips, and its update."""
    listed = walking.listed_loops(*tree.nests)
    for around, update in map(walking.perfect, tree.nests):
        free = [
            o
            for o in around
            if not (o.loop.name in listed or o.tile or o.jam or o.sweep) and o.loop.extent.sample > 1
        ]
        if free and not (
            update.target.storage.format and update.target.tensor in tree.problem.kernel.outputs
        ):
            yield around, free, update


def is_dense_product(update: Update) -> bool:
    """Whether it is like a product of dense matrices, whose speed depends on a block kept in registers."""
    elements = list(elements_in(update.value))
    reused = [
        e
        for e in elements
        if not e.free_loops >= update.target.free_loops and e.free_loops - update.target.free_loops
    ]
    return len(reused) > 1 and len(update.target.loops) > 1 and not any(e.storage.format for e in elements)


def rows_in_registers(registers: int, vectors: int) -> int:
    """How many rows of this many vectors leave half the registers for the operands."""
    return min(_MOST_ROWS, registers // 2 // vectors)
