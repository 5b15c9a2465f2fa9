"""The gradient through a linear recurrence, which is the transposed recurrence.

If y = f(y), the total gradient g of y is that from its later readers, plus what f passes back from g.
For a triangular solve that is a solve with the transpose. The inputs then get g as through one step of f.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field

from autotune.differentiation.terms import ChainRule, Term, varies
from autotune.errors import KernelError
from autotune.frozen import frozen
from autotune.language.expression import Access, Expression, Reduction, walk
from autotune.language.statement import Assignment


def passed_back(
    recurrence: Assignment, gradient: Access, is_complex: bool
) -> Iterator[tuple[Access, Term, tuple[str, ...]]]:
    """For each read of the output: its share of the gradient, and the loops around it."""
    output, rule = recurrence.output, _ThroughSums({recurrence.output.tensor}, is_complex)
    for read, term in rule.shares(recurrence.right, Term((gradient,))):
        parts = (node for part in (*term.factors, *term.conditions) for node in walk(part))
        if any(isinstance(node, Reduction) for node in parts) or varies(term.product, {output.tensor}):
            raise _refusal(output, f"only one that is linear has, and the coefficient of {read} is not plain")
        if not all(index.bare for index in read.subscripts) or len(read.loops) < len(read.subscripts):
            raise _refusal(output, f"the subscripts of {read} are not loops of their own")
        yield read, term, (*output.loops, *rule.summed)


def require_dense(output: Access, is_sparse: bool) -> None:
    if is_sparse:
        raise _refusal(output, "its output is sparse")


@frozen
class _ThroughSums(ChainRule):
    summed: list[str] = field(default_factory=list)
    """The loops of the sums around the share that has just been given."""

    def shares(self, expression: Expression, gradient: Term) -> Iterator[tuple[Access, Term]]:
        if not (isinstance(expression, Reduction) and varies(expression, self.tensors)):
            yield from super().shares(expression, gradient)
            return
        if expression.reducer != "sum":
            raise KernelError(f"A recurrence through {expression.reducer} has no gradient.")
        self.summed.extend(expression.loops)
        yield from self.shares(expression.body, gradient)
        del self.summed[-len(expression.loops) :]


def _refusal(output: Access, reason: str) -> KernelError:
    return KernelError(f"The recurrence for {output.tensor} has no gradient: {reason}.")
