"""A candidate's count for each term of the static rule."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from autotune.frozen import cached_property
from autotune.language.expression import accesses
from autotune.language.extents import Problem, infer_problem
from autotune.language.formats import DENSE_KINDS
from autotune.language.kernel import Kernel
from autotune.ordering import Candidate
from autotune.ordering.admissible import candidate_for, converted_uses
from autotune.ordering.spelling import statement_orders
from autotune.ordering.uses import Use, block_substitution, level_indices, uses_of
from autotune.planning.rule.facts import LevelFacts, Nest, Operand, facts_of
from autotune.planning.rule.terms import RISK, TERMS, UNKNOWN_EXTENT


class RuleCounts:
    """For the candidates of one kernel. `calls` share the conversion of an input; 0 makes it free."""

    def __init__(self, problem: Problem, calls: int) -> None:
        self.kernel, self._problem, self._calls = problem.kernel, problem, calls
        self._known: dict[Candidate, dict[str, float]] = {}

    def of(self, candidate: Candidate) -> Mapping[str, float]:
        """RISK is counted too."""
        if candidate not in self._known:
            count = self._summed if self.kernel.is_program else self._counted
            self._known[candidate] = count(candidate)
        return self._known[candidate]

    def by_statement(self, candidate: Candidate) -> list[tuple[RuleCounts, Candidate]]:
        if not self.kernel.is_program:
            return [(self, candidate)]
        orders = statement_orders(self.kernel, candidate.order)
        return [(own, candidate_for(own.kernel, order)) for own, order in zip(self._statements, orders)]

    def keeps_its_entries(self, tensor: str) -> bool:
        """When converted. Every row is taken to have as many, which holds both ways only in a square."""
        is_index_array = any(use.is_index_array for use in uses_of(self.kernel) if use.tensor == tensor)
        return not is_index_array and len(set(self._problem.shapes[tensor])) == 1

    @cached_property
    def _statements(self) -> list[RuleCounts]:
        return [RuleCounts(statement, self._calls) for statement in self._problem.statements]

    @cached_property
    def _direct(self) -> list[Nest]:
        return self._nests(uses_of(self.kernel), ())

    def _summed(self, candidate: Candidate) -> dict[str, float]:
        parts = [counts.of(own) for counts, own in self.by_statement(candidate)]
        return {term: sum(part[term] for part in parts) for term in parts[0]}

    def _counted(self, candidate: Candidate) -> dict[str, float]:
        nests = self._direct
        if candidate.convert:
            nests = self._nests(converted_uses(self.kernel, candidate.order), candidate.convert)
        counts: dict[str, float] = defaultdict(float)
        for nest in nests:
            loops, met = facts_of(nest, [loop for loop in candidate.order if loop in nest.extents])
            for term in (*TERMS.values(), RISK):
                counts[term.name] += sum(map(term.count, loops if term.subject == "loop" else met))
        return dict(counts)

    def _nests(self, uses: Sequence[Use], converted: Sequence[str]) -> list[Nest]:
        """One for each part of the sum, as in MLIR."""
        kernel, extents = self.kernel, _loop_extents(self._problem)
        inputs = {use.access: self._operand(use, converted) for use in uses[:-1]}
        output = self._operand(uses[-1], converted)
        nests = []
        for part in kernel.terms.values():
            read = dict.fromkeys((*accesses(part), *(use.access for use in uses if use.is_index_array)))
            operands = tuple(inputs[access] for access in read if access in inputs)
            used = {loop: extents[loop] for operand in (*operands, output) for loop in operand.strides}
            nests.append(Nest(used, kernel.parallel, operands, output))
        return nests

    def _operand(self, use: Use, converted: Sequence[str]) -> Operand:
        kernel, shape = self.kernel, self._problem.shapes[use.tensor]
        shape += (self._problem.extents[str(use.access.subscripts[-1])],) if use.is_index_array else ()
        values, inner_extents = block_substitution(kernel.blocks)
        subscripts = [index.substituted(values, inner_extents) for index in kernel.stored_indices(use.access)]
        sizes = [level.size(shape) for level in use.format.levels] if use.format else shape
        strides: dict[str, int] = {}
        for depth, index in enumerate(level_indices(use.format, subscripts, inner_extents)):
            below = math.prod(max(1, size) for size in sizes[depth + 1 :])
            for loop in index.loops:
                strides[loop] = strides.get(loop, 0) + abs(index.stride(loop) or 1) * below
        levels = tuple(
            LevelFacts(level.loops, level.kind not in ("plain", *DENSE_KINDS), level.kind == "singleton")
            for level in use.levels
        )
        each_call = 1.0 if use.is_output else self._calls and 1 / self._calls
        conversions = each_call if use.tensor in converted else 0.0
        return Operand(levels, strides, kernel.type_of(use.tensor).size, use.format is None, conversions)


@lru_cache(maxsize=2048)
def counts_without_data(kernel: Kernel, calls: int) -> RuleCounts:
    return RuleCounts(infer_problem(kernel, {}, UNKNOWN_EXTENT), calls)


def _loop_extents(problem: Problem) -> dict[str, int]:
    extents: dict[str, int] = {}
    for variable, extent in problem.extents.items():
        block = problem.kernel.blocks.get(variable)
        parts = [extent if extent == UNKNOWN_EXTENT else -(-extent // block), block] if block else [extent]
        extents |= {loop: max(1, part) for loop, part in zip(problem.kernel.split(variable), parts)}
    return extents
