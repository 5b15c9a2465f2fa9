"""The loop order that a build of mlir-opt chooses when nothing is pinned."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise, permutations, product

from autotune.errors import KernelError
from autotune.frozen import replace
from autotune.language.extents import Problem
from autotune.language.kernel import Kernel
from autotune.measure.backend import Unbuildable
from autotune.mlir.reading.affine import dimension
from autotune.mlir.reading.generic import Generic
from autotune.mlir.running.scheduled import Scheduled
from autotune.mlir.writing.generics import nests_for, operands_of
from autotune.mlir.writing.writer import output_formats, stored_inputs, write_function
from autotune.nests import walking
from autotune.nests.loop import NestLoop
from autotune.nests.tree import Nest
from autotune.nests.values import Element
from autotune.ordering import Candidate
from autotune.ordering.admissible import candidate_if_possible
from autotune.ordering.candidates import pool
from autotune.ordering.graph import Graph
from autotune.ordering.spelling import joined_order, statement_orders

# MLIR's sorter aborts when it converts an operand, unless something has loaded this dialect.
_LOADS_BUFFERIZATION = """
func.func private @loads_bufferization() -> tensor<f64> {
  %0 = bufferization.alloc_tensor() : tensor<f64>
  return %0 : tensor<f64>
}
"""


def unpinned_nests(problem: Problem) -> list[Nest]:
    """With the loops as the kernel numbers them, and every operand as it is stored."""
    kernel = problem.kernel
    for candidate in pool(kernel).candidates:
        try:
            return [_unscheduled(nest, kernel) for nest in nests_for(problem, candidate)]
        except KernelError as error:
            refusal = str(error)
    raise Unbuildable("rejected", refusal)


def unpinned_module(problem: Problem, nests: list[Nest]) -> str:
    kernel = problem.kernel
    text = write_function(problem, nests, stored_inputs(kernel), output_formats(kernel), False)
    return text.replace("sorted = true, ", "") + _LOADS_BUFFERIZATION


def scheduled_candidate(problem: Problem, unpinned: Sequence[Nest], scheduled: Scheduled) -> Candidate | None:
    """MLIR renames the loops as it permutes them, so the order is the one whose nests have the same maps."""
    kernel = problem.kernel
    converted = {stored_inputs(kernel)[number][0] for number in scheduled.converted_arguments}
    per_nest = (
        dict.fromkeys(tuple(o) for generic in scheduled.generics for o in _orders_like(generic, nest))
        for nest in unpinned
    )
    for orders in product(*per_nest):
        edges = [edge for order in orders for edge in pairwise(_kernel_loops(kernel, order))]
        merged = next(Graph(kernel.loops, edges).topological_orders(), None)
        candidate = None if merged is None else candidate_if_possible(kernel, _by_statement(kernel, merged))
        if candidate and set(candidate.convert).difference(kernel.intermediates) == converted:
            with suppress(KernelError):
                if all(map(scheduled.has, nests_for(problem, candidate))):
                    return candidate
    return None


def _by_statement(kernel: Kernel, order: Sequence[str]) -> tuple[str, ...]:
    return joined_order(kernel, statement_orders(kernel, order))


def _unscheduled(nest: Nest, kernel: Kernel) -> Nest:
    formats = {tensor: format for each in kernel.statements for tensor, format in each.formats.items()}

    def as_stored(element: Element) -> Element:
        format = formats.get(element.tensor)
        if format is None or format.blocked or format == element.storage.format:
            return element
        return element.stored_in(replace(element.storage, format=format))

    loops = list(walking.loops(nest).values())
    loops.sort(key=lambda loop: kernel.loops.index(_kernel_loops(kernel, [loop])[0]))
    return walking.map_elements(walking.nested(loops, walking.perfect(nest)[1]), as_stored)


def _kernel_loops(kernel: Kernel, loops: Sequence[NestLoop]) -> list[str]:
    """A nest runs a loop whole where only another term's blocks split it."""
    return [part for loop in loops for part in kernel.loops if loop.name in (part, kernel.variable_of[part])]


def _orders_like(generic: Generic, nest: Nest) -> Iterator[list[NestLoop]]:
    """The orders that put, at each depth, a loop which the same operands use as use the generic's."""
    operands, own = operands_of(nest), walking.loops(nest)
    if len(generic.iterators) != len(own) or len(generic.maps) < len(operands):
        return
    maps = [*generic.maps[: len(operands) - 1], generic.maps[-1]]
    theirs = [{loop for index in affine.results for loop in index.loops} for affine in maps]
    ours = [{loop for index in each.levels for loop in index.loops} for each in operands]
    depths, loops = defaultdict(list), defaultdict(list)
    for depth, loop in enumerate(own.values()):
        depths[tuple(dimension(depth) in used for used in theirs)].append(depth)
        loops[tuple(loop.name in used for used in ours)].append(loop)
    if all(len(depths[users]) == len(alike) for users, alike in loops.items()):
        for placed in product(*(permutations(alike) for alike in loops.values())):
            at_depth = {
                d: loop for users, alike in zip(loops, placed) for d, loop in zip(depths[users], alike)
            }
            yield [at_depth[depth] for depth in sorted(at_depth)]
