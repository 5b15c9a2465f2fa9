"""Works out what a schedule means: how each operand is stored, which loops there are, and in what order.

Every knob's condition is checked here.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from autotune import limits
from autotune.compiler.knobs.knob import IllegalKnob
from autotune.compiler.schedule import Schedule
from autotune.errors import KernelError
from autotune.language import Format, Kernel, formats
from autotune.language.expression import Access, Product
from autotune.language.extents import Problem
from autotune.language.index import Division, Index
from autotune.levels.grouped import WINDOW
from autotune.levels.sliced import sliced_format
from autotune.ordering.admissible import can_build, converted_uses
from autotune.ordering.uses import Use, block_substitution, level_indices

_RESTORE = re.compile(r"dcsr|bsr\(([1-8]),([1-8])\)|sliced\((1|2|4|8|16|32)\)")
_WIDEST_STRIP = 1024


def _illegal(knob: str, condition: str) -> IllegalKnob:
    return IllegalKnob(f"The knob {knob} does not apply here: {condition}.")


@dataclass(frozen=True)
class Input:
    """One access on the right side, with its operand as the loops meet it."""

    access: Access
    format: Format | None
    name: str
    """Of its buffers: the tensor's, numbered where one tensor is stored in several ways."""
    restored_blocks: bool = False


@dataclass(frozen=True)
class Output:
    format: Format | None
    """As it is built, which differs from the kernel's where the output is converted."""
    pattern: int | None = None
    """The input whose structure it shares."""
    in_order: bool = True


