"""One statement as it is written, and the checks that need nothing but the statement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from itertools import chain, count

from autotune import limits
from autotune.errors import KernelError
from autotune.frozen import cached_property, frozen, replace
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Number,
    Reduction,
    Stored,
    access_of,
    accesses,
    loops_of,
    rewritten,
    walk,
)
from autotune.language.index import Lookup
from autotune.language.operators import gives_index, operator_of
from autotune.language.terms import count_terms

PADDING = "Even under a guard, an input must be in range: pad it, as [views] can, and shift the subscript."


@frozen
class Assignment:
    """`output = right` or, with `adds`, `output += right`."""

    output: Access
    right: Expression
    adds: bool = False

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(accesses(self.right))

    @cached_property
    def recurs(self) -> bool:
        """Whether it reads its own output."""
        return any(access.tensor == self.output.tensor for access in self.accesses)

    @cached_property
    def lookups(self) -> dict[Lookup, str]:
        """The elements of index arrays that are subscripts, each with the name of the loop over its value.

        That is the array's name or, if that would be ambiguous, the name and a number.
        """
        found = dict.fromkeys(lookup for a in (self.output, *self.accesses) for lookup in a.lookups)
        uses, taken, names = Counter(lookup.array for lookup in found), set(self._own_loops), {}
        for lookup in found:
            numbered = (f"{lookup.array}{number}" for number in count(1))
            options = chain([lookup.array] * (uses[lookup.array] == 1), numbered)
            taken.add(name := next(name for name in options if name not in taken))
            names[lookup] = name
        return names

    @cached_property
    def uses(self) -> tuple[Access, ...]:
        """All that it reads: its accesses, and then those of index arrays."""
        return *self.accesses, *map(access_of, self.lookups)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """Its loops by first appearance, the output's first, and then those over index arrays' values."""
        return *self._own_loops, *self.lookups.values()

    @property
    def _own_loops(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.output.loops, *loops_of(self.right))))

    @property
    def summed_loops(self) -> frozenset[str]:
        """Those that the value at one point of the output's loops is summed over, with no reduction named."""
        return self.right.free_loops - self.output.free_loops

    @cached_property
    def scattered_loops(self) -> frozenset[str]:
        """Those that reach the output only through an index array, so that their points may meet."""
        return self.output.free_loops.difference(index.bare for index in self.output.subscripts)

    @cached_property
    def sums_what_meets(self) -> bool:
        """Whether it scatters, and names no reduction for the points that meet."""
        named = (loop for node in walk(self.right) if isinstance(node, Reduction) for loop in node.loops)
        return bool(self.scattered_loops) and self.scattered_loops.isdisjoint(named)

    @property
    def gives_index(self) -> bool:
        """Whether the right side is an `argmax` or an `argmin`, perhaps guarded."""
        value = self.right
        while isinstance(value, Guard):
            value = value.value
        return gives_index(value) and not (self.summed_loops or self.sums_what_meets or self.adds)

    def __str__(self) -> str:
        return f"{self.output} {'+=' if self.adds else '='} {self.right}"

    def check(self) -> None:
        limits.require_within(len(self.uses), limits.MAX_OPERANDS, "The number of operands")
        terms = max(map(count_terms, walk(self.right)))
        limits.require_within(terms, limits.MAX_TERMS, "The number of terms, multiplied out,")
        output = self.output
        if self.recurs and (self.adds or output.lookups or self.gives_index):
            kind = "a +=" if self.adds else "a scatter" if output.lookups else "an argmax or an argmin"
            raise KernelError(f"{output.tensor} is the output, so {kind} cannot read it too. Rename one.")
        distinct = len(set(output.subscripts)) == len(output.subscripts)
        if not (distinct and all(index.bare or index.lookup for index in output.subscripts)):
            raise KernelError(
                f"The output is indexed {output}, but each of its subscripts must be a loop of its own, "
                "or an element of an index array."
            )
        for access in (output, *self.uses):
            limits.require_within(len(access.subscripts), limits.MAX_RANK, f"The rank of {access.tensor}")
            if access.tensor != output.tensor and any(
                subscript.constant < 0 for subscript in access.subscripts
            ):
                raise KernelError(f"{access} reaches below index 0. {PADDING}")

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
