"""The knob `temporary`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext, vector_bits
from autotune.compiler.knobs.strips import rows_in_registers
from autotune.frozen import frozen, replace
from autotune.language.expression import Expression, multiply
from autotune.nests import walking
from autotune.nests.loop import NestLoop
from autotune.nests.sparsity import temporary_for
from autotune.nests.tree import Nest, Tree, Update
from autotune.nests.values import as_partial_sum, elements_in, factors, needed_elements


@frozen
class Temporary(Knob):
    """Multiplies some factors first, in a nest of their own, into a temporary named t1, t2 and so on.

    The factors are given by the places of their accesses in the kernel, from 0. A later temporary takes in an
    earlier one by listing all its places. The new nest's loops are named like `t1.j`.
    """

    places: tuple[int, ...]

    name = "temporary"
    example = (1,)
    unset = ()

    @property
    def subject(self) -> object:
        return frozenset(self.places)

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        nests: list[Nest] = []
        names = walking.tensor_names(tree)
        for nest in tree.nests:
            if chosen := self._chosen(nest):
                names.add(name := walking.unused_name("t", names))
                producer, nest = _split(nest, chosen, name, frozenset(self.places))
                nests.append(_for_registers(producer, vector_bits(tree, cpu), cpu.vector_registers))
            nests.append(nest)
        self.require(
            len(nests) > len(tree.nests) and len(set(self.places)) == len(self.places),
            "it takes two or more, but not all, factors of an unblocked product, "
            "and one of them must have a loop",
        )
        return replace(tree, nests=tuple(nests))

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        """Each sums one loop out of a product, the shallowest nests first. The tree may have temporaries."""
        found = []
        for around, update in (chain for chain in map(walking.perfect, tree.nests) if not chain[1].sweeps):
            tensors = [factor for factor in factors(update.value) if _places(factor)]
            summed = (outer.loop.name for outer in around if outer.loop.name not in update.target.loops)
            most = len(tensors) - (not any(element.is_index_array for element in update.reads))
            found += [own for name in summed if 2 <= len(own := _summed_with(name, tensors)) <= most]
        for taken in sorted(found, key=lambda own: len(multiply(own).free_loops)):
            yield (cls(tuple(sorted(frozenset[int]().union(*map(_places, taken))))),)

    def _chosen(self, nest: Nest) -> list[Expression]:
        """The nest's factors that have just these places, if the knob applies to it."""
        update = walking.perfect(nest)[1]
        tensors = [factor for factor in factors(update.value) if any(elements_in(factor))]
        chosen = [factor for factor in tensors if (own := _places(factor)) and own.issubset(self.places)]
        loops = frozenset[str]().union(*(factor.free_loops for factor in chosen))
        fits = 2 <= len(chosen) < len(tensors) and frozenset().union(*map(_places, chosen)) == set(
            self.places
        )
        unblocked = not any(walking.loops(nest)[loop].whole for loop in loops)
        return (
            chosen if fits and loops and unblocked and update.reducer == "sum" and not update.sweeps else []
        )


def _places(factor: Expression) -> frozenset[int]:
    return frozenset[int]().union(*(element.places for element in elements_in(factor)))


def _summed_with(loop: str, tensors: list[Expression]) -> list[Expression]:
    """The factors that have the loop, and the sparse ones that can mask their product."""
    loops = frozenset[str]().union(*(factor.free_loops for factor in tensors if loop in factor.free_loops))
    within = [factor for factor in tensors if factor.free_loops <= loops]
    taken = [factor for factor in within if loop in factor.free_loops or needed_elements(factor)]
    # A temporary needs two factors, so one that sums alone takes those that add no loop.
    return taken if taken[1:] else within


def _split(nest: Nest, chosen: list[Expression], name: str, places: frozenset[int]) -> tuple[Nest, Nest]:
    around, update = walking.perfect(nest)
    others = [factor for factor in factors(update.value) if not any(factor is own for own in chosen)]
    outside = update.target.free_loops.union(*(factor.free_loops for factor in others))
    inside = as_partial_sum(multiply(chosen), multiply(chosen).free_loops - outside)
    own = [outer.loop for outer in around if outer.loop.name in inside.free_loops]
    shape = {loop.index: loop.extent for loop in own if loop.name in outside}
    target = temporary_for(name, shape, update.type, needed_elements(inside))
    target = replace(target, storage=replace(target.storage, kept="whole", regrouped=True), places=places)

    left = [outer for outer in around if outer.loop not in own or outer.loop.name in outside]
    consumer = walking.nested(left, replace(update, value=multiply([*others, target])))
    renamed = {loop.name: NestLoop(f"{name}.{loop.name}", loop.extent) for loop in own}
    producer = walking.nested(
        renamed.values(), Update(target, "sum", inside, update.type), walking.vector_bits(nest)
    )
    return walking.with_indices(producer, {old: new.index for old, new in renamed.items()}), consumer


def _for_registers(nest: Nest, bits: int, registers: int) -> Nest:
    """Arranges the nest of a dense temporary: the sparse operands' loops come first, in their given order.

    Its last dimension is tiled and, if all its factors are dense, the one before is jammed.
    """
    around, update = walking.perfect(nest)
    if update.target.storage.format:
        return nest
    kept = update.target.loops
    sparse = {loop for element in walking.reads(nest) if element.storage.format for loop in element.loops}
    around.sort(
        key=lambda o: (o.loop.name not in sparse, o.loop.name not in sparse and o.loop.name not in kept)
    )
    if tiled := next((o for o in around if o.loop.name in kept[-1:] and o.loop.name not in sparse), None):
        lanes = max(1, bits // 8 // update.type.size)
        vectors = max(1, min(-(-tiled.loop.extent.sample // lanes), registers // (2 if sparse else 8)))
        around.remove(tiled)
        place = max((n + 1 for n, outer in enumerate(around) if outer.loop.name in kept), default=0)
        around.insert(place, replace(tiled, tile=vectors * lanes))
        if len(kept) > 1 and not sparse:
            around[place - 1] = replace(around[place - 1], jam=rows_in_registers(registers, vectors))
    return walking.nested(around, update)
