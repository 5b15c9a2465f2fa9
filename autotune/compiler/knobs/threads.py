"""The knob `threads`."""

from __future__ import annotations

import math

from autotune import limits
from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.loop import NestLoop
from autotune.nests.tree import Copy, Fallback, For, Nest, Panels, Tree, Update
from autotune.nests.values import WORTH_SHARING, Element


@frozen
class Threads(Knob):
    """Shares out each outermost loop that can be divided.

    Under a reduction each thread has its own copy of the output or, if that is large, its own part of it.
    """

    count: int

    name = "threads"
    example = 2
    unset = 1

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(1 <= self.count <= limits.MAX_THREADS, f"it must be 1 to {limits.MAX_THREADS}")
        sliced = any(isinstance(nest, Panels) and not walking.seekable(nest) for nest in tree.nests)
        self.require(not sliced, "panels of sliced rows need one thread")
        return walking.with_nests(tree, lambda nest: self._shared(self._with_even_shares(nest), cpu))

    def _with_even_shares(self, nest: Nest) -> Nest:
        """Copying and clearing are shared out even where the loops are not."""
        if isinstance(nest, Copy):
            return self._shared_copy(nest)
        if isinstance(nest, Fallback):
            return replace(nest, backups=tuple(map(self._shared_copy, nest.backups)))
        dense = {name for name, target in walking.results(nest).items() if not target.storage.format}

        def marked(update: Update) -> Update:
            threads = update.target.storage.shared_by(self.count) if update.target.tensor in dense else 1
            return replace(update, clearing_threads=threads)

        return walking.map_updates(nest, marked)

    def _shared_copy(self, copy: Copy) -> Copy:
        return replace(copy, threads=copy.source.storage.shared_by(self.count))

    def _shared(self, nest: Nest, cpu: Cpu) -> Nest:
        if not (outer := walking.outer_loop(nest)) or outer.lookup or not _worth_sharing(nest):
            return nest
        if outer.sweep:
            has_rounds = any(e.lockstep and e.kinds[0].in_wavefronts and not e.window for e in outer.reads)
            return replace(outer, threads=self.count) if has_rounds else nest
        targets = list(walking.results(nest).values())
        divisible = all(_divisible(target, outer) for target in targets)
        copied = sum(t.storage.dense_bytes for t in targets if not walking.partitions(outer, t))
        crowded = self.count * copied > cpu.caches[-1] // 2
        if (crowded or not divisible) and (owned := _owned_loop(nest, targets)):
            return replace(outer, threads=self.count, divides=owned)
        shared = replace(outer, threads=self.count if divisible else 1)
        return replace(nest, body=shared) if isinstance(nest, Panels) else shared


def _owned_loop(nest: Nest, targets: list[Element]) -> NestLoop | None:
    """A loop of all the results, of which each thread can take a range, and so need no copy of its own."""
    if walking.recurs(nest):
        return None
    if isinstance(nest, Panels) or not walking.seekable(nest) or any(t.storage.format for t in targets):
        return None
    loops = walking.loops(nest)
    shared = (loops[name] for name in targets[0].loops if all(name in t.loops for t in targets))
    return next((loop for loop in shared if not loop.whole and _serves_no_temporary(loop, nest)), None)


def _serves_no_temporary(loop: NestLoop, nest: Nest) -> bool:
    """Whether the loop may run over part of its range: no temporary that outlives it is updated inside."""
    runs = (part for part in walking.walk(nest) if isinstance(part, For) and part.loop == loop)
    return all(walking.results(run).keys() <= walking.results(nest).keys() for run in runs)


def _worth_sharing(nest: Nest) -> bool:
    """A nest that writes an output always is, so that the knob does as it says."""
    iterations = math.prod(loop.extent.sample for loop in walking.loops(nest).values())
    return iterations >= WORTH_SHARING or any(t.storage.role == "output" for t in walking.writes(nest))


def _divisible(target: Element, outer: For) -> bool:
    storage = target.storage
    if not storage.in_order:
        # Each thread has its own list, but would share the entries of a known structure.
        return not storage.inspected
    if outer.loop.name in target.loops:
        return True
    if not storage.format and walking.partitions(outer, target):
        return True
    return not (storage.format or storage.flagged or storage.ranks > 1) and not storage.type.is_narrow
