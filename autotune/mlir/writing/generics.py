"""The nests of a candidate in the form that MLIR takes: each becomes one `linalg.generic`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autotune.frozen import replace
from autotune.language.expression import Guard, multiply
from autotune.language.extents import Problem
from autotune.language.index import Index
from autotune.language.views import shapes_through
from autotune.mlir.writing.limits import require_affine, require_expressible, require_storable
from autotune.mlir.writing.presence import with_flags
from autotune.nests import walking
from autotune.nests.plain import plain_tree
from autotune.nests.tree import Nest, Update
from autotune.nests.values import ONE, Element, elements_in, factors
from autotune.ordering import Candidate
from autotune.ordering.admissible import candidate_for


def nests_for(problem: Problem, candidate: Candidate) -> list[Nest]:
    """Perfect nests, in the order in which they run. Raises KernelError if MLIR cannot express them."""
    order = candidate_for(problem.kernel, candidate).order
    require_affine(problem)
    require_storable(problem)
    tree = plain_tree(_seen_through_views(problem), order, as_written=True)
    names = walking.tensor_names(tree)
    nests = [
        part
        for nest in with_flags(tree.nests, names)
        for part in _filtered_afterwards(_with_own_blocks(nest), names)
    ]
    nests = [walking.map_elements(nest, _in_unique_levels) for nest in _needed(nests)]
    require_expressible(nests)
    return nests


def inputs_of(nest: Nest) -> list[Element]:
    return list(dict.fromkeys(walking.reads(nest)))


def operands_of(nest: Nest) -> list[Element]:
    """The inputs, then the output."""
    return [*inputs_of(nest), *walking.writes(nest)]


def is_copy(nest: Nest) -> bool:
    """Whether MLIR may put a conversion, or nothing at all, in the generic's place."""
    update = walking.perfect(nest)[1]
    same = isinstance(update.value, Element) and update.value.subscripts == update.target.subscripts
    return same and update.target.storage.format is not None


def _seen_through_views(problem: Problem) -> Problem:
    """In MLIR a view is an operation ahead of the generic, whose subscripts stay as they were written."""
    views = problem.kernel.views
    seen = {tensor: shapes_through(own, problem.shapes[tensor])[-1] for tensor, own in views.items()}
    return (
        replace(problem, kernel=problem.kernel.replace(views={}), shapes=problem.shapes | seen)
        if views
        else problem
    )


def _needed(nests: Sequence[Nest]) -> list[Nest]:
    """Those that an output depends on. MLIR would drop the others."""
    kept: list[Nest] = []
    for nest in reversed(nests):
        (target,) = walking.writes(nest)
        if target.storage.role == "output" or any(e.tensor == target.tensor for e in walking.reads(*kept)):
            kept.insert(0, nest)
    return kept


def _in_unique_levels(element: Element) -> Element:
    """A temporary has no duplicates, and MLIR cannot build nonunique levels rightly in every order."""
    storage, format = element.storage, element.storage.format
    if format is None or storage.role != "temporary":
        return element
    levels = (
        replace(level, kind=level.kind.replace("singleton", "compressed"), unique=True, soa=False)
        for level in format.levels
    )
    return element.stored_in(replace(storage, format=replace(format, levels=tuple(levels))))


def _with_own_blocks(nest: Nest) -> Nest:
    """Joins the loops that only another nest's blocks split, since MLIR walks a split sparse level slowly."""
    blocked = {
        loop
        for element in operands_of(nest)
        for level, index in zip(
            element.storage.format.levels if element.storage.format else (), element.levels
        )
        if level.block
        for loop in index.loops
    }
    around, update = walking.perfect(nest)
    loops = [outer.loop for outer in around]
    values: dict[str, Index] = {}
    for within in [loop for loop in loops if loop.blocks]:
        assert within.blocks and within.whole
        if blocked.isdisjoint([within.name, within.blocks.name]):
            values |= {within.blocks.name: Index(), within.name: within.whole.index}
            loops = list(
                dict.fromkeys(within.whole if loop.whole == within.whole else loop for loop in loops)
            )
    return walking.with_indices(walking.nested(loops, update), values) if values else nest


def _filtered_afterwards(nest: Nest, names: set[str]) -> Iterator[Nest]:
    """`sparse_tensor.select` has no effect under a reduction, so a second nest masks a sparse sum."""
    around, update = walking.perfect(nest)
    target = update.target
    masks = [
        factor
        for factor in factors(update.value)
        if isinstance(factor, Guard)
        and factor.free_loops <= target.free_loops
        and not any(element.storage.format for element in elements_in(factor))
    ]
    parallel = [outer for outer in around if outer.loop.name in target.loops]
    if not (masks and target.storage.format and target.storage.role == "output") or parallel == around:
        yield nest
        return
    names.add(name := walking.unused_name("sum", names))
    unmasked = replace(target, tensor=name, storage=replace(target.storage, name=name, role="temporary"))
    value = multiply([factor for factor in factors(update.value) if factor not in masks] or [ONE])
    yield walking.nested(around, replace(update, target=unmasked, value=value))
    yield walking.nested(parallel, Update(target, "sum", multiply([unmasked, *masks]), update.type))
