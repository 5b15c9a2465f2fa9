"""A program under construction, in which each loop name has one extent in all statements."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count

from autotune.differentiation.terms import ONE, ZERO, guarded
from autotune.frozen import frozen, replace
from autotune.language.absence import absence_causes, is_diagonal, never_absent
from autotune.language.background import worked_through
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    LoopIndex,
    Reduction,
    Stored,
    Top,
    accesses,
    joined,
    loops_of,
    rewritten,
    walk,
)
from autotune.language.index import Index, Lookup
from autotune.language.statement import Assignment
from autotune.language.types import ElementType


@frozen
class Seen:
    """A dimension of a tensor after its views."""

    tensor: str
    dimension: int


Extent = str | tuple[str, int] | Seen
"""Where the differentiated kernel has it: a variable, or a dimension of a stored tensor or of a view."""

Pattern = tuple[Expression, ...]
"""Conditions on where sparse inputs have entries. A value is absent unless they all hold."""


def unused_name(stem: str, taken: Collection[str]) -> str:
    return next(name for n in count(1) if (name := stem if n == 1 else f"{stem}{n}") not in taken)


def indexed(tensor: str, loops: Iterable[str]) -> Access:
    return Access(tensor, tuple(map(Index.of, loops)))


def substituted(expression: Expression, indices: Mapping[str, Index]) -> Expression:
    """A loop that a reduction binds, or that is read as a number, may only be given another name."""

    def name(loop: str) -> str:
        return str(indices.get(loop, loop))

    def rule(node: Expression) -> Expression:
        match node:
            case Access(tensor, subscripts):
                return Access(tensor, tuple(index.substituted(indices, {}) for index in subscripts))
            case LoopIndex(loop):
                return LoopIndex(name(loop))
            case Top(loop):
                return replace(node, loop=name(loop))
            case Reduction(loops=loops):
                return replace(node, loops=tuple(map(name, loops)))
        return node

    return rewritten(expression, rule)


def renamed(expression: Expression, names: Mapping[str, str]) -> Expression:
    return substituted(expression, {old: Index.of(new) for old, new in names.items()})


class Program:
    def __init__(self, tensors: Iterable[str], sparse_inputs: Iterable[str], type: ElementType) -> None:
        self.statements: dict[str, Assignment] = {}
        self.extents: dict[str, Extent] = {}
        """By loop name."""
        self.scattered_extents: dict[tuple[str, int], Extent] = {}
        """Of the dimensions that an index array writes, by tensor and number."""
        self._taken, self._sparse_inputs = set(tensors), set(sparse_inputs)
        self._type = type
        self._patterns: dict[str, Pattern] = {}
        self._wholes: dict[Access, Access] = {}
        self._named: dict[Expression, Access] = {}

    def new_tensor(self, stem: str, sparse_input: bool = False) -> str:
        self._taken.add(name := unused_name(stem, {*self._taken, *self.extents}))
        if sparse_input:
            self._sparse_inputs.add(name)
        return name

    def loop(self, stem: str, extent: Extent, avoiding: Collection[str] = ()) -> str:
        """A name for a loop of this extent, which is `stem` if that is free to take."""
        others = [name for name, its_extent in self.extents.items() if its_extent != extent]
        self.extents[name := unused_name(stem, {*others, *avoiding})] = extent
        return name

    def assign(self, output: Access, right: Expression) -> Access:
        self._patterns[output.tensor] = (
            self._reached(output, right) if output.lookups else self.pattern(right)
        )
        self.statements[output.tensor] = Assignment(output, right)
        return output

    def scatters(self, output: Access, extents: Mapping[Lookup, Extent]) -> None:
        """Says how large a tensor is that index arrays write."""
        for dimension, index in enumerate(output.subscripts):
            if index.lookup:
                self.scattered_extents[output.tensor, dimension] = extents[index.lookup]

    def whole(self, output: Access) -> Access:
        """A statement's result, with a loop in place of each index array."""
        loops: list[str] = []
        for dimension, index in enumerate(output.subscripts):
            extent = self.scattered_extents.get((output.tensor, dimension), "")
            loops.append(index.bare or self.loop(f"n{dimension}", extent, {*output.loops, *loops}))
        return self._wholes.setdefault(output, indexed(output.tensor, loops))

    def _reached(self, output: Access, right: Expression) -> Pattern:
        """The pattern of a scatter, in the loops of its `whole`, if it is sparse along two of them."""
        if not Assignment(output, right).sums_what_meets and output.free_loops - {
            i.bare for i in output.subscripts
        }:
            if not (isinstance(right, Reduction) and right.reducer == "sum"):
                return ()
            right = right.body
        pattern = self.pattern(right)
        listed = {loop for condition in pattern for loop in condition.free_loops}
        kept = [d for d, index in enumerate(output.subscripts) if index.lookup or index.bare in listed]
        if len(kept) < 2:
            return ()
        reached = Access(self.new_tensor("reached"), tuple(output.subscripts[d] for d in kept))
        for own, dimension in enumerate(kept):
            if extent := self.scattered_extents.get((output.tensor, dimension)):
                self.scattered_extents[reached.tensor, own] = extent
        self.statements[reached.tensor], self._patterns[reached.tensor] = (
            Assignment(reached, guarded(ONE, pattern)),
            (),
        )
        place = self.whole(output).subscripts
        return (Call("!=", (Access(reached.tensor, tuple(place[d] for d in kept)), ZERO)),)

    def named(self, stem: str, value: Expression, context: Pattern = ()) -> Access:
        """A tensor that has the value at least where `context` holds. Equal values share one."""
        conditions = self.projected(context, value.free_loops)
        right = guarded(value, conditions)
        if right not in self._named:
            self._named[right] = self.assign(
                indexed(self.new_tensor(stem), _in_order(value, conditions)), right
            )
        return self._named[right]

    def pattern(self, *values: Expression) -> Pattern:
        """Holds wherever all these values are present, and perhaps elsewhere."""
        return tuple(dict.fromkeys(c for value in values for c in self._pattern(self._worked_through(value))))

    def is_never_absent(self, value: Expression) -> bool:
        return never_absent(self._worked_through(value), lambda access: access.tensor in self._partial)

    def projected(self, pattern: Pattern, loops: frozenset[str]) -> Pattern:
        """What the pattern says about these loops alone. Along a single loop, skipping does not pay."""
        if len(loops) < 2:
            return ()
        inside = tuple(dict.fromkeys(c for c in pattern if c.free_loops <= loops))
        outside = [condition for condition in pattern if condition not in inside]
        if not outside:
            return inside
        body = joined("and", outside)
        reached = body.free_loops & loops
        if len(reached) < 2 or any(reached <= condition.free_loops for condition in inside):
            return inside
        anywhere = Reduction("any", tuple(loop for loop in loops_of(body) if loop not in loops), body)
        if anywhere not in self._named:
            output = self._named[anywhere] = indexed(self.new_tensor("reached"), _in_order(anywhere, ()))
            self.statements[output.tensor] = Assignment(output, anywhere)
            self._patterns[output.tensor] = (Call("!=", (output, ZERO)),)
        return (*inside, *self._pattern(self._named[anywhere]))

    def needed_for(self, outputs: Collection[str], given: Collection[str]) -> list[Assignment]:
        """Each output comes as early as it can, where it fuses with the statements that it reads."""
        needed = set(outputs)
        for tensor, statement in reversed(self.statements.items()):
            if tensor in needed:
                needed.update(access.tensor for access in statement.accesses if access.tensor not in given)
        ordered = [s for tensor, s in self.statements.items() if tensor in needed and tensor not in outputs]
        for statement in (self.statements[tensor] for tensor in reversed(list(outputs))):
            read = {access.tensor for access in statement.accesses}
            after = [n + 1 for n, earlier in enumerate(ordered) if earlier.output.tensor in read]
            ordered.insert(max(after, default=0), statement)
        return ordered

    @property
    def _partial(self) -> set[str]:
        """The tensors that may be absent somewhere."""
        return {*self._sparse_inputs, *self.statements}

    def _worked_through(self, value: Expression) -> Expression:
        return worked_through(value, self._partial, self._type)

    def _pattern(self, value: Expression) -> Pattern:
        if is_diagonal(value):
            return (value,)
        if isinstance(value, Access):
            if value.tensor not in self.statements:
                return (Stored(value),) if value.tensor in self._sparse_inputs else ()
            indices = dict(zip(self.whole(self.statements[value.tensor].output).loops, value.subscripts))
            own = self._patterns[value.tensor]
            return tuple(
                substituted(condition, indices) for condition in own if _can_take(condition, indices)
            )
        found: list[Expression] = []
        for group in absence_causes(value):
            patterns = [tuple(dict.fromkeys(self._pattern(child))) for child in group]
            common = [condition for condition in patterns[0] if all(condition in p for p in patterns)]
            if common or not all(patterns):
                found += common
            else:
                found.append(joined("or", [joined("and", pattern) for pattern in patterns]))
        return (
            self.projected(tuple(found), value.free_loops) if isinstance(value, Reduction) else tuple(found)
        )


def _can_take(condition: Expression, indices: Mapping[str, Index]) -> bool:
    """Whether the language can write it with these subscripts in place of its loops."""
    shifted = {loop for loop, index in indices.items() if not index.bare}
    gathered = {loop for loop, index in indices.items() if index.lookup}
    subscripts = (index for access in accesses(condition) for index in access.subscripts if not index.bare)
    if any((shifted if index.lookup else gathered).intersection(index.loops) for index in subscripts):
        return False
    return not any(isinstance(node, LoopIndex) and node.loop in shifted for node in walk(condition))


def _in_order(value: Expression, conditions: Sequence[Expression]) -> list[str]:
    """The value's loops. Those of a sparse input come in its order, so that the two can share a format."""
    loops = dict.fromkeys(loop for part in (*conditions, value) for loop in loops_of(part))
    return [loop for loop in loops if loop in value.free_loops]
