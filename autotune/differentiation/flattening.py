"""Restates a kernel so that each reduction that a gradient flows through is a statement of its own."""

from __future__ import annotations

from collections.abc import Collection

from autotune.differentiation.invariance import cancelling_shifts
from autotune.differentiation.program import Pattern, Program, renamed
from autotune.differentiation.recurrences import require_dense
from autotune.differentiation.scatters import with_plain_scatters
from autotune.differentiation.terms import guarded, summed, unguarded, varies
from autotune.differentiation.uniform import is_varying, lifted
from autotune.frozen import replace
from autotune.language.absence import absence_causes
from autotune.language.dimensions import equal_extents, unlinked_dimensions
from autotune.language.expression import Access, Call, Expression, Guard, Product, Reduction, Sum, add
from autotune.language.kernel import Kernel
from autotune.language.statement import Assignment
from autotune.language.terms import by_reductions
from autotune.language.types import TYPES, ElementType


class Flattened:
    """`program` has the statements. Those of its tensors that vary with the `wanted` inputs are in `type`."""

    def __init__(self, kernel: Kernel, wanted: Collection[str], type: ElementType) -> None:
        self._kernel, self._type = kernel, type
        self._equals = equal_extents(kernel, unlinked_dimensions(kernel))
        self.program, self.varying = Program(kernel.tensors, kernel.sparse_inputs, type), set(wanted)
        self.own_types: dict[str, ElementType] = {}
        """The arithmetic of the statements that pass no gradient, by their tensors."""
        self.steps: dict[str, Assignment] = {}
        """Each recurrence that passes a gradient, by the tensor that is one more step of it."""
        self._constant = cancelling_shifts(kernel)
        for statement in kernel.statements:
            self._restate(statement)

    def _restate(self, statement: Kernel) -> None:
        (written,), program = statement.written, self.program
        extents = {v: min(self._equals[self._kernel.qualified(statement, v)]) for v in statement.variables}
        names: dict[str, str] = {}
        for variable in (variable for variable in statement.variables if variable not in statement.lookups):
            names[variable] = program.loop(variable, extents[variable], avoiding=names.values())
        output, right = renamed(written.output, names), renamed(written.right, names)
        assert isinstance(output, Access)
        sizes = {
            new: extents[written.lookups[old]] for old, new in zip(written.output.lookups, output.lookups)
        }
        program.scatters(output, sizes)
        if flows := is_varying(statement, self.varying) and output.tensor not in self._constant:
            right = lifted(right, statement.arithmetic, self._type, self.varying)
        if flows and written.recurs:
            require_dense(output, output.tensor in statement.formats)
            self._add(Assignment(output, right), flows=False)
            self.varying.add(tensor := output.tensor)
            output = replace(output, tensor=program.new_tensor(f"{tensor}_step"))
            self.steps[output.tensor] = program.statements[tensor]
        is_rounded = self._is_rounded(output.tensor)
        for part in with_plain_scatters(Assignment(output, right), sizes, program, is_rounded):
            self._add(part, flows and varies(part.right, self.varying))
            if not flows:
                self.own_types[part.output.tensor] = TYPES[statement.dtype]

    def _add(self, statement: Assignment, flows: bool) -> None:
        output, order = statement.output, statement.variables.index
        terms = by_reductions(statement.right, statement.summed_loops)
        right = add(summed(part, sorted(loops, key=order)) for loops, part in terms.items())
        if flows:
            value, conditions = unguarded(right)
            if isinstance(value, Reduction) and self._gives_the_result(value, statement):
                right = guarded(self._reduction(value, self.program.pattern(*conditions)), conditions)
            else:
                right = self._value(right, ())
            self.varying.add(output.tensor)
        self.program.assign(output, right)

    def _gives_the_result(self, reduction: Reduction, statement: Assignment) -> bool:
        """Whether the tensor holds just the reduction's value, so that winners can be found by comparing."""
        if statement.scattered_loops and not statement.sums_what_meets:
            return True
        output = statement.output
        is_added_up = bool(statement.scattered_loops) and reduction.reducer != "sum"
        own_loops = output.free_loops - statement.scattered_loops
        return own_loops.isdisjoint(reduction.loops) and not (is_added_up or self._is_rounded(output.tensor))

    def _is_rounded(self, tensor: str) -> bool:
        return tensor in self._kernel.tensors and self._kernel.type_of(tensor) != self._type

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
