"""Runs a kernel's statements one after another."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from autotune.frozen import replace
from autotune.language.conversions import computed_in
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    PointsTo,
    Reduction,
    Stored,
    Sum,
    Top,
    add,
    rewritten,
    walk,
)
from autotune.language.extents import Problem
from autotune.language.types import TYPES
from autotune.language.views import Pad
from autotune.measure.reference.accesses import (
    dense_tensor,
    dimension,
    gathered,
    index_pattern,
    pattern_access,
    pattern_name,
    sparse_tensor,
)
from autotune.measure.reference.algebra import ONE, where_empty, with_explicit_sums
from autotune.measure.reference.backgrounds import Backgrounds
from autotune.measure.reference.evaluation import Evaluator
from autotune.measure.reference.expected import Expected, ExpectedTensor
from autotune.measure.reference.fields import Field, concatenated
from autotune.measure.reference.operations import converted
from autotune.measure.reference.reductions import identity
from autotune.measure.reference.sequential import Recurrence
from autotune.measure.reference.values import Numbers, Precision, ValueField, common_exactness

_MOST_POINTS = 2**22
"""Of a dense intermediate value. A statement that needs more is worked out a window of rows at a time."""
_PARTIAL = ("/", "//", "%", "**", "log", "log1p", "log2", "sqrt")
"""The functions that are not finite for some finite arguments."""


def expected_result(
    problem: Problem, arrays: Mapping[str, Any], random_signs: Collection[str] = ()
) -> Expected:
    """`arrays` must have been checked: SciPy's native code trusts their indices.

    `random_signs` names inputs whose signs were drawn independently, so that their long sums stay small.
    """
    kernel = problem.kernel
    tensors, outputs, met_infinity = {}, [], False
    nodes = [node for step in kernel.statements for node in walk(step.right)]
    # Only `top` tells the padding of a view from a zero.
    ranks = any(isinstance(node, Top) for node in nodes)
    with np.errstate(all="ignore"):
        for name in kernel.inputs:
            load = sparse_tensor if name in kernel.formats else dense_tensor
            memory = Precision(kernel.type_of(name))
            loaded = memory if name in kernel.outputs else Precision(kernel.summed_in(name))
            operand, views = arrays[name], kernel.views.get(name, ())
            if ranks and name not in kernel.formats and any(isinstance(view, Pad) for view in views):
                load, operand = sparse_tensor, _with_every_entry(operand)
            tensors[name] = load(name, operand, views, memory, loaded), loaded
        for name in kernel.index_arrays:
            whole = Precision(TYPES["i64"])
            tensors[pattern_name(name)] = index_pattern(arrays[name], whole), whole
        for step in problem.statements:
            statement, output = _Statement(step, tensors, random_signs), step.kernel.output
            memory = Precision(kernel.type_of(output.tensor))
            value = statement.solved(memory) if step.kernel.recurs else statement.value()
            stored = value.numbers if step.kernel.recurs else statement.as_stored(value, memory)
            value = value.renamed({loop: dimension(number) for number, loop in enumerate(output.loops)})
            if output.tensor in kernel.outputs:
                outputs.append(ExpectedTensor.of(output.tensor, value, stored, problem.shapes[output.tensor]))
            tensors[output.tensor] = (
                value if memory == statement.computing else ValueField.over(value, stored),
                memory,
            )
            met_infinity |= statement.met_infinity
    last_levels = (kernel.formats[tensor].levels[-1] for tensor in kernel.sparse_inputs)
    padded = any(level.dense or level.kind == "structured" for level in last_levels)
    # A function may leave its domain where only padding would meet it.
    met_infinity |= any(isinstance(node, Call) and node.operator in _PARTIAL for node in nodes)
    allows_nan = padded and (met_infinity or not all(_is_finite(arrays[name]) for name in kernel.inputs))
    return Expected(tuple(outputs), allows_nan)


def _with_every_entry(operand: Any) -> Any:
    array = np.asarray(
        operand, np.float32 if operand.dtype.kind == "V" or operand.dtype == np.float16 else None
    )
    return sparse.coo_array(
        (array.ravel(), tuple(np.indices(array.shape).reshape(array.ndim, -1))), array.shape
    )


def _with_patterns(node: Expression) -> Expression:
    """An index array has a loop's value where its pattern has an entry."""
    return rewritten(
        node, lambda n: Stored(pattern_access(n.lookup, n.loop)) if isinstance(n, PointsTo) else n
    )


def _is_finite(operand: Any) -> bool:
    return bool(np.isfinite(operand.tocoo().data if sparse.issparse(operand) else operand).all())


class _TooManyPoints(Exception):
    def __init__(self, points: int) -> None:
        self.points = points


