"""Runs a generic's body on expressions, to find what it yields."""

from __future__ import annotations

import cmath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from autotune import limits
from autotune.frozen import replace
from autotune.language.absence import absence_causes
from autotune.language.expression import Expression, Guard, Number, add, choose
from autotune.mlir.reading.constants import CONSTANTS, constant_of, rounded
from autotune.mlir.reading.generic import Generic
from autotune.mlir.reading.operations import Operation, block_arguments
from autotune.mlir.reading.scalars import Scalars, counted_operands, holds_of_zeros, require_translatable
from autotune.mlir.reading.syntax import words
from autotune.mlir.reading.types import types_in
from autotune.mlir.reading.updates import only_adds
from autotune.mlir.reading.values import (
    OLD,
    ZERO,
    BodyValue,
    all_of,
    any_of,
    negation,
    pending_in,
    reads_output,
)

# A value may be used twice, so a short body can stand for a vast expression.
_MOST_NODES = 600
_NEVER = ZERO
_REGIONS = {
    "sparse_tensor.unary": ["present", "absent"],
    "sparse_tensor.binary": ["overlap", "left", "right"],
}

_Scope = Mapping[str, BodyValue]


@dataclass
class Body:
    generic: Generic
    scalars: Scalars
    outside: Callable[[str, str], Expression]
    """The expression for a scalar, of this name and type, that the body takes from outside."""
    loop_index: Callable[[int], Expression]
    identity: Expression | None = None
    """What a `sparse_tensor.reduce` starts from, once the body is found to have one."""
    reduced_where: Expression | None = None
    """The condition under which that operation is given a value. None if it always is."""
    _visits: dict[Expression, Expression | None] = field(default_factory=dict)
    """The `presence` of the values whose expressions do not show it."""

    def result(self, arguments: Sequence[BodyValue]) -> BodyValue:
        """`arguments` has the inputs' elements, then the output's."""
        block = self.generic.body
        if len(block) < 2 or not block[0].name.startswith("^") or block[-1].name != "linalg.yield":
            raise self.generic.operation.refusal("The body must be one block that ends in linalg.yield.")
        return self._run(block, arguments, {})

    def _run(self, block: Sequence[Operation], arguments: Sequence[BodyValue], outer: _Scope) -> BodyValue:
        labelled, names = block[0].name.startswith("^"), block_arguments(block)
        if len(set(names)) != len(names) or len(names) != len(arguments):
            raise block[0].refusal(f"The block must have one argument for each of {len(arguments)} operands.")
        scope = {**outer, **dict(zip(names, arguments))}
        for step in block[labelled:-1]:
            if len(step.results) != 1 or step.results[0] in scope:
                raise step.refusal(f"{step.name} must define one new value.")
            scope[step.results[0]] = value = self._step(step, scope)
            if value.present is not None and step in self.generic.body:
                self._visits[value.guarded] = value.present
            if value.guarded.tree_size > _MOST_NODES or value.guarded.tree_depth > limits.MAX_DEPTH:
                raise step.refusal(
                    f"Written out, the body has more than {_MOST_NODES} operations, "
                    f"or nests them more than {limits.MAX_DEPTH} deep."
                )
        if not block[-1].name.endswith(".yield") or len(block[-1].operands) != 1:
            raise block[-1].refusal("The block must end by yielding one value.")
        return self._operands(block[-1], scope)[0]

    def _step(self, step: Operation, scope: _Scope) -> BodyValue:
        if step.name in CONSTANTS:
            return self._constant(step)
        if step.name == "linalg.index":
            number = str(next(iter(step.attributes.get("dim") or step.items), ""))
            if number not in map(str, range(len(self.generic.iterators))):
                raise step.refusal("linalg.index must give the number of a loop.")
            return BodyValue(self.loop_index(int(number)), "index")
        if step.name in ("arith.cmpf", "arith.cmpi") and step in self.generic.body:
            return self._comparison(step, self._operands(step, scope))
        if step.name not in _SEMIRING:
            require_translatable(step)
            return self.scalars.apply(step, self._operands(step, scope))
        count, translate = _SEMIRING[step.name]
        return translate(self, step, scope, *counted_operands(step, self._operands(step, scope), count))

    def _comparison(self, step: Operation, operands: Sequence[BodyValue]) -> BodyValue:
        """Outside a region, the sparsifier compares only where a side is present, although 0 == 0."""
        value, visited = self.scalars.apply(step, operands), any_of(map(self.presence, operands))
        if step.name == "arith.cmpi" and step.operands[0] == step.operands[1]:
            # MLIR has folded it to a constant by then.
            visited = None
        if visited is not None and holds_of_zeros(step):
            return replace(value, present=visited)
        if value.expression.children:
            self._visits[value.expression] = visited
        return value

    def _operands(self, step: Operation, scope: _Scope) -> list[BodyValue]:
        declared = types_in(step)
        if step.name == "arith.select":
            declared = ["bool", *declared[-1:] * 2]
        elif step.name not in ("sparse_tensor.binary", "math.fpowi"):
            declared = declared[:1] * len(step.operands)
        if step.name == "complex.create":
            declared = ["f32" if type in ("f32", "c64") else "f64" for type in declared]
        if len(declared) < len(step.operands):
            raise step.refusal(f"{step.name} must give the type of each of its operands.")
        operands = [self._look_up(name, type, step, scope) for name, type in zip(step.operands, declared)]
        for name, operand, type in zip(step.operands, operands, declared):
            if operand.type != type:
                raise step.refusal(f"{step.name} must have the type of {name}, {operand.type}.")
            if step.name not in ("sparse_tensor.unary", "sparse_tensor.binary"):
                self.scalars.require_held_exactly(step, operand)
        return operands

    def _look_up(self, name: str, type: str, user: Operation, scope: _Scope) -> BodyValue:
        if name in scope:
            return scope[name]
        if (producer := self.generic.operation.producer(name)) and producer.name in CONSTANTS:
            return self._constant(producer)
        if not producer and not _is_argument(name, self.generic.operation):
            raise user.refusal(f"{name} is not defined.")
        return BodyValue(self.outside(name, type), type)

    def _constant(self, operation: Operation) -> BodyValue:
        number, type = constant_of(operation), ["bool", *types_in(operation)][-1]
        if number is None or cmath.isnan(number):
            raise operation.refusal("A constant must be one number, and not NaN.")
        return BodyValue(Number(rounded(number, type, self.scalars.dtype)), type)

    def presence(self, value: BodyValue) -> Expression | None:
        """The condition under which the sparsifier visits a value. None if it always does."""
        return self._visited(value.expression) if value.present is None else value.present

    def _visited(self, expression: Expression) -> Expression | None:
        if expression in self._visits:
            return self._visits[expression]
        if self.scalars.is_sparse(expression):
            return expression
        if isinstance(expression, Guard):
            return self._visited(expression.value)
        return all_of(any_of(map(self._visited, group)) for group in absence_causes(expression))

    def _region(self, step: Operation, name: str, scope: _Scope, *arguments: BodyValue) -> BodyValue | None:
        """None for an empty region, which gives no value."""
        plain = [replace(argument, present=None) for argument in arguments]
        if _is_identity(step, name):
            self.scalars.require_held_exactly(step, plain[0])
            return plain[0]
        # The custom form leaves out a region that is the identity.
        names = [n for n in _REGIONS.get(step.name, [name]) if step.generic_form or not _is_identity(step, n)]
        if len(step.regions) != len(names):
            raise step.refusal(f"{step.name} must have the regions {', '.join(names)}.")
        block = step.regions[names.index(name)]
        return self._run(block, plain, scope) if block else None

    def _unary(self, step: Operation, scope: _Scope, operand: BodyValue) -> BodyValue:
        stored = self.presence(operand)
        present, absent = self._region(step, "present", scope, operand), self._region(step, "absent", scope)
        if absent and stored is not None and reads_output(stored):
            raise step.refusal(
                "MLIR cannot add entries to a sparse output that holds data. Make that tensor an input, "
                "and the output a tensor.empty."
            )
        if stored is not None and present and absent:
            return _either(step, stored, present, absent)
        return _cases(step, [(present, stored), (absent, _unless(stored))])

    def _binary(self, step: Operation, scope: _Scope, left: BodyValue, right: BodyValue) -> BodyValue:
        in_left, in_right = self.presence(left), self.presence(right)
        cases = [
            (self._region(step, "overlap", scope, left, right), [in_left, in_right]),
            (self._region(step, "left", scope, left), [in_left, _unless(in_right)]),
            (self._region(step, "right", scope, right), [in_right, _unless(in_left)]),
        ]
        return _cases(step, [(value, _NEVER if _NEVER in tests else all_of(tests)) for value, tests in cases])

    def _select(self, step: Operation, scope: _Scope, operand: BodyValue) -> BodyValue:
        keep = self._required_region(step, scope, operand)
        return replace(
            operand, is_guarded=False, present=all_of([self.presence(operand), self.scalars.truth(keep)])
        )

    def _reduce(
        self, step: Operation, scope: _Scope, left: BodyValue, right: BodyValue, identity: BodyValue
    ) -> BodyValue:
        if [left.expression, right.expression].count(OLD) != 1 or self.identity is not None:
            raise step.refusal(
                "sparse_tensor.reduce must combine one value with the output's old value, once."
            )
        self.identity = identity.expression
        term = right if left.expression == OLD else left
        combined = self._required_region(step, scope, left, right)
        self.reduced_where = visited = self.presence(term)
        # A sum needs no condition to skip what an operand does not store.
        if visited is None or (term.present is None and only_adds(combined.guarded)):
            return combined
        return replace(combined, expression=choose(visited, combined.guarded, OLD))

    def _required_region(self, step: Operation, scope: _Scope, *arguments: BodyValue) -> BodyValue:
        if (value := self._region(step, "region", scope, *arguments)) is None:
            raise step.refusal(f"The region of {step.name} is empty.")
        return value


