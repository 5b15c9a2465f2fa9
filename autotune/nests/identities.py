"""A `min` or `max` over nothing gives the identity of the type in which its result is stored."""

from __future__ import annotations

import numpy as np

from autotune.language.conversions import computed_in
from autotune.language.expression import Call, Expression, Guard, Number, Reduction, Sum
from autotune.language.extents import Problem
from autotune.language.kernel import Kernel
from autotune.language.operators import REDUCERS, Reducer
from autotune.language.types import ElementType
from autotune.nests.values import ONE


def with_stored_identity(statement: Kernel, problem: Problem) -> Expression | None:
    """The right side as it is computed in the stored type, if converting its identity would not do."""
    stored, arithmetic = statement.type_of(statement.output.tensor), statement.arithmetic
    reduction, conditions = statement.right, list[Expression]()
    while isinstance(reduction, Guard):
        conditions.insert(0, reduction.condition)
        reduction = reduction.value
    is_stored = not statement.adds and statement.right.free_loops <= statement.output.free_loops
    if not (is_stored and isinstance(reduction, Reduction)) or statement.written[0].gives_index:
        return None
    reducer, body = REDUCERS[reduction.reducer], reduction.body
    variables = [problem.kernel.qualified(statement, loop) for loop in reduction.loops]
    has_points = all(problem.extents[v] and v not in problem.dynamic for v in variables)
    if _identity_converts(reducer, arithmetic, stored) or (has_points and not isinstance(body, Guard)):
        return None
    reached = Reduction(
        "any", reduction.loops, Guard(ONE, body.condition) if isinstance(body, Guard) else ONE
    )
    missed: Expression = Guard(ONE, Call("not", (reached,)))
    for condition in conditions:
        missed = Guard(missed, condition)
    identity = Guard(Number(reducer.identity(stored)), computed_in(arithmetic, missed))
    return Sum((computed_in(arithmetic, Guard(statement.right, reached)), identity))


def _identity_converts(reducer: Reducer, source: ElementType, target: ElementType) -> bool:
    identity = reducer.identity(source)
    if source.exact and target.exact:
        identity = np.array(identity, source.numpy).astype(target.numpy).item()
    return identity == reducer.identity(target)