class _Statement:
    def __init__(
        self,
        problem: Problem,
        tensors: Mapping[str, tuple[ValueField, Precision]],
        random_signs: Collection[str],
        right: Expression | None = None,
    ) -> None:
        """`right` stands in for the statement's own right side."""
        kernel = problem.kernel

        @cache
        def read(access: Access, precision: Precision) -> ValueField:
            tensor, own = tensors[access.tensor]
            if own != precision:
                tensor = ValueField.over(tensor, converted(tensor.numbers, own, precision))
            patterns = {lookup.array: tensors[pattern_name(lookup.array)][0] for lookup in access.lookups}
            return gathered(tensor, access, problem.extents, patterns)

        self._problem, self._tensors, self._random_signs = problem, tensors, random_signs
        self._extents, self.computing, self._read = problem.extents, Precision(kernel.arithmetic), read
        self._output = output = kernel.output
        # Constants are worked through in each part that is summed alike.
        terms = [] if right else list(map(_with_patterns, kernel.terms.values()))
        listed = [*kernel.formats, *map(pattern_name, kernel.index_arrays)]
        guarded = (
            terms
            if kernel.recurs
            else list(map(Backgrounds(listed, problem.extents, self.computing).guarded, terms))
        )
        right = right or (_with_patterns(kernel.right) if guarded == terms else add(guarded))
        self._right: Expression = with_explicit_sums(right, output.loops)
        if kernel.adds and kernel.arithmetic.kind == "bool" != kernel.type_of(output.tensor).kind:
            self.computing = Precision(kernel.type_of(output.tensor))
            self._right = computed_in(kernel.arithmetic, self._right)
        if kernel.adds:
            self._right = Sum((output, self._right))
        bound = {loop for node in walk(self._right) if isinstance(node, Reduction) for loop in node.loops}
        bound |= {node.loop for node in walk(self._right) if isinstance(node, Top)}
        divisible = [loop for loop in output.loops if loop in self._right.free_loops - bound]
        self._divided = max(divisible, key=problem.extents.__getitem__, default=None)
        """The loop that windows cut up."""
        self.met_infinity = False

    def value(self) -> ValueField:
        whole = range(self._extents[self._divided]) if self._divided else range(1)
        return self._in_windows(whole).spanning(self._output.loops, self._extents)

    def solved(self, memory: Precision) -> ValueField:
        """Of a recurrence. A sparse one has the entries that its guards let through."""
        kernel, entries = self._problem.kernel, None
        evaluator = partial(
            Evaluator, self._read, self._extents, {}, random_signs=(), reserve=lambda domain: None
        )
        if self._output.tensor in kernel.formats:
            entries = (
                evaluator(self.computing)
                .value(_outer_guards(kernel.right))
                .listing(self._output.loops)
                .pattern
            )
        masks = (entries,) if entries else ()

        def whole(node: Expression, precision: Precision) -> ValueField:
            return evaluator(precision).value(node, masks)

        value = Recurrence(self._output, self._extents, entries, memory, whole).solved(
            self._right, self.computing
        )
        self.met_infinity = not np.isfinite(value.parts[0]).all()
        return value

    def as_stored(self, value: ValueField, memory: Precision) -> Numbers:
        """A `min` or `max` over nothing has the identity of the type in memory."""
        numbers = converted(value.numbers, self.computing, memory)
        if memory == self.computing or not (memory.type.exact or self.computing.type.exact):
            return numbers
        if not (found := where_empty(self._right)):
            return numbers
        reducer, condition = found
        marks = _Statement(self._problem, self._tensors, self._random_signs, condition).value()
        found_there, is_empty = marks.numbers_at(value)
        values = np.where(is_empty, identity(reducer, memory), numbers.values)
        # A guard that is in doubt leaves the value open.
        errors = np.where(found_there.errors > 0, np.inf, 0.0)
        return Numbers(values, np.where(is_empty, errors, numbers.errors))

    def _in_windows(self, window: range) -> ValueField:
        try:
            return self._evaluated(window)
        except _TooManyPoints as error:
            # Twice as many as an even spread would need.
            width = math.ceil(len(window) / (2 * error.points / _MOST_POINTS))
        loop = self._divided
        assert loop
        values = []
        for start in range(0, len(window), width):
            part = window[start : start + width]
            value = self._in_windows(part).spanning(self._right.free_loops, self._extents | {loop: len(part)})
            values.append(value.listing([loop]).shifted(loop, start))
        joined = concatenated(values)
        exactness = common_exactness(value.exactness for value in values)
        return replace(values[0], **vars(joined), exactness=exactness)

    def _evaluated(self, window: range) -> ValueField:
        loop = self._divided

        def read(access: Access, precision: Precision) -> ValueField:
            value = self._read(access, precision)
            return value.within(loop, window) if loop and len(window) < self._extents[loop] else value

        def reserve(domain: Field) -> None:
            shrinks = loop in domain.loops and len(window) > 1 and not domain.loops <= self._output.free_loops
            if shrinks and domain.dense and domain.size > _MOST_POINTS:
                raise _TooManyPoints(domain.size)

        extents = self._extents | ({loop: len(window)} if loop else {})
        offsets = {loop: window.start} if loop else {}
        evaluator = Evaluator(cache(read), extents, offsets, self.computing, self._random_signs, reserve)
        value = evaluator.value(self._right)
        self.met_infinity |= evaluator.met_infinity
        return value


def _outer_guards(value: Expression) -> Expression:
    """1 under the guards that are around all of the value."""
    return Guard(_outer_guards(value.value), value.condition) if isinstance(value, Guard) else ONE
