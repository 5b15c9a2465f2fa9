"""One statement as it is written, and the checks that need nothing but the statement."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from autotune import limits
from autotune.errors import KernelError
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Number,
    Stored,
    accesses,
    loops_of,
    rewritten,
    walk,
)
from autotune.language.operators import operator_of
from autotune.language.terms import count_terms


@dataclass(frozen=True)
class Assignment:
    """`output = right` or, with `adds`, `output += right`."""

    output: Access
    right: Expression
    adds: bool = False

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(accesses(self.right))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """Its loops by first appearance, the output's first."""
        return tuple(dict.fromkeys((*self.output.loops, *loops_of(self.right))))

    @property
    def summed_loops(self) -> frozenset[str]:
        """Those that are summed over with no reduction named."""
        return self.right.free_loops - self.output.free_loops

    def __str__(self) -> str:
        return f"{self.output} {'+=' if self.adds else '='} {self.right}"

    def check(self) -> None:
        limits.require_within(len(self.accesses), limits.MAX_OPERANDS, "The number of operands")
        terms = max(map(count_terms, walk(self.right)))
        limits.require_within(terms, limits.MAX_TERMS, "The number of terms, multiplied out,")
        output = self.output
        if any(access.tensor == output.tensor for access in self.accesses):
            raise KernelError(
                f"{output.tensor} is the output, so it cannot be an input too. "
                + ("Rename one." if self.adds else "Rename one, or add to it with +=.")
            )
        if not all(s.bare for s in output.subscripts) or len(output.loops) < len(output.subscripts):
            raise KernelError(
                f"The output is indexed {output}, but each of its subscripts must be a loop of its own."
            )
        for access in (output, *self.accesses):
            limits.require_within(len(access.subscripts), limits.MAX_RANK, f"The rank of {access.tensor}")
            if any(subscript.constant < 0 for subscript in access.subscripts):
                raise KernelError(f"{access} reaches below index 0. Add a constant, or pad it in [views].")

    def testing_entries_of(self, tensors: Collection[str]) -> Assignment:
        """With each condition that is an access of these tensors asking whether an entry is stored."""

        def marked(condition: Expression) -> Expression:
            access = condition.access if isinstance(condition, Stored) else condition
            return Stored(access) if isinstance(access, Access) and access.tensor in tensors else access

        def mark_conditions(node: Expression) -> Expression:
            first = len(node.children) - _count_conditions(node)
            return node.with_children([*node.children[:first], *map(marked, node.children[first:])])

        return replace(self, right=rewritten(self.right, mark_conditions))

    def testing_values_of(self, tensors: Collection[str]) -> Assignment:
        """With each condition that is an access of these tensors spelled out as `!= 0`."""

        def spell_out(node: Expression) -> Expression:
            return Call("!=", (node.access, Number(0))) if isinstance(node, Stored) else node

        return replace(self, right=rewritten(self.testing_entries_of(tensors).right, spell_out))


def _count_conditions(node: Expression) -> int:
    """How many of the node's children, counted from the last, are read as true or false."""
    if (operator := operator_of(node)) and operator.takes_truth:
        return len(node.children)
    return 1 if isinstance(node, Guard) else 0
