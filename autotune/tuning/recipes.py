"""Predicts good schedules without measuring.

A repack or a temporary turns a kernel into other plain kernels, so the cost model can rank those
choices together with the order. The finer knobs then follow from rules.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from autotune.compiler.cpu import host
from autotune.compiler.schedule import Knobs, Schedule
from autotune.language import Kernel
from autotune.language.expression import Access, Expression, Product, Sum
from autotune.language.extents import Problem
from autotune.language.index import Index
from autotune.learn.features import Features
from autotune.learn.model import Model
from autotune.ordering import Candidate, Choice, candidate_for
from autotune.ordering.candidates import pool
from autotune.tuning.plan import temporary_variables

_MOST_ORDERS = 200
_MOST_FACTORS = 5
_LARGEST_TEMPORARY_OVER_OPERANDS = 4
# Nanoseconds to transpose one element, where the tensor fits the second-level cache and where it does not.
_NEAR_COPY, _FAR_COPY = 0.12, 0.3
_TEMPORARY = "temporary_"


@dataclass(frozen=True)
class Recipe:
    schedule: Schedule
    seconds: float


def recipes(problem: Problem, choice: Choice, model: Model, convert: bool) -> list[Recipe]:
    """Cheapest first. Their only knobs are `repack` and `temporary`."""
    kernel = problem.kernel
    candidates = model.ranked(
        replace(choice, candidates=pool(kernel, convert).candidates[: 10 * _MOST_ORDERS])
    )
    pricing = _Pricing(problem, choice, model)
    found = [pricing.recipe(candidate, ()) for candidate in candidates[:_MOST_ORDERS]]
    for factors in _temporaries(problem):
        summed = temporary_variables(kernel, factors)[1]
        # The temporary's own loops are arranged by the compiler, so only the main nest's order matters.
        distinct = {
            (tuple(loop for loop in c.order if loop not in summed), c.convert): c
            for c in reversed(candidates[:_MOST_ORDERS])
        }
        found += [pricing.recipe(candidate, factors) for candidate in distinct.values()]
    ranked = (recipe for options in found for recipe in options)
    return sorted(ranked, key=lambda r: (float(f"{r.seconds:.6g}"), len(r.schedule.candidate.convert)))


def _temporaries(problem: Problem) -> Iterator[tuple[int, ...]]:
    """The sub-products that sum over a loop of their own, and are not much larger than the operands."""
    kernel = problem.kernel
    count, right = len(kernel.accesses), kernel.right
    one_product = isinstance(right, Product) and sum(isinstance(f, Access) for f in right.factors) == count
    if (
        not one_product
        or count > _MOST_FACTORS
        or kernel.views
        or kernel.blocks
        or kernel.output.tensor in kernel.formats
    ):
        return
    largest = max(
        math.prod(shape) for tensor, shape in problem.shapes.items() if tensor not in kernel.formats
    )
    for factors in (chosen for size in range(2, count) for chosen in combinations(range(count), size)):
        kept, summed = temporary_variables(kernel, factors)
        bare = all(s.bare for access in kernel.accesses for s in access.subscripts)
        size = math.prod(problem.extents[loop] for loop in kept)
        if (
            bare
            and summed
            and size <= _LARGEST_TEMPORARY_OVER_OPERANDS * max(largest, *problem.extents.values())
        ):
            yield factors


class _Pricing:
    def __init__(self, problem: Problem, choice: Choice, model: Model) -> None:
        self._problem, self._kernel, self._choice = problem, problem.kernel, choice
        self._weights = model.fit(choice.backend).weights
        self._model = model
        self._features: dict[tuple[Access, ...], tuple[Kernel, Features]] = {}

    def recipe(self, candidate: Candidate, factors: tuple[int, ...]) -> list[Recipe]:
        kernel, order = self._kernel, candidate.order
        accesses, first, first_repacks = [*kernel.accesses], 0.0, tuple[str, ...]()
        if factors:
            kept, summed = temporary_variables(kernel, factors)
            temporary = _laid_out(Access(_TEMPORARY, tuple(map(Index.of, kept))), order)
            first, first_repacks = self._temporary_seconds(temporary, [accesses[n] for n in factors], order)
            accesses = [*(a for n, a in enumerate(accesses) if n not in factors), temporary]
            order = tuple(loop for loop in order if loop not in summed)
        wanting = [
            a.tensor for a in (*accesses, kernel.output) if self._repackable(a) and _laid_out(a, order) != a
        ]
        options = dict.fromkeys([(), tuple(wanting), *((tensor,) for tensor in wanting)])
        return [
            Recipe(
                Schedule(candidate, Knobs(repack=(*first_repacks, *repack), temporary=factors)),
                first + self._seconds(kernel.output, accesses, order, repack),
            )
            for repack in options
        ]

    def _temporary_seconds(
        self, temporary: Access, factors: Sequence[Access], order: Sequence[str]
    ) -> tuple[float, tuple[str, ...]]:
        """Its nest runs the sparse loops first, and has the temporary's last loop across the lanes."""
        sparse = {
            loop for access in factors if access.tensor in self._kernel.formats for loop in access.loops
        }
        across = [loop for loop in temporary.loops[-1:] if loop not in sparse]
        loops = [loop for loop in order if any(loop in access.loops for access in factors)]
        own = tuple(sorted(loops, key=lambda v: (v not in sparse, v in across, v not in temporary.loops)))
        repack = tuple(
            access.tensor for access in factors if self._repackable(access) and own[-1] in access.loops[:-1]
        )
        return self._seconds(temporary, factors, own, repack), repack

    def _repackable(self, access: Access) -> bool:
        kernel = self._kernel
        once = sum(other.tensor == access.tensor for other in (*kernel.accesses, kernel.output)) == 1
        plain = access.tensor not in kernel.formats and access.tensor not in kernel.views
        return once and plain and tuple(s.bare for s in access.subscripts) == access.loops

    def _seconds(
        self, output: Access, inputs: Sequence[Access], order: tuple[str, ...], repack: Sequence[str]
    ) -> float:
        accesses = tuple(_laid_out(a, order) if a.tensor in repack else a for a in (output, *inputs))
        if accesses not in self._features:
            self._features[accesses] = self._rewritten(accesses)
        kernel, features = self._features[accesses]
        counts = features.of(candidate_for(kernel, order))
        nanoseconds = sum(count * self._weights.get(term, 0.0) for term, count in counts.items())
        near = (self._choice.cpu or host()).caches[1] / kernel.numpy_dtype.itemsize
        for size in (math.prod(self._problem.shapes[tensor]) for tensor in repack):
            nanoseconds += size * (_NEAR_COPY if size < near else _FAR_COPY)
        return 1e-9 * nanoseconds

    def _rewritten(self, accesses: tuple[Access, ...]) -> tuple[Kernel, Features]:
        kernel, problem = self._kernel, self._problem
        output, *inputs = accesses
        if any(access.tensor == _TEMPORARY for access in accesses):
            right = " * ".join(map(str, inputs))
        else:
            right = str(_substituted(kernel.right, dict(zip(kernel.accesses, inputs))))
        tensors, loops = {a.tensor for a in accesses}, {loop for a in accesses for loop in a.loops}
        rewritten = Kernel(
            f"{output} = {right}",
            {tensor: format for tensor, format in kernel.formats.items() if tensor in tensors},
            {loop: max(1, extent) for loop, extent in problem.extents.items() if loop in loops},
            dtype=kernel.dtype,
            views=kernel.to_dict()["views"],
        )
        unchanged = {access.tensor for access in inputs if access in kernel.accesses}
        shapes = {tensor: problem.shapes[tensor] for tensor in unchanged}
        return rewritten, self._model.features(replace(self._choice, kernel=rewritten, shapes=shapes))


def _laid_out(access: Access, order: Sequence[str]) -> Access:
    depths = {loop.removesuffix(".i"): depth for depth, loop in enumerate(order)}
    return Access(access.tensor, tuple(map(Index.of, sorted(access.loops, key=depths.__getitem__))))


def _substituted(expression: Expression, accesses: Mapping[Access, Access]) -> Expression:
    match expression:
        case Product(parts) | Sum(parts):
            return type(expression)(tuple(_substituted(part, accesses) for part in parts))
        case Access():
            return accesses[expression]
    return expression
