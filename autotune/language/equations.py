"""A statement that reads its own output, a *recurrence*, as a system of equations.

Each reduction that reads the output is an equation for a *partial result*. It has all the loops and the
guards around it, since those are what shows that its reads are of earlier elements.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from autotune.errors import KernelError
from autotune.frozen import frozen
from autotune.language.conversions import conversion_type
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Product,
    Reduction,
    Stored,
    Top,
    accesses,
    add,
    conjuncts,
    walk,
)
from autotune.language.index import Index
from autotune.language.operators import gives_index
from autotune.language.statement import Assignment
from autotune.language.terms import by_reductions
from autotune.language.types import ElementType

Conditions = tuple[Expression, ...]


@frozen
class Equation:
    """It gives `target` its `value` at each point of its loops where the `conditions` hold."""

    target: Access
    value: Expression
    conditions: Conditions
    """Tests of indices, and of whether sparse inputs have entries."""
    type: ElementType
    reduction: Reduction | None = None
    """For a partial result: what combines its values."""

    @property
    def loops(self) -> tuple[str, ...]:
        return *self.target.loops, *(self.reduction.loops if self.reduction else ())


class Pattern(NamedTuple):
    """The guard that gives a sparse recurrence its entries."""

    input: Access
    tests: Conditions
    """Of indices."""
    value: Expression
    """What it guards."""

    def read_for(self, read: Access, output: Access) -> Access:
        """The input's access that has an entry where this read of the output does."""
        subscripts = dict(zip(output.subscripts, read.subscripts))
        return Access(self.input.tensor, tuple(subscripts[index] for index in self.input.subscripts))


def pattern_of(statement: Assignment, sparse_inputs: Collection[str]) -> Pattern | None:
    """None unless one input with the output's subscripts, and tests of indices, guard the whole."""
    value, conditions = statement.right, list[Expression]()
    while isinstance(value, Guard):
        conditions += conjuncts(value.condition)
        value = value.value
    output = statement.output
    match [c.access if isinstance(c, Stored) else c for c in conditions if not _tests_indices(c)]:
        case [Access(tensor, subscripts) as entry] if tensor in sparse_inputs:
            is_like = sorted(map(str, subscripts)) == sorted(map(str, output.subscripts))
            if is_like and all(condition.free_loops <= output.free_loops for condition in conditions):
                return Pattern(entry, tuple(filter(_tests_indices, conditions)), value)
    return None


def equations_of(
    statement: Assignment, pattern: Pattern | None, sparse_inputs: Collection[str], type: ElementType
) -> tuple[Equation, ...]:
    """That of the output comes last."""
    output, found = statement.output, list[Equation]()

    def named(node: Expression, loops: tuple[str, ...], around: Conditions, type: ElementType) -> Expression:
        if not any(access.tensor == output.tensor for access in accesses(node)):
            return node
        _require_may_read_output(node, output, loops)
        inner = (*loops, *node.loops) if isinstance(node, Reduction) else loops
        children = [
            named(child, inner, (*around, *own), conversion_type(node) or type)
            for child, own in _guarded_children(node, sparse_inputs)
        ]
        if not isinstance(node, Reduction):
            return node.with_children(children)
        target = Access(f"{node.reducer} {len(found)}", tuple(map(Index.of, loops)))
        found.append(Equation(target, children[0], tuple(dict.fromkeys(around)), type, node))
        return target

    conditions = (Stored(pattern.input), *pattern.tests) if pattern else ()
    terms = by_reductions(pattern.value if pattern else statement.right, statement.summed_loops)
    right = add(Reduction("sum", tuple(sorted(over)), term) if over else term for over, term in terms.items())
    value = named(right, output.loops, conditions, type)
    return *found, Equation(output, value, conditions, type)


def guarded_reads(node: Expression, around: Conditions = ()) -> Iterator[tuple[Access, Conditions]]:
    """Each access, with the conditions without which its value has no effect."""
    if isinstance(node, Access):
        yield node, around
    for child, own in _guarded_children(node, ()):
        yield from guarded_reads(child, (*around, *own))


def _guarded_children(
    node: Expression, sparse_inputs: Collection[str]
) -> Iterator[tuple[Expression, Conditions]]:
    for place, child in enumerate(node.children):
        others = [other for own, other in enumerate(node.children) if own != place]
        conditions: list[Expression] = []
        match node:
            case Guard() if place == 0:
                conditions = others
            case Call("and"):
                conditions = others
            case Call("or"):
                conditions = [Call("not", (other,)) for other in others]
            case Product():
                conditions = [other.condition for other in others if isinstance(other, Guard)]
                conditions += [
                    Stored(a) for a in others if isinstance(a, Access) and a.tensor in sparse_inputs
                ]
        parts = (part for condition in conditions for part in conjuncts(condition))
        yield child, tuple(part for part in parts if isinstance(part, Stored) or _tests_indices(part))


def _tests_indices(condition: Expression) -> bool:
    return not any(isinstance(node, Access | Reduction | Top) for node in walk(condition))


def _require_may_read_output(node: Expression, output: Access, loops: Collection[str]) -> None:
    if isinstance(node, Top) or gives_index(node):
        raise KernelError(
            f"{node} ranks {output.tensor}, the statement's own output, which only later statements can do."
        )
    if isinstance(node, Reduction) and (taken := [loop for loop in node.loops if loop in loops]):
        raise KernelError(
            f"{node} reads the statement's own output, but {taken[0]} also names a loop around it. "
            "Give it another name."
        )