class Plan:
    def __init__(self, problem: Problem, schedule: Schedule) -> None:
        self.problem, self.kernel, self.knobs = problem, problem.kernel, schedule.knobs
        self.schedule, self.order = schedule, schedule.candidate.order
        *inputs, output = converted_uses(self.kernel, self.order)
        self.output = self._output(output, inputs)
        self.inputs = self._inputs(inputs)
        self.blocks = self._blocks()
        self._values, self._block_extents = block_substitution(self.blocks)
        self.extents = {**problem.extents, **self._block_extents}
        self.extents |= {f"{v}.o": -(-problem.extents[v] // size) for v, size in self.blocks.items()}
        self.parallel = frozenset(self.split(self.kernel.output.loops))
        self.loops = self._with_strips_hoisted(self._split_order())
        self._check_knobs()

    def split(self, variables: Sequence[str]) -> tuple[str, ...]:
        return tuple(n for v in variables for n in ((f"{v}.o", f"{v}.i") if v in self.blocks else (v,)))

    def in_loops(self, index: Index) -> Index:
        """An index of the kernel's variables, in terms of the loops that blocks make of them."""
        return index.substituted(self._values, self._block_extents) if self.blocks else index

    def level_indices(self, access: Access, format: Format | None) -> tuple[Index, ...]:
        indices = [self.in_loops(index) for index in self.kernel.stored_indices(access)]
        return level_indices(format, indices, self._block_extents)

    @cached_property
    def sparse_loops(self) -> frozenset[str]:
        """Those that index a level which lists its coordinates."""
        return frozenset(
            loop
            for input in self.inputs
            if input.format
            for level, index in zip(input.format.levels, self.level_indices(input.access, input.format))
            if not level.dense and level.kind != "grouped"
            for loop in index.loops
        )

    @cached_property
    def factors(self) -> tuple[Input, ...]:
        """The inputs, if the right side is one product of them and of numbers."""
        right = self.kernel.right
        parts = right.factors if isinstance(right, Product) else (right,)
        return self.inputs if sum(isinstance(part, Access) for part in parts) == len(self.inputs) else ()

    @cached_property
    def divisible(self) -> bool:
        """Whether the outer loop can run in separate stretches, as threads and panels need."""
        loops = self.main_loops
        if not loops or loops[0] in self.parallel:
            return bool(loops)
        in_every_term = all(loops[0] in self.split(list(summed)) for summed in self.kernel.terms)
        return in_every_term and (self.output.format is None or not self.output.in_order)

    @property
    def threads(self) -> int:
        return self.knobs.threads if self.divisible else 1

    @property
    def slice_height(self) -> int:
        """0 where no input is sliced."""
        return max(
            (i.format.levels[0].group for i in self.inputs if i.format and "grouped" in i.format.kinds),
            default=0,
        )

    def repackable(self, access: Access) -> bool:
        plain = access.tensor not in self.kernel.formats and access.tensor not in self.kernel.views
        return (
            plain
            and all(s.bare for s in access.subscripts)
            and len(access.loops) == len(access.subscripts) > 0
        )

    def _output(self, use: Use, inputs: Sequence[Use]) -> Output:
        format = use.format
        if format is None:
            return Output(None)
        lone_singleton = any(
            format.kinds[format.region(d).start] == "singleton" for d in range(len(format.kinds))
        )
        if format.blocked or lone_singleton or not all(level.ordered for level in format.levels):
            raise KernelError(
                f"The output {use.tensor} cannot be built in the format {format}. An output's levels must be "
                "ordered and unblocked, and a singleton level must follow a nonunique one."
            )
        sparse = [
            number for number, input in enumerate(inputs) if input.format or input.tensor in self.kernel.views
        ]
        if len(sparse) == 1 and self._is_product_with(source := inputs[sparse[0]]):
            same_levels = source.format and source.format.levels == format.levels and format.levels[-1].unique
            if same_levels and source.access.subscripts == use.access.subscripts:
                return Output(format, pattern=sparse[0])
        if can_build(self.kernel, use, self.order):
            return Output(format)
        return Output(formats.coo(format.rank, soa=True), in_order=False)

    def _is_product_with(self, use: Use) -> bool:
        right = self.kernel.right
        viewed = use.tensor in self.kernel.views
        return (
            not viewed and len(self.kernel.terms) == 1 and use.access in getattr(right, "factors", (right,))
        )

    def _inputs(self, uses: Sequence[Use]) -> tuple[Input, ...]:
        first_sparse = next((use for use in uses if use.format), None)
        if self.knobs.restore and not first_sparse:
            raise _illegal("restore", "the kernel has no sparse input")
        inputs: list[Input] = []
        for use in uses:
            restored = bool(self.knobs.restore) and use is first_sparse
            format = self._restored(use) if restored else use.format
            if format and self.knobs.narrow and format.coordinate_width not in (8, 16):
                sizes = [
                    level.size(self.problem.shapes[use.tensor]) for level in format.levels if not level.dense
                ]
                format = replace(format, coordinate_width=16) if max(sizes, default=0) <= 2**16 else format
            ways = list(dict.fromkeys([*(i.format for i in inputs if i.access.tensor == use.tensor), format]))
            name = use.tensor + (f".{number + 1}" if (number := ways.index(format)) else "")
            inputs.append(Input(use.access, format, name, restored and bool(format and format.blocked)))
        return tuple(inputs)

    def _restored(self, use: Use) -> Format:
        assert use.format
        if not (match := _RESTORE.fullmatch(self.knobs.restore)):
            raise _illegal(
                "restore", "it takes dcsr, bsr(r,c) up to 8 by 8, or sliced(h) with h a power of two up to 32"
            )
        plain_matrix = use.format.rank == len(use.access.loops) == 2 and all(
            level.bare for level in use.levels
        )
        if not plain_matrix or self.kernel.blocks or use.tensor in self.kernel.views or self.output.format:
            raise _illegal(
                "restore", "it needs an unblocked matrix with two bare subscripts, and a dense output"
            )
        outer, inner = use.format.dimensions
        if match[1]:
            return formats.bsr(int(match[1]), int(match[2])).permuted((outer, inner, outer, inner))
        if match[3]:
            return sliced_format((outer, inner), int(match[3]))
        return formats.DCSR.permuted((outer, inner))

    def _blocks(self) -> dict[str, int]:
        """The kernel's blocks, a re-stored input's, and a split for each loop over collapsed levels."""
        blocks = dict(self.kernel.blocks)
        for input in self.inputs:
            stored = self.kernel.stored_indices(input.access)
            for level in input.format.levels if input.format else ():
                index = stored[level.dimension]
                if level.block and index.bare:
                    blocks.setdefault(index.bare, level.block)
                for atom, _ in index.terms if self.output.format is None else ():
                    if isinstance(atom, Division) and atom.numerator.bare:
                        blocks.setdefault(atom.numerator.bare, atom.divisor)
        return blocks

    def _split_order(self) -> list[str]:
        loops = list(self.split(self.order))
        for input in self.inputs:
            if input.restored_blocks and input.format:
                outer, inner = (input.access.loops[dimension] for dimension in input.format.dimensions[:2])
                loops.remove(f"{outer}.i")
                loops.insert(loops.index(f"{inner}.i"), f"{outer}.i")
        return loops

    def _with_strips_hoisted(self, loops: list[str]) -> tuple[str, ...]:
        """A parallel loop that is tiled or jammed goes outside the reductions that enclose it directly."""
        strips = {"jam": self.knobs.jam, "tile": self.knobs.tile}
        for knob, (loop, width) in ((knob, strip) for knob, strip in strips.items() if strip):
            if loop not in loops:
                raise _illegal(knob, f"there is no loop {loop}, only {', '.join(loops) or 'none'}")
            if loop in self.sparse_loops or not 1 < width <= _WIDEST_STRIP:
                raise _illegal(
                    knob, f"it takes a loop that no sparse level lists, and a width of 2 to {_WIDEST_STRIP}"
                )
        if self.knobs.tile and self.knobs.jam and self.knobs.tile[0] == self.knobs.jam[0]:
            raise _illegal("jam", "that loop is tiled")
        moving = [strip[0] for strip in strips.values() if strip and strip[0] in self.parallel]
        for loop in sorted(moving, key=loops.index) if self.output.in_order else ():
            place = loops.index(loop)
            while place and loops[place - 1] not in self.parallel:
                place -= 1
            loops.remove(loop)
            loops.insert(place, loop)
        return tuple(loops)

    def _check_knobs(self) -> None:
        knobs, kernel = self.knobs, self.kernel
        repackable = {
            access.tensor for access in (*kernel.accesses, kernel.output) if self.repackable(access)
        }
        conditions = [
            ("threads", 1 <= knobs.threads <= limits.MAX_THREADS, f"it must be 1 to {limits.MAX_THREADS}"),
            ("accumulators", 1 <= knobs.accumulators <= 16, "it must be 1 to 16"),
            ("vector_bits", knobs.vector_bits in (0, 128, 256, 512), "it must be 128, 256 or 512"),
            ("prefetch", 0 <= knobs.prefetch <= 1024, "it must be 0 to 1024"),
            ("stream", 0 <= knobs.stream <= 8192, "it must be 0 to 8192"),
            (
                "repack",
                repackable.issuperset(knobs.repack),
                "it takes plain tensors with bare subscripts and no views: "
                f"here {', '.join(sorted(repackable)) or 'none'}",
            ),
            (
                "panel",
                not knobs.panel or self._panels_fit(),
                f"the outer loop must be in every term, and sliced rows need {WINDOW}",
            ),
            (
                "restore",
                not self.slice_height or self._slices_fit(),
                "slices need one sparse input, in a product, with its rows outermost",
            ),
            (
                "inspect",
                not knobs.inspect or self._inspection_fits(),
                "it takes one term, and an unconverted output that is dense but for a compressed last level, "
                "which a reduction encloses",
            ),
            (
                "temporary",
                not knobs.temporary or self._temporary_fits(),
                "it takes two or more, but not all, factors of an unblocked product with a dense output, "
                "and one of them must have a loop",
            ),
        ]
        for knob, holds, condition in conditions:
            if not holds:
                raise _illegal(knob, condition)

    def _panels_fit(self) -> bool:
        whole_windows = not self.slice_height or (self.knobs.panel == WINDOW and self.knobs.threads == 1)
        return (
            self.knobs.panel > 0
            and self.divisible
            and self.main_loops[0] in self.kernel.variables
            and whole_windows
        )

    def _slices_fit(self) -> bool:
        sparse = [input for input in self.factors if input.format]
        if len(sparse) != 1 or self.kernel.views or self.inputs.index(sparse[0]) in self.knobs.temporary:
            return False
        return self.level_indices(sparse[0].access, sparse[0].format)[0].bare == self.main_loops[0]

    def _inspection_fits(self) -> bool:
        format, kernel = self.output.format, self.kernel
        if (
            format is None
            or format != kernel.formats[kernel.output.tensor]
            or self.output.pattern is not None
        ):
            return False
        rows = all(level.dense for level in format.levels[:-1]) and format.kinds[-1] == "compressed"
        gathered = not self.parallel.issuperset(self.loops[: len(self.parallel)])
        return rows and gathered and self.output.in_order and len(kernel.terms) == 1 and not self.blocks

    def _temporary_fits(self) -> bool:
        chosen = set(self.knobs.temporary)
        some = 2 <= len(chosen) == len(self.knobs.temporary) and chosen < set(range(len(self.factors)))
        looping = some and any(self.factors[number].access.loops for number in chosen)
        return looping and not (self.output.format or self.kernel.views or self.blocks)

    @cached_property
    def temporary_variables(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Those that index the temporary, and those that its own nest sums over."""
        return temporary_variables(self.kernel, self.knobs.temporary)

    @cached_property
    def main_loops(self) -> tuple[str, ...]:
        gone = self.temporary_variables[1]
        return tuple(loop for loop in self.loops if loop not in gone)


def temporary_variables(kernel: Kernel, factors: Sequence[int]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    accesses = [*kernel.accesses, kernel.output]
    inside = {loop for n, access in enumerate(accesses) if n in factors for loop in access.loops}
    outside = {loop for n, access in enumerate(accesses) if n not in factors for loop in access.loops}
    kept, summed = inside & outside, inside - outside
    return tuple(v for v in kernel.variables if v in kept), tuple(v for v in kernel.variables if v in summed)
