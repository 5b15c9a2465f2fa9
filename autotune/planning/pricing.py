"""Prices the perfect nests of a schedule: the cost model's counts, and what plain orders never pay."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from autotune import memory
from autotune.codegen.cpu import host
from autotune.compiler.knobs.repack import layout_for, repackable
from autotune.language.extents import Problem
from autotune.nests import walking
from autotune.nests.tree import Nest, Tree
from autotune.nests.values import Element, Storage
from autotune.ordering import Candidate, Choice
from autotune.planning.cost.estimate import Estimate
from autotune.planning.cost.features import Features, count_conversion, count_copy, estimates_of
from autotune.planning.cost.terms import Weights
from autotune.storage.statistics import Statistics

# A schedule that does not fit in memory ranks behind all that do.
_BYTE_PAST_MEMORY = 1e15
_ENTRY_BYTES, _POSITION_BYTES = 12, 4
_ALWAYS_FITS = 2**24
# So many that converting decides only between orders that otherwise tie.
CALLS_FOR_A_BINDING = 10_000


@dataclass(frozen=True)
class Price:
    """In nanoseconds."""

    each_call: float
    converting: float
    """The inputs' conversions, which bound calls pay once between them."""
    repack: tuple[str, ...] = ()

    def total(self, bound: bool) -> float:
        return self.each_call + self.converting / (CALLS_FOR_A_BINDING if bound else 1)


class Pricing:
    """For one statement. `copyable` tensors may be repacked; `computed` ones come from other statements."""

    def __init__(
        self,
        problem: Problem,
        choice: Choice,
        weights: Weights,
        copyable: Collection[str],
        computed: Collection[str],
    ) -> None:
        self._kernel, self._statistics, self._cpu = problem.kernel, choice.statistics, choice.cpu or host()
        self._copyable, self._computed = copyable, computed
        self._features, self._weights = Features(choice), weights
        self._options: dict[object, list[tuple[float, tuple[str, ...]]]] = {}

    def prices(self, tree: Tree, candidate: Candidate) -> list[Price]:
        """With the repacking that is cheapest for each nest, and then with each other choice in one nest."""
        statistics = {**self._statistics}
        estimates = estimates_of(tree.nests, statistics)
        options = []
        for nest, estimate in zip(tree.nests, estimates):
            key = nest, estimate.update.target.tensor in candidate.convert
            if (found := self._options.get(key)) is None:
                found = self._options[key] = self._with_repacking(nest, estimate, candidate, statistics)
            options.append(found)
        each_call, converting = self._conversions(estimates)
        best = [own[0] for own in options]
        others = ([*best[:n], other, *best[n + 1 :]] for n, own in enumerate(options) for other in own[1:])
        return [
            Price(
                each_call + sum(cost for cost, _ in chosen),
                converting,
                tuple(dict.fromkeys(t for _, own in chosen for t in own)),
            )
            for chosen in (best, *others)
        ]

    def _with_repacking(
        self, nest: Nest, estimate: Estimate, candidate: Candidate, statistics: Mapping[str, Statistics]
    ) -> list[tuple[float, tuple[str, ...]]]:
        copies = {
            element.tensor: copy
            for element in walking.elements(nest)
            if element.tensor in self._copyable
            and (copy := _laid_out(nest, element)).subscripts != element.subscripts
        }
        options = [(self._nanoseconds(nest, estimate, candidate), tuple[str, ...]())]
        for tensors in dict.fromkeys([tuple(copies), *((tensor,) for tensor in copies)] if copies else []):
            chosen = {tensor: copies[tensor] for tensor in tensors}
            repacked = walking.map_elements(nest, lambda e: chosen.get(e.tensor, e))  # noqa: B023 (used at once)
            cost = self._nanoseconds(repacked, Estimate(repacked, statistics), candidate)
            options.append((cost + sum(self._copying(copy.storage) for copy in chosen.values()), tensors))
        return sorted(options, key=lambda option: float(f"{option[0]:.6g}"))

    def _copying(self, storage: Storage) -> float:
        counts, size = defaultdict[str, float](float), storage.dense_bytes
        # A panel will keep one side of the copy in the cache.
        count_copy(counts, size, self._cpu.caches, 2 * size)
        return self._weighed(counts) + self.overflow(size)

    def _nanoseconds(self, nest: Nest, estimate: Estimate, candidate: Candidate) -> float:
        # A tiled loop runs across the lanes, as an innermost one does.
        around = sorted(walking.perfect(nest)[0], key=lambda outer: outer.tile > 0)
        order, counts = (
            [estimate.bits[outer.loop.name] for outer in around],
            defaultdict[str, float](float, call=1.0),
        )
        self._features.count(counts, estimate, order, candidate)
        storage, cost = estimate.update.target.storage, self._weighed(counts)
        if not storage.format:
            return cost + self.overflow(storage.dense_bytes * storage.regrouped)
        appends = estimate.pattern or estimate.appends_in(order)
        entries = estimate.result_statistics(None).entries if appends else estimate.trips(estimate.loops)
        needed = entries * _ENTRY_BYTES + _dense_level_bytes(storage)
        if appends and estimate.gathers_in(order):
            needed += storage.format.levels[-1].size([e.sample for e in storage.shape]) * (
                storage.type.size + 1
            )
        handing_on = self._weighed({"appended entry": entries, "phase": 1})
        return cost + self.overflow(needed) + handing_on * storage.regrouped

    def _conversions(self, estimates: Sequence[Estimate]) -> tuple[float, float]:
        """Those that every call pays for, and those of the inputs."""
        each_call = converting = 0.0
        for operand in {o.element.storage: o for estimate in estimates for o in estimate.inputs}.values():
            tensor, counts = operand.element.tensor, defaultdict[str, float](float)
            if (
                operand.format
                and operand.statistics
                and operand.format != self._kernel.formats.get(tensor, operand.format)
            ):
                count_conversion(counts, operand.format, operand.statistics)
                each_call += self.overflow(_dense_level_bytes(operand.element.storage))
                if tensor in self._computed:
                    each_call += self._weighed(counts)
                else:
                    converting += self._weighed(counts)
        return each_call, converting

    def _weighed(self, counts: Mapping[str, float]) -> float:
        return sum(count * self._weights.get(term, 0.0) for term, count in counts.items())

    def overflow(self, needed_bytes: float) -> float:
        return (
            _BYTE_PAST_MEMORY * max(0.0, needed_bytes - self._available)
            if needed_bytes > _ALWAYS_FITS
            else 0.0
        )

    @cached_property
    def _available(self) -> int:
        return memory.available_bytes()


def copyable_tensors(tree: Tree) -> set[str]:
    """Those that can be repacked, and have only one use for the layout to suit."""
    uses = walking.elements(*tree.nests)
    once = Counter(
        access.tensor for s in tree.problem.kernel.statements for access in (*s.accesses, s.output)
    )
    return {use.tensor for use in uses if once[use.tensor] == 1 and repackable(tree, use)}


def _laid_out(nest: Nest, element: Element) -> Element:
    layout = layout_for(nest, element)
    storage = replace(element.storage, shape=tuple(element.storage.shape[d] for d in layout))
    return Element.of(storage, tuple(element.subscripts[d] for d in layout))


def _dense_level_bytes(storage: Storage) -> int:
    """What a sparse tensor takes for its leading dense levels, however few its entries."""
    assert storage.format
    shape = [extent.sample for extent in storage.shape]
    return _POSITION_BYTES * math.prod(
        lv.size(shape) for lv in takewhile(lambda lv: lv.dense, storage.format.levels)
    )
