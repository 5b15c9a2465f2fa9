"""Restates a kernel so that each reduction that a gradient flows through is a statement of its own."""

from __future__ import annotations

from collections.abc import Collection

from autotune.differentiation.program import Pattern, Program, indexed, renamed
from autotune.differentiation.terms import guarded, summed, unguarded, varies
from autotune.differentiation.uniform import is_varying, lifted
from autotune.language.absence import absence_causes
from autotune.language.dimensions import equal_extents
from autotune.language.expression import Call, Expression, Guard, Product, Reduction, Sum, add
from autotune.language.kernel import Kernel
from autotune.language.types import ElementType


def flattened(kernel: Kernel, wanted: Collection[str], type: ElementType) -> tuple[Program, set[str]]:
    """The program, and those of its tensors that vary with the `wanted` inputs, and are now in `type`."""
    flattening = _Flattening(kernel, wanted, type)
    for statement in kernel.statements:
        flattening.add(statement)
    return flattening.program, flattening.varying


class _Flattening:
    def __init__(self, kernel: Kernel, wanted: Collection[str], type: ElementType) -> None:
        self._kernel, self._equals, self._type = kernel, equal_extents(kernel), type
        self.program, self.varying = Program(kernel.tensors, kernel.sparse_inputs, type), set(wanted)

    def add(self, statement: Kernel) -> None:
        kernel, tensor = self._kernel, statement.output.tensor
        names: dict[str, str] = {}
        for variable in statement.variables:
            extent = min(self._equals[kernel.qualified(statement, variable)])
            names[variable] = self.program.loop(variable, extent, avoiding=names.values())
        output = indexed(tensor, (names[loop] for loop in statement.output.loops))
        terms = [
            summed(part, sorted(loops, key=list(names).index)) for loops, part in statement.terms.items()
        ]
        right = renamed(add(terms), names)
        if is_varying(statement, self.varying):
            right = lifted(right, statement.arithmetic, self._type, self.varying)
            value, conditions = unguarded(right)
            is_whole = isinstance(value, Reduction) and output.free_loops.isdisjoint(value.loops)
            if isinstance(value, Reduction) and is_whole and kernel.type_of(tensor) == self._type:
                right = guarded(self._reduction(value, self.program.pattern(*conditions)), conditions)
            else:
                right = self._value(right, ())
            self.varying.add(tensor)
        self.program.assign(output, right)

    def _value(self, value: Expression, context: Pattern) -> Expression:
        """`context` holds wherever the value is used."""
        if not varies(value, self.varying):
            return value
        if isinstance(value, Reduction):
            return self._named(f"{value.reducer}_of", self._reduction(value, context), context)
        if isinstance(value, Guard):
            inner = self._value(value.value, context + self.program.pattern(value.condition))
            return Guard(inner, value.condition)
        needed = [group[0] for group in absence_causes(value) if len(group) == 1]
        return value.with_children(
            [
                self._value(child, context + self.program.pattern(*(n for n in needed if n is not child)))
                for child in value.children
            ]
        )

    def _reduction(self, reduction: Reduction, context: Pattern) -> Reduction:
        context = self.program.projected(context, reduction.free_loops)
        value, conditions = unguarded(self._value(reduction.body, context))
        if reduction.reducer in ("min", "max") and not _rounds_once(value):
            # Winners are found by comparing, and a value computed twice may differ in its last bit.
            value = self._named("candidate", value, context + self.program.pattern(*conditions))
        return Reduction(reduction.reducer, reduction.loops, guarded(value, conditions))

    def _named(self, stem: str, value: Expression, context: Pattern) -> Expression:
        access = self.program.named(stem, value, context)
        self.varying.add(access.tensor)
        return access


def _rounds_once(value: Expression) -> bool:
    match value:
        case Sum((left, right)) | Product((left, right)):
            return not left.children and not right.children
        case Call("abs" | "relu", (argument,)):
            return _rounds_once(argument)
    return not value.children
