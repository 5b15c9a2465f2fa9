"""Finds the tensors that cancel out of a program, as the maximum does that a softmax subtracts.

Their gradients are zero. Leaving them out saves the search for ties, and keeping what it compares.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from autotune.language.expression import (
    MINUS_ONE,
    Access,
    Call,
    Expression,
    Guard,
    Product,
    Reduction,
    Sum,
)
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.statement import Assignment


class _Scale(NamedTuple):
    """A value is proportional to `exp(-shift[subscripts])` to this power."""

    power: int
    subscripts: tuple[Index, ...] = ()


_INVARIANT = _Scale(0)


class _Depends(Exception):
    """The value depends on the shift in some other way."""


def cancelling_shifts(kernel: Kernel) -> set[str]:
    statements = [statement.written[0] for statement in kernel.statements]
    return {shift for shift in kernel.intermediates if _cancels(shift, statements, kernel.outputs)}


def _cancels(shift: str, statements: list[Assignment], outputs: tuple[str, ...]) -> bool:
    scaled: dict[str, tuple[Access, _Scale]] = {}
    try:
        for statement in statements:
            if (scale := _scale_of(statement.right, shift, scaled)) != _INVARIANT:
                output = statement.output
                bare = {index.bare for index in output.subscripts}
                if not all(
                    index in output.subscripts or bare >= set(index.loops) for index in scale.subscripts
                ):
                    return False
                scaled[output.tensor] = output, scale
    except _Depends:
        return False
    return bool(scaled) and scaled.keys().isdisjoint(outputs)


def _scale_of(node: Expression, shift: str, scaled: Mapping[str, tuple[Access, _Scale]]) -> _Scale:
    match node:
        case Access(tensor) if tensor == shift:
            raise _Depends
        case Access(tensor) if tensor in scaled:
            return _read_as(node, *scaled[tensor])
        case Call("exp", (Sum((value, Product((sign, Access(tensor, subscripts))))),)) if tensor == shift:
            if sign != MINUS_ONE or _scale_of(value, shift, scaled) != _INVARIANT:
                raise _Depends
            return _Scale(1, subscripts)
    parts = [_scale_of(child, shift, scaled) for child in node.children]
    if all(part == _INVARIANT for part in parts):
        return _INVARIANT
    subscripts, *others = {part.subscripts for part in parts if part != _INVARIANT}
    powers = [part.power for part in parts]
    match node:
        case Product() if not others:
            power = sum(powers)
        case Call("/") if not others:
            power = powers[0] - powers[1]
        case Sum() if len(set(parts)) == 1:
            power = powers[0]
        case Guard() if parts[1] == _INVARIANT:
            power = powers[0]
        case Reduction("sum", loops) if all(set(index.loops).isdisjoint(loops) for index in subscripts):
            power = powers[0]
        case _:
            raise _Depends
    return _Scale(power, subscripts) if power else _INVARIANT


def _read_as(access: Access, output: Access, scale: _Scale) -> _Scale:
    """The scale of a statement's result, in the loops of one that reads it."""
    places = dict(zip(output.subscripts, access.subscripts))
    names = {own.bare: theirs for own, theirs in places.items() if own.bare and theirs.bare}
    if not all(index in places or names.keys() >= set(index.loops) for index in scale.subscripts):
        raise _Depends
    return scale._replace(
        subscripts=tuple(places.get(i) or i.substituted(names, {}) for i in scale.subscripts)
    )