_SEMIRING: dict[str, tuple[int, Callable[..., BodyValue]]] = {
    "sparse_tensor.unary": (1, Body._unary),
    "sparse_tensor.binary": (2, Body._binary),
    "sparse_tensor.select": (1, Body._select),
    "sparse_tensor.reduce": (3, Body._reduce),
}


def _is_identity(step: Operation, region: str) -> bool:
    written = any(
        step.items[place : place + 3] == [region, "=", "identity"] for place in range(len(step.items))
    )
    return region in ("left", "right") and (written or f"{region}_identity" in step.attributes)


def _unless(condition: Expression | None) -> Expression:
    return _NEVER if condition is None else negation(condition)


def _cases(step: Operation, cases: Sequence[tuple[BodyValue | None, Expression | None]]) -> BodyValue:
    """The value of regions that run under conditions of which no two hold at once."""
    live = [(value, condition) for value, condition in cases if value and condition != _NEVER]
    if not live:
        raise step.refusal(f"{step.name} never gives a value.")
    present, first = any_of(condition for _, condition in live), live[0][0]
    if len(live) == 1:
        return BodyValue(first.guarded, first.type, present, first.pending)
    guards = add(Guard(value.guarded, condition) for value, condition in live if condition is not None)
    return BodyValue(
        guards, first.type, present, pending_in(step, [value for value, _ in live]), is_guarded=True
    )


def _either(step: Operation, condition: Expression, then: BodyValue, otherwise: BodyValue) -> BodyValue:
    expression = choose(condition, then.guarded, otherwise.guarded)
    return BodyValue(expression, then.type, pending=pending_in(step, [then, otherwise]))


def _is_argument(name: str, operation: Operation) -> bool:
    """Of an enclosing function, loop or block, or one of several results."""
    if "#" in name:
        return True
    while parent := operation.parent:
        labels = [inner for inner in parent.body if inner.name.startswith("^")]
        headers = [item for owner in (parent, *labels) for item in owner.items]
        if name in words([item for item in headers if getattr(item, "bracket", "") != "{"]):
            return True
        operation = parent
    return False
