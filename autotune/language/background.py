"""Works constants through an expression, to find absence that no single operator's laws show.

An expression's *background* is what it comes to where its sparse operands store nothing, and its *support* is
the condition outside which it has that value. `1 + A[i,j]` has the background 1, so `log(1 + A[i,j])` has the
background 0. Such a node gets its support as a factor, and from there on the laws in `absence.py` are enough.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from autotune import limits
from autotune.language.absence import Present, SparseReduction, absence_causes, absent_without, is_diagonal
from autotune.language.conversions import computed_in, conversion_type
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    LoopIndex,
    Number,
    PointsTo,
    Product,
    Reduction,
    Stored,
    Sum,
    Top,
    compared_indices,
    multiply,
    walk,
)
from autotune.language.operators import OPERATORS, REDUCERS, gives_index
from autotune.language.types import ElementType

_ZERO, _ONE = Number(0), Number(1)
_FITS_ANY_INTEGER = 127
# A support repeats the sums that it tests, so nesting them doubles the tree at each level.
_MOST_NODES = 10 * limits.MAX_TEXT


class _Background(NamedTuple):
    value: Any
    """A NumPy number, or None if the expression is absent there."""
    support: Expression | None
    """None for a constant."""


_Worked = tuple[Expression, _Background | None]
"""An expression with no background depends on a dense operand or an index."""


def worked_through(term: Expression, sparse: Collection[str], type: ElementType) -> Expression:
    """One of a kernel's `terms`, with all its absence made plain. The `sparse` tensors have a format."""
    worked = _worked(term, sparse, type)[0]
    limits.require_within(
        worked.tree_size, _MOST_NODES, "The number of operations, with those that test entries,"
    )
    return worked


def has_absent_background(term: Expression, sparse: Collection[str], type: ElementType) -> bool:
    """Whether the term is absent where its sparse operands store nothing."""
    background = _worked(term, sparse, type)[1]
    return background is not None and background.value is None


def hidden_absences(term: Expression, sparse: Collection[str], type: ElementType) -> Iterator[Expression]:
    """The factors that would make a NaN of an infinity beside them, had the term not been worked through."""
    for node in () if type.exact else walk(term):
        divides = isinstance(node, Call) and OPERATORS[node.operator].needs == (0,)
        varying = [child for child in node.children if not isinstance(child, Number)]
        for factor in node.children[:1] if divides else node.children if isinstance(node, Product) else ():
            is_plain = isinstance(factor, Reduction) or absent_without(factor, lambda a: a.tensor in sparse)
            if varying[1:] and not is_plain and has_absent_background(factor, sparse, type):
                yield factor


def tests_computed_values(worked: Expression, inputs: Collection[str]) -> bool:
    """Whether it asks where something other than these inputs is present, which MLIR cannot do."""
    return any(
        isinstance(node, Present | SparseReduction)
        or (isinstance(node, Stored) and node.access.tensor not in inputs)
        for node in walk(worked)
    )


@np.errstate(all="ignore")
def _worked(node: Expression, sparse: Collection[str], type: ElementType) -> _Worked:
    match node:
        case Number(value) if type.exact and abs(value) == math.inf:
            return node, None
        case Number(value):
            return node, _Background(_as(value, type), None)
        case Access(tensor):
            return node, _Background(None, Stored(node)) if tensor in sparse else None
        case PointsTo():
            return node, _Background(None, node)
        case Call() if is_diagonal(node):
            return _only_on(node, _ONE), _Background(None, node)
        case _ if isinstance(node, LoopIndex) or compared_indices(node):
            return node, None
    own_type = conversion_type(node) or type
    children, backgrounds = zip(*(_worked(child, sparse, own_type) for child in node.children))
    rebuilt = node.with_children(children)
    if isinstance(rebuilt, Reduction):
        return _reduced(rebuilt, backgrounds[0], type)
    by_child = dict(zip(map(id, node.children), backgrounds))
    groups = ([by_child[id(child)] for child in group] for group in absence_causes(node))
    if absent := [group for group in groups if all(each and each.value is None for each in group)]:
        return rebuilt, _Background(None, joined("and", map(_either, absent)))
    # Adding 0 is how to ask for a value that is present.
    if not all(backgrounds) or (isinstance(node, Sum) and _ZERO in node.terms):
        return rebuilt, None
    value = _applied(node, [_as(0, own_type) if each.value is None else each.value for each in backgrounds])
    # What a float that does not fit becomes in an integer is left open.
    if value is None or (type.exact and not own_type.exact and not 0 <= value.real <= _FITS_ANY_INTEGER):
        return rebuilt, None
    value, support = _as(value, type), _either(backgrounds)
    if support and value == 0:
        return _only_on(support, rebuilt), _Background(None, support)
    return rebuilt, _Background(value, support)


def _reduced(reduction: Reduction, of_body: _Background | None, type: ElementType) -> _Worked:
    reducer, loops, body = reduction.reducer, reduction.loops, reduction.body
    if not of_body or of_body.value is not None or gives_index(reduction):
        return reduction, None
    if REDUCERS[reducer].skips_absent:
        return reduction, _Background(None, Present.of(computed_in(type, reduction)))
    if isinstance(body, Guard):
        return reduction, None
    assert of_body.support
    is_matrix = len(of_body.support.free_loops.difference(loops)) > 1
    sparse = SparseReduction(reducer, loops, Guard(body, of_body.support), is_matrix)
    return sparse, _Background(None, Present.of(computed_in(type, sparse)))


def _only_on(support: Expression, node: Expression) -> Expression:
    """It keeps a guard a guard, and makes none of another node, since a reduction tells the two apart."""
    if isinstance(node, Guard):
        return Guard(_only_on(support, node.value), node.condition)
    return multiply([node, Guard(_ONE, support)])


def _applied(node: Expression, values: Sequence[Any]) -> Any:
    """None where NumPy has no answer, or the node is absent throughout."""
    match node:
        case Sum():
            return reduce(np.add, values)
        case Product():
            return reduce(np.multiply, values)
        case Guard():
            return values[0] if values[1] else None
        case Top():
            return None
    assert isinstance(node, Call)
    if node.operator == "**" and values[1].dtype.kind == "i" and values[1] < 0:
        return None
    return OPERATORS[node.operator].numpy(*values)


def _as(value: Any, type: ElementType) -> Any:
    if type.kind not in ("complex", "bool"):
        value = np.real(value)
    if type.kind in ("signed", "unsigned"):
        value = np.uint64(int(value) % 2**64)
    return np.asarray(value).astype(type.numpy)


def _either(backgrounds: Iterable[_Background]) -> Expression | None:
    return joined("or", (background.support for background in backgrounds))


def joined(operator: str, conditions: Iterable[Expression | None]) -> Expression | None:
    parts = list(dict.fromkeys(filter(None, conditions)))
    return reduce(lambda left, right: Call(operator, (left, right)), parts) if parts else None
