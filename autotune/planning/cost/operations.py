"""Counts a path's loads, arithmetic and stores. Each runs in the outermost loop that can compute it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from autotune.compiler.passes.chains import CHAINS
from autotune.language.expression import Call, Expression, Guard, Product, Stored, Sum, walk
from autotune.nests.values import Coordinate, Element, IndexTest, call_cost
from autotune.planning.cost.estimate import Operand
from autotune.planning.cost.machine_loops import MachineLoop, MachineNest
from autotune.planning.cost.paths import Path
from autotune.planning.cost.strides import Accesses
from autotune.planning.cost.terms import LINE_BYTES, Counts
from autotune.storage.value_forms import CONSTANT, TABLE

# In cycles: how long an addition takes, and how far the processor looks past one.
_LATENCY, _LOOK_AHEAD = 4, 100
_INSTRUCTIONS_A_CYCLE = 4
# The share of the registers that the totals of an unrolled loop can keep.
_MOST_KEPT = 0.75
# What a step needs beside its totals: for a loaded vector, a broadcast value and their product.
_WORKING_REGISTERS = 3
# A CPU with so many vector registers also has masks, under which a store costs no more than any.
_WITH_MASK_REGISTERS = 32
# In lanes times operations. The passes bound how far they multiply a loop's code.
_LONGEST_STEP = 600
_LOADS = ("scalar load", "vector load", "partial load")
# For one of each term, where that is not 1.
_INSTRUCTIONS = {
    "split load": 0,
    "split store": 0,
    "complex product": 3,
    "extremum": 3,
    "function": 30,
    "library call": 30,
}
_SLOW, _EXTREMA = ("/", "sqrt"), ("min", "max", "relu")


@dataclass
class _Place:
    """Where a value is computed, and in how many copies."""

    loop: MachineLoop | None
    copies: float
    across: MachineLoop | None
    """The loop that has the lanes, if it changes the value."""

    @property
    def registers(self) -> float:
        return self.copies * (self.across.vectors.registers if self.across and self.across.vectors else 1)

    @property
    def elements(self) -> float:
        return self.copies * (self.across.strip if self.across else 1)


def _tests_each_slot(element: Element) -> bool:
    """Sorted slices have gaps only in their last few steps."""
    return element.has_gaps and element.window == 1


def _uncertainty(flagged: Operand) -> float:
    """Of each flag: 1 where half of them are set, as is assumed where that is not known."""
    known = flagged.statistics
    density = known.entries / max(1, math.prod(known.shape)) if known else 0.5
    return 4 * density * (1 - density)


class Operations:
    """`splits_sums` says whether the compiler may regroup a sum."""

    def __init__(self, path: Path, nest: MachineNest, registers: int, splits_sums: bool) -> None:
        self.path, self.nest, self.registers, self.splits_sums = path, nest, registers, splits_sums
        self._innermost = next((loop for loop in reversed(nest.loops) if loop.rolled), None)
        self._operands = {operand.element: operand for operand in nest.estimate.inputs}
        self._loaded: dict[Element, int] = {}
        self._found: set[Element] = set()
        self.accesses: dict[Operand, Accesses] = {}
        self._each_step: dict[int, Counts] = defaultdict(lambda: defaultdict(float))
        """By the bit of the loop that runs them, or 0."""
        self._held = 0.0
        """The registers that stay in use throughout the innermost loop."""

    def count(self, counts: Counts, share: float) -> None:
        nest = self.nest
        for loop in nest.loops[self.path.shared :]:
            self._walk(loop)
        self._update(self._visit(self.path.update.value))
        steps = {0: 1.0} | {loop.bit: loop.steps for loop in nest.loops}
        for bit, amounts in self._each_step.items():
            for term, amount in amounts.items():
                counts[term] += share * steps[bit] * amount

    def _place(self, loops: int) -> _Place:
        stretch = self.nest.stretch
        place = _Place(None, 1.0 if stretch.matrix_loops & ~loops else stretch.fill, None)
        for loop in self.nest.loops:
            if loop.bit & loops:
                place.loop = loop if loop.rolled else place.loop
                if loop.vectors:
                    place.across = loop
                else:
                    place.copies *= loop.strip
        return place

    def _add(self, place: _Place, term: str, amount: float) -> None:
        self._each_step[place.loop.bit if place.loop else 0][term] += max(0.0, amount)

    def _walk(self, loop: MachineLoop) -> None:
        """The loop's own instructions, and its coordinates."""
        place = _Place(loop, 1.0, None)
        if loop.rolled:
            is_innermost = loop is self._innermost and self.nest.loops.index(loop) >= self.path.forked
            self._add(place, "inner step" if is_innermost else "outer step", 1)
            self._add(place, "loop start", loop.strip / max(1e-9, loop.length))
        for operand, listing in self.nest.estimate.walkers(loop.bit):
            is_aligned = operand.element.lockstep and self.nest.stretch.slope is not None
            self._add(place, "listed pair", listing.is_single * self._place(loop.moves_with).elements)
            coordinates = self._place(loop.bit if is_aligned else loop.moves_with).elements
            self._add(place, "scalar load", coordinates)
            self._add(place, "prefetch", 2 * bool(loop.marks.stream))

    def _visit(self, value: Expression) -> int:
        """Gives the loops that change the value."""
        match value:
            case Element():
                if value not in self._loaded:
                    self._loaded[value] = self._load(value)
                return self._loaded[value]
            case Stored(Element() as element):
                return self._find(element) if element.sparse else self._visit(element)
            case Coordinate():
                loops = self.nest.closure(self.nest.estimate.mask(value.free_loops))
                place = self._place(loops)
                self._add(
                    place, "index operation" if isinstance(value, IndexTest) else "shuffle", place.registers
                )
                return loops
            case Guard(guarded, condition):
                tested = self._visit(condition)
                if not isinstance(condition, Stored):
                    place = self._place(tested)
                    self._add(place, "comparison" if place.across else "data branch", place.registers)
                return tested | self._visit(guarded)
            case Product() | Sum():
                return self._combined(value.children, isinstance(value, Product))
        loops = 0
        for child in value.children:
            loops |= self._visit(child)
        if isinstance(value, Call):
            self._call(value, self._place(loops))
        return loops

    def _find(self, element: Element) -> int:
        """Gives the loops that change whether it is there. Only in a padded format may that be any."""
        loops, format = self._varies(element), element.storage.format
        if element not in self._found:
            self._found.add(element)
            place = self._place(loops)
            self._add(place, "gap test", place.registers * _tests_each_slot(element))
            self._add(place, "block slot", place.elements * bool(format and format.blocked))
        return loops if element.has_gaps else 0

    def _combined(self, parts: Iterable[Expression], multiplies: bool) -> int:
        """Parts that outer loops decide are combined out there."""
        guards, values = 0, []
        for part in parts:
            if isinstance(part, Guard) and multiplies:
                guards |= self._visit(part)
            else:
                values.append(self._visit(part))
        values.sort(key=lambda loops: [bool(loop.bit & loops) for loop in reversed(self.nest.loops)])
        loops = values[0] if values else 0
        for more in values[1:]:
            place = self._place(loops := loops | more)
            self._arithmetic(place)
            if multiplies and self.path.update.type.kind == "complex":
                self._add(place, "complex product", place.registers)
        return loops | guards

    def _arithmetic(self, place: _Place) -> None:
        self._add(place, "vector operation" if place.across else "scalar operation", place.registers)

    def _call(self, call: Call, place: _Place) -> None:
        cost = call_cost(call, self.path.update.type)
        if cost == "scalar":
            self._add(place, "library call", place.elements)
        elif cost == "heavy":
            self._add(place, "function", place.registers)
        else:
            self._add(place, self._term_for(call.operator), place.registers)

    def _term_for(self, operator: str) -> str:
        if operator in _EXTREMA and not self.path.update.type.exact:
            return "extremum"
        return "division" if operator in _SLOW else "comparison"

    def _varies(self, element: Element) -> int:
        depth = self.path.scope(element.storage)
        around = sum(loop.bit for loop in self.nest.loops[:depth])
        return self.nest.closure(self.nest.estimate.mask(element.loops)) | around

    def _load(self, element: Element) -> int:
        loops, format = self._varies(element), element.storage.format
        place, form = self._place(loops), format.values if format else ""
        self._find(element)
        for index, _ in element.bounds:
            tested = self._place(self.nest.closure(self.nest.estimate.mask(index.loops)))
            self._add(tested, "bound test", tested.elements)
        self._add(place, "masked load", place.copies * bool(element.bounds))
        if form == CONSTANT:
            return loops
        if element.loops and (operand := self._operands.get(element)):
            self._access("load", operand, place)
        if element.storage.flagged:
            term = "flag lane" if place.across else "flag test"
            self._add(place, term, self._flag_accesses(self._operands.get(element), place))
            if element.loops and not place.across and (operand := self._operands.get(element)):
                self._add(place, "flag branch", place.copies * _uncertainty(operand))
        if form == TABLE:
            self._add(place, "scalar load", place.elements)
            self._add(place, "gathered lane", place.elements * bool(place.across))
        elif form or element.storage.type != self.path.update.type:
            self._add(place, "shuffle", place.registers)
        self._held += place.registers * (place.loop is not self._innermost)
        return loops

    def _flag_accesses(self, operand: Operand | None, place: _Place) -> float:
        if not (operand and operand.loops and place.across):
            return place.copies
        return place.registers if self.nest.is_contiguous(operand, place.across) else place.elements

    def _access(self, kind: str, operand: Operand, place: _Place) -> None:
        across, dense = place.across, not (operand.format or operand.is_by_rank)
        is_contiguous = across and self.nest.is_contiguous(operand, across)
        in_a_line = LINE_BYTES / operand.element_bytes
        together = min(across.strip, in_a_line) if across and is_contiguous else 1
        count = place.elements / together * (place.loop.steps if place.loop else 1)
        self.accesses[operand] = Accesses(count, together / in_a_line)
        if not (across and across.vectors):
            self._add(place, f"scalar {kind}", place.copies)
        elif not is_contiguous:
            self._add(place, "gathered lane" if kind == "load" else "scattered lane", place.elements)
        else:
            whole, partial, registers = across.vectors
            if self.nest.is_narrowed:
                whole, partial = 0, whole + partial
            self._add(place, f"vector {kind}", place.copies * whole)
            self._add(place, f"partial {kind}", place.copies * partial)
            self._add(place, "joined vector", place.copies * (whole + partial - registers))
            split = (whole + partial) * self._straddling(operand, across)
            self._add(place, f"split {kind}", place.copies * split)
        if dense and place.loop and place.loop.listed:
            rows = self._place(place.loop.moves_with).elements
            self._add(place, "index operation", rows * (operand.loops.bit_count() > 1))
            self._prefetch(operand, place)

    def _straddling(self, operand: Operand, across: MachineLoop) -> float:
        """The share of its vectors that lie in two cache lines."""
        others = (stride for bit, stride in operand.strides.items() if bit != across.bit)
        multiple = 1 if across.listed else 0 if operand.element.lockstep else math.gcd(*others)
        aligned = math.gcd(multiple * operand.element_bytes, LINE_BYTES)
        size = min(across.strip, self.nest.lanes) * operand.element_bytes
        return max(0.0, size - aligned) / LINE_BYTES

    def _prefetch(self, operand: Operand, place: _Place) -> None:
        assert place.loop
        if place.loop.marks.prefetch:
            lines = math.ceil(place.elements / place.copies * operand.element_bytes / LINE_BYTES)
            self._add(place, "prefetch", place.copies * lines)
            self._add(place, "scalar load", place.copies)

    def _update(self, value_loops: int) -> None:
        update, output = self.path.update, self.nest.estimate.output
        kept, loops = self._varies(update.target), self.nest.estimate.loops
        summed = [loop for loop in self.nest.loops if not loop.bit & kept]
        if not update.target.loops:
            # Lanes share a sum that they do not change. With no loop of its own left, it leaves loops too.
            has_loop = any(loop.rolled for loop in summed)
            sharing = sum(loop.bit for loop in self.nest.loops if loop.strip > 1 or not has_loop)
            kept, loops = (own & ~(sharing & kept & ~value_loops) for own in (kept, loops))
        everything, total = self._place(loops), self._place(kept)
        # A jam's last few rows bring the mean just below its whole number of registers.
        if round(total.registers) >= CHAINS and self._is_in_memory(summed):
            if total.registers > _MOST_KEPT * self.registers or self._has_sorted_rows():
                total.loop = self._innermost
            else:
                self._add(everything, "promoted update", everything.registers)
        meets_again = self._meets_again(total)
        is_fused = isinstance(update.value, Product) and self._place(value_loops) == everything
        if update.reducer in _EXTREMA:
            self._add(everything, self._term_for(update.reducer), everything.registers)
        elif (summed or meets_again) and not (is_fused and update.reducer == "sum" and not update.type.exact):
            self._arithmetic(everything)
        if update.target.loops:
            self._access("store", output, total)
        if meets_again and total.loop:
            self._access("load", output, total)
            is_scattered = total.across and not self.nest.is_contiguous(output, total.across)
            updates = total.elements if is_scattered else total.registers
            self._add(total, "indirect update", updates * total.loop.listed)
            overlaps = total.across and total.loop.listed and self.nest.stretch.slope == 1
            self._add(total, "overlapping update", updates * bool(overlaps))
            if total.loop is everything.loop and any(map(_tests_each_slot, self._found)):
                is_slow = not total.across or self.registers < _WITH_MASK_REGISTERS
                self._add(total, "masked store", everything.registers * is_slow)
        if (jammed := math.prod(loop.marks.jam or 1 for loop in self.nest.loops)) > 1:
            width = (
                min(across.strip, across.marks.tile or across.strip) if (across := everything.across) else 1
            )
            size = jammed * self.nest.stretch.fill * width * sum(1 for _ in walk(update.value))
            self._add(everything, "long step", (1 - _LONGEST_STEP / size) * everything.registers)
        if update.target.storage.flagged:
            self._add(everything, "flag store", self._flag_accesses(output, total))
        if (across := everything.across) and across.vectors and across in summed:
            self._add(total, "lane sum", total.copies * math.log2(max(1, min(across.strip, self.nest.lanes))))
            self._add(total, "vector operation", total.copies * (across.vectors.registers - 1))
        if (innermost := self._innermost) and not update.type.exact:
            self._wait_for_sums(innermost, summed, everything, total)

    def _is_in_memory(self, summed: list[MachineLoop]) -> bool:
        """Whether a loop of the target runs inside a sum. Only LLVM may then keep the totals in registers."""
        loops = self.nest.loops
        return bool(summed) and any(loop not in summed for loop in loops[loops.index(summed[0]) :])

    def _has_sorted_rows(self) -> bool:
        """LLVM cannot tell that a slice's rows differ, so it keeps none of their totals in registers."""
        return any(o.element.lanes > 1 and o.element.window != 1 for o in self.nest.estimate.sparse)

    def _meets_again(self, total: _Place) -> bool:
        """Whether a sum goes on outside the target's last loop, so that its element is loaded again."""
        target = self.path.update.target
        if not (total.loop and target.loops):
            return False
        scope = self.path.scope(target.storage)
        outside = self.nest.loops[scope : self.nest.loops.index(total.loop) + 1]
        return any(loop.rolled and not loop.bit & self.nest.estimate.parallel for loop in outside)

    def _wait_for_sums(
        self, innermost: MachineLoop, summed: list[MachineLoop], everything: _Place, total: _Place
    ) -> None:
        """Additions to one total wait for each other, unless the loop has enough else to do."""
        own, place = self._each_step[innermost.bit], _Place(innermost, 1.0, None)
        # A total in a register gets a partial one for each jammed iteration, but one in memory does not.
        in_memory = self._is_in_memory(summed)
        in_turn = math.prod(
            loop.strip for loop in summed if loop.unrolled or (in_memory and not loop.vectors)
        )
        instructions = sum(amount * _INSTRUCTIONS.get(term, 1) for term, amount in own.items())
        loads = sum(own.get(term, 0.0) for term in _LOADS)
        busy = max(instructions / _INSTRUCTIONS_A_CYCLE, own.get("vector operation", 0.0) / 2, loads / 2)
        cycles, totals = _LATENCY * in_turn, everything.registers / in_turn
        if total.loop is innermost:
            waiting = max(0.0, cycles - busy) * (in_turn > 1)
            self._add(place, "unrolled chain wait", waiting * cycles / (cycles + _LOOK_AHEAD))
        else:
            self._held += totals
            self._add(place, "spilled total", min(totals, totals + _WORKING_REGISTERS - self.registers))
            if self.splits_sums and not innermost.listed:
                cycles /= max(1, CHAINS // max(1.0, totals))
            length = cycles * innermost.length / innermost.strip
            waiting = max(0.0, cycles - busy)
            self._add(place, "chain wait", waiting * length / (length + _LOOK_AHEAD))
            self._add(place, "short chain wait", waiting * _LOOK_AHEAD / (length + _LOOK_AHEAD))
        self._add(place, "spilled register", max(0.0, self._held - self.registers + 2))
