"""Finds the values that come to zero where their sparse operands are absent, and so are absent there too."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import reduce

import numpy as np

from autotune.frozen import frozen, replace
from autotune.language.conversions import conversion_type
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    LoopIndex,
    Number,
    Product,
    Reduction,
    Stored,
    Sum,
    Top,
    compared_indices,
)
from autotune.measure.reference import algebra
from autotune.measure.reference.algebra import ONE, Exists, Holds
from autotune.measure.reference.operations import FUNCTIONS
from autotune.measure.reference.reductions import literal
from autotune.measure.reference.values import Precision
from autotune.native.arrays import Array


@frozen
class _Known:
    """Where none of the `entries` is present, an expression is `number`, or with None is absent."""

    number: Array | None
    entries: tuple[Expression, ...] = ()

    @property
    def anywhere(self) -> Expression:
        return reduce(lambda left, right: Call("or", (left, right)), self.entries)


@frozen
class Backgrounds:
    sparse: Collection[str]
    extents: Mapping[str, int]
    precision: Precision

    def guarded(self, term: Expression) -> Expression:
        """The term, in which each such value has a factor that is absent where it should be."""
        return self._visited(term)[0]

    def _visited(self, node: Expression) -> tuple[Expression, _Known | None]:
        match node:
            case Number(number):
                return node, _Known(self.precision.cast(literal(number, self.precision)))
            case Access(tensor) if tensor in self.sparse:
                return node, _Known(None, (Stored(node),))
            case Stored():
                return node, _Known(None, (node,))
            case Call("==") if node.free_loops and compared_indices(node):
                return Holds(node), _Known(None, (Holds(node),))
        if isinstance(node, Access | LoopIndex) or compared_indices(node):
            return node, None
        inside = replace(self, precision=Precision(conversion_type(node) or self.precision.type))
        children, known = zip(*map(inside._visited, node.children))
        if isinstance(node, Reduction):
            return self._reduced(Reduction(node.reducer, node.loops, *children), *known)
        rebuilt = node.with_children(children)
        needed = known[: len(algebra.needed_arguments(node))] if isinstance(node, Call) else known
        absent = [each for each in needed if each and each.number is None]
        if absent and not isinstance(node, Sum):
            return rebuilt, _Known(None, (Product(tuple(each.anywhere for each in absent)),))
        if not all(known) or isinstance(node, Top) or (isinstance(node, Sum) and Number(0) in node.terms):
            return rebuilt, None
        numbers = [self.precision.cast(0) if each.number is None else each.number for each in known]
        if isinstance(node, Guard) and not numbers[1]:
            return rebuilt, None
        own = _Known(self._applied(node, numbers), tuple(e for each in known for e in each.entries))
        if own.number != 0 or not own.entries:
            return rebuilt, own
        is_plain = all(e.number is None or isinstance(c, Number) for c, e in zip(node.children, known))
        if is_plain and (isinstance(node, Call) or len(absent) == len(known)):
            return rebuilt, _Known(None, own.entries)
        if isinstance(rebuilt, Guard):
            return Guard(Product((rebuilt.value, own.anywhere)), rebuilt.condition), _Known(None, own.entries)
        return Product((rebuilt, own.anywhere)), _Known(None, own.entries)

    def _reduced(self, node: Reduction, body: _Known | None) -> tuple[Expression, _Known | None]:
        if not body or body.number is not None or node.reducer in ("argmin", "argmax"):
            return node, None
        if node.reducer in ("sum", "any"):
            return node, _Known(None, (Exists(node),))
        anywhere = Reduction("any", node.loops, Guard(ONE, body.anywhere))
        is_empty = not all(self.extents[loop] for loop in node.loops)
        if isinstance(node.body, Guard) or (is_empty and len(anywhere.free_loops) < 2):
            return node, None
        return Product((node, anywhere)), _Known(None, (anywhere,))

    def _applied(self, node: Expression, numbers: Sequence[Array]) -> Array:
        cast = self.precision.cast
        if isinstance(node, Guard) or conversion_type(node):
            return cast(numbers[0])
        if isinstance(node, Call):
            return cast(FUNCTIONS[node.operator](*numbers))
        combine = np.add if isinstance(node, Sum) else np.multiply
        return reduce(lambda left, right: cast(combine(left, right)), numbers)
