"""What the passes and LLVM make of a path's loops: which are vectorised, jammed or unrolled."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

from autotune.compiler.passes.vectorise import INTERLEAVED, LONG_ROW, ROW_LANES
from autotune.language.absence import needed_accesses
from autotune.language.expression import Guard
from autotune.nests.tree import For
from autotune.nests.values import Element, IndexTest, elements_in, factors, without_guards
from autotune.planning.cost.estimate import Estimate, Listing, Operand
from autotune.planning.cost.paths import Path, decides_a_bound
from autotune.planning.cost.slices import Stretch, stretches

# LLVM writes a loop out in full if that takes up to about this many loads, stores and updates.
_MOST_UNROLLED = 100
# The instructions that fill one lane.
_GATHER = 2
# And those of a function such as exp, as LLVM weighs them.
_FUNCTION = 12


class Vectors(NamedTuple):
    """The vectors of one step. Memory is reached in pieces of a power of two."""

    whole: float
    partial: float
    registers: float


@dataclass(eq=False)
class MachineLoop:
    bit: int
    marks: For
    length: float
    """Its iterations, each time that it starts."""
    listed: bool
    moves_with: int
    """The loops that change its coordinate: itself and, for a sparse level, those that pick the row."""
    permuted: bool
    strip: float = 1.0
    """How many iterations one step runs."""
    vectors: Vectors | None = None
    rolled: bool = True
    unrolled: bool = False
    """Written out by LLVM, which keeps the order of its sums."""
    starts: float = 1.0
    steps: float = 1.0
    """In the whole call, like `starts`."""


@dataclass
class MachineNest:
    """A path as it runs, for some share of the entries."""

    estimate: Estimate
    loops: list[MachineLoop]
    lanes: int
    is_narrowed: bool
    """Whether its vectors are narrower than the CPU's."""
    stretch: Stretch

    def closure(self, loops: int) -> int:
        """With the loops that move these."""
        for loop in reversed(self.loops):
            loops |= loop.moves_with if loop.bit & loops else 0
        return loops

    def is_contiguous(self, operand: Operand, across: MachineLoop) -> bool:
        """Whether the operand's elements are neighbours in the lanes of this loop."""
        if across.listed:
            return bool(operand.format) or operand.is_by_rank
        sliced = next((o for o in self.estimate.sparse if o.element.lockstep and o.loops & across.bit), None)
        if sliced is None or across.bit != sliced.listings[0].above:
            return not across.permuted and operand.strides.get(across.bit) == 1
        if operand.loops & (columns := sliced.listings[0].loops):
            return operand is sliced or (self.stretch.slope == 1 and operand.strides[columns] == 1)
        return not across.permuted and operand.strides.get(across.bit) == 1


def machine_nests(
    path: Path, estimate: Estimate, vector_bits: int, backend: str
) -> Iterator[tuple[float, MachineNest]]:
    """Each with its share."""
    is_heavy = path.update.is_heavy
    bits = min([vector_bits, *(marks.vector_bits for marks in path.loops if marks.vector_bits)])
    lanes = max(1, bits // 8 // path.update.type.size)
    for stretch in stretches(estimate):
        nest = MachineNest(
            estimate, list(_plain_loops(path, estimate, stretch)), lanes, bits < vector_bits, stretch
        )
        if backend == "mlir":
            _unroll(nest, path)
            _vectorise_as_llvm_does(nest)
            yield stretch.share, _counted(nest)
            continue
        _run_in_strips(nest, path)
        last = nest.loops[-1] if len(nest.loops) > path.forked and _has_free_lanes(nest) else None
        if last and is_heavy:
            _in_lanes(last, lanes, lanes, padded=last.listed)
            last.rolled = last.listed or last.length >= 2 * lanes
        elif last and not last.listed:
            _vectorise_dense(nest, last)
        long_share = _long_share(nest, last) if last and last.listed and not is_heavy else 0.0
        _unroll(nest, path)
        yield stretch.share * (1 - long_share), _counted(nest)
        if long_share:
            nest = MachineNest(
                estimate, list(_plain_loops(path, estimate, stretch)), lanes, bits < vector_bits, stretch
            )
            _run_in_strips(nest, path)
            nest.loops[-1].strip, nest.loops[-1].vectors = ROW_LANES, _vectors(ROW_LANES, lanes)
            yield stretch.share * long_share, _counted(nest)


def _plain_loops(path: Path, estimate: Estimate, stretch: Stretch) -> Iterator[MachineLoop]:
    outer = 0
    for marks in path.loops:
        bit = estimate.bits[marks.loop.name]
        length, moves_with = estimate.trips(outer | bit) / max(1e-9, estimate.trips(outer)), bit
        for operand, listing in estimate.walkers(bit):
            length *= stretch.padding if operand.element.lockstep else 1
            moves_with |= 0 if operand.element.lockstep and stretch.slope == 0 else listing.above & outer
        is_permuted = marks.loop.name in path.permuted
        yield MachineLoop(bit, marks, length, bool(estimate.walkers(bit)), moves_with, is_permuted)
        outer |= bit


def _run_in_strips(nest: MachineNest, path: Path) -> None:
    """As `tile`, `jam` and `accumulators` ask, unless each iteration has loops or arrays of its own."""
    listings = ((o, listing) for o in nest.estimate.sparse for listing in o.listings)
    diverging = [
        listing.above
        for operand, listing in listings
        if operand.element.lanes == 1 and not operand.element.is_walked_index
    ]
    changing = nest.estimate.parallel
    for operand in nest.estimate.inputs:
        changing |= nest.estimate.loops if operand.element.storage.role == "temporary" else operand.loops
    with_arrays = max((depth for storage, depth in path.scopes if storage.shape), default=0)
    for depth, loop in enumerate(nest.loops):
        if loop.listed:
            count = loop.marks.accumulators if len(nest.estimate.walkers(loop.bit)) == 1 else 1
            # About half a strip is left over in each row.
            whole = max(0.0, loop.length - (count - 1) / 2) / count
            loop.strip = loop.length / max(1e-9, loop.length - whole * (count - 1)) or 1.0
        elif depth < with_arrays or any(above & loop.bit for above in diverging):
            continue
        elif loop.marks.tile and not changing & loop.bit:
            # All the lanes would hold the same value, so it is computed once.
            loop.strip = max(1.0, loop.length) / math.ceil(max(1.0, loop.length) / loop.marks.tile)
        elif loop.marks.tile and not _guards_a_slot(nest, loop):
            _in_lanes(loop, loop.marks.tile, nest.lanes)
        elif loop.marks.jam and not _has_loops_under_its_test(nest, depth):
            whole, rest = divmod(max(1.0, loop.length), loop.marks.jam)
            loop.strip = max(1.0, loop.length) / (whole + rest)
        is_single = loop.listed and all(own.is_single for _, own in nest.estimate.walkers(loop.bit))
        loop.rolled = not nest.estimate.is_lookup(loop.bit) and (
            (loop.listed and not is_single)
            or loop.length > 1.01 * loop.strip
            or bool(loop.marks.loop.extent.symbol)
        )


def _has_loops_under_its_test(nest: MachineNest, depth: int) -> bool:
    """A guard or a view's bound is tested as soon as it is known, so the copies of a jam part ways there."""
    value, outer = nest.estimate.update.value, sum(loop.bit for loop in nest.loops[: depth + 1])
    bounds = (index.loops for e in needed_accesses(value) if isinstance(e, Element) for index, _ in e.bounds)
    guards = (guard.free_loops for guard in without_guards(value)[1])
    tests = map(nest.estimate.mask, (*bounds, *guards))
    return depth + 1 < len(nest.loops) and any(t & nest.loops[depth].bit and not t & ~outer for t in tests)


def _guards_a_slot(nest: MachineNest, loop: MachineLoop) -> bool:
    """Whether the loop changes a test of values that must pass before a slice is asked for its gaps."""
    guards = without_guards(nest.estimate.update.value)[1]
    tested = (element for guard in guards for element in elements_in(guard) if not element.sparse)
    is_sliced = any(o.element.lanes > 1 and o.element.has_gaps for o in nest.estimate.sparse)
    return is_sliced and any(loop.marks.loop.name in element.loops for element in tested)


def _has_free_lanes(nest: MachineNest) -> bool:
    """Whether the innermost loop could be vectorised."""
    last, output = nest.loops[-1], nest.estimate.output
    appends = output.format and not nest.estimate.pattern and last.bit & output.loops
    taken = any(loop.vectors for loop in nest.loops) or last.marks.jam or last.marks.accumulators > 1
    merges = len(nest.estimate.walkers(last.bit)) > 1
    branches = decides_a_bound(last.marks.loop, nest.estimate.update) or _guards_a_slot(nest, last)
    return last.rolled and not (taken or appends or merges or branches or last.marks.sweep or _is_cut(nest))


def _is_cut(nest: MachineNest) -> bool:
    """Whether a guard such as `k < i` bounds the innermost loop in a row. It then tests each coordinate."""
    last = nest.loops[-1]
    tests = (own.condition for own in factors(nest.estimate.update.value) if isinstance(own, Guard))
    return last.listed and any(
        isinstance(test, IndexTest) and test.comparison != "!=" and last.marks.loop.name in test.free_loops
        for test in tests
    )


def _vectorise_dense(nest: MachineNest, loop: MachineLoop) -> None:
    output, lanes = nest.estimate.output, nest.lanes
    if output.loops & loop.bit and not nest.is_contiguous(output, loop):
        return
    gathers = any(o.loops & loop.bit and not nest.is_contiguous(o, loop) for o in nest.estimate.inputs)
    _in_lanes(loop, lanes if gathers and loop.length > INTERLEAVED * lanes else INTERLEAVED * lanes, lanes)
    loop.rolled = loop.length >= 2 * loop.strip or bool(loop.marks.loop.extent.symbol)


def _vectorise_as_llvm_does(nest: MachineNest) -> None:
    """MLIR leaves that to LLVM, which takes the innermost loop that is left, if it is dense and parallel."""
    loop = next((loop for loop in reversed(nest.loops) if loop.rolled), None)
    if loop and not loop.listed and loop.bit & nest.estimate.parallel:
        _in_lanes(loop, nest.lanes, nest.lanes)


def _in_lanes(loop: MachineLoop, width: int, lanes: int, padded: bool = False) -> None:
    length = max(1, round(loop.length))
    whole, rest = divmod(length, width)
    # A length that is read at run time leaves a strip for each set bit of the rest.
    last = [bit for n in range(rest.bit_length()) if (bit := rest & 1 << n)]
    last = last if loop.marks.loop.extent.symbol and not padded else [width if padded else rest] * bool(rest)
    is_one = bool(loop.marks.tile) or width == lanes
    parts = [(whole, _vectors(width, lanes)), *((1, _vectors(own, lanes, is_one)) for own in last)]
    steps = whole + len(last)
    loop.strip = length / steps
    loop.vectors = Vectors(*(sum(count * own[kind] for count, own in parts) / steps for kind in range(3)))


def _vectors(width: int, lanes: int, is_one: bool = True) -> Vectors:
    """What is left after whole vectors `is_one` register, or else one for each power of two."""
    whole, parts = width // lanes, (width % lanes).bit_count()
    return Vectors(whole, parts, whole + (min(1, parts) if is_one else parts))


def _long_share(nest: MachineNest, loop: MachineLoop) -> float:
    """Of the entries: those that are summed a vector at a time, since their row is long."""
    operand, listing = nest.estimate.walkers(loop.bit)[0]
    if loop.bit & nest.estimate.parallel or nest.estimate.update.type.exact or not operand.element.compact:
        return 0.0
    return _share_in_long_rows(listing)


def _share_in_long_rows(listing: Listing) -> float:
    """Row lengths are taken to be log-normal."""
    typical = max(1e-9, listing.length * listing.skew)
    spread = max(0.1, math.sqrt(math.log(listing.skew)))
    share = 1 - NormalDist(math.log(typical) - spread**2 / 2, spread).cdf(math.log(LONG_ROW))
    return share * (1 - ROW_LANES / 2 / max(LONG_ROW, typical)) if share > 0.02 else 0.0


def _unroll(nest: MachineNest, path: Path) -> None:
    operands = [*nest.estimate.inputs, nest.estimate.output]
    for depth in reversed(range(path.forked, len(nest.loops))):
        loop = nest.loops[depth]
        if not loop.rolled:
            continue
        # The strips of the loops around it are written out in its body.
        inside = [own for own in nest.loops[:depth] if not own.listed] + nest.loops[depth:]
        if loop.listed or loop.marks.loop.extent.symbol:
            return
        accesses = sum(_instructions(nest, o, inside) for o in operands if o.loops & loop.bit)
        updates = math.prod(own.vectors.registers if own.vectors else own.strip for own in inside)
        size = accesses + updates * (1 + _FUNCTION * path.update.is_heavy)
        if size * loop.length / loop.strip > _MOST_UNROLLED:
            return
        steps = loop.length / loop.strip
        loop.rolled, loop.unrolled, loop.strip = False, loop.strip == 1, max(1.0, loop.length)
        loop.vectors = loop.vectors and Vectors(*(count * steps for count in loop.vectors))


def _instructions(nest: MachineNest, operand: Operand, loops: Sequence[MachineLoop]) -> float:
    """Those that reach the operand in one step of each of these loops."""
    return math.prod(
        loop.vectors.registers
        if loop.vectors and nest.is_contiguous(operand, loop)
        else loop.strip * (_GATHER if loop.vectors else 1)
        for loop in loops
        if loop.bit & operand.loops
    )


def _counted(nest: MachineNest) -> MachineNest:
    steps = 1.0
    for loop in nest.loops:
        loop.starts, loop.steps = steps, (steps := steps * loop.length / loop.strip)
    return nest
