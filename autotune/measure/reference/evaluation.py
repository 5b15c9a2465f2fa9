"""Works out an expression from its leaves up, at a cost that follows the entries of its operands.

Each node is given *masks*: the patterns of what it will be multiplied or guarded by. Its value need only be
right at the points that all of them hold, so `exp(x[i] + y[k]) if A[i,k]` is computed at the entries of A.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce

import numpy as np

from autotune.language.conversions import conversion_type
from autotune.language.expression import (
    MINUS_ONE,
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
from autotune.language.index import Index
from autotune.measure.reference import algebra, operations, rankings, reductions
from autotune.measure.reference.algebra import Exists, Holds
from autotune.measure.reference.contraction import contracted, planned
from autotune.measure.reference.fields import EVERYWHERE, Field, united
from autotune.measure.reference.values import NO_ERROR, TRUTH, Numbers, Precision, ValueField
from autotune.memory import require_memory
from autotune.native.arrays import Array

Masks = tuple[Field, ...]
_BYTES_PER_POINT = 80
_MOST_POINTS_VISITED = 2**16
"""Past this, a function of a sparse operand is worked out at its entries, and once for all other points."""
_COMBINERS = {"min": "min", "max": "max", "any": "or", "all": "and"}


class Evaluator:
    """`read` gives an access's value. `reserve` sees each domain before it is filled, and may raise."""

    def __init__(
        self,
        read: Callable[[Access, Precision], ValueField],
        extents: Mapping[str, int],
        offsets: Mapping[str, int],
        precision: Precision,
        random_signs: Collection[str],
        reserve: Callable[[Field], None],
    ) -> None:
        self._read, self._extents, self._offsets = read, dict(extents), offsets
        self._precision, self._random_signs, self._reserve = precision, random_signs, reserve
        self.met_infinity = False
        """Whether any value on the way was not finite."""

    def value(self, node: Expression, masks: Masks = ()) -> ValueField:
        value = self._dispatched(node, masks)
        if not (self.met_infinity or self._precision.type.exact or isinstance(node, Access)):
            self.met_infinity = not np.isfinite(value.parts[0]).all()
        return value

    def _dispatched(self, node: Expression, masks: Masks) -> ValueField:
        match node:
            case Number(number):
                return ValueField.over(
                    EVERYWHERE, self._precision.given(reductions.literal(number, self._precision))
                )
            case Access():
                return self._read(node, self._precision)
            case Stored(access):
                return self._ones(self._read(access, self._precision))
            case LoopIndex(loop):
                domain = self._domain([], {loop}, masks)
                return ValueField.over(domain, self._precision.given(self._index(Index.of(loop), domain)))
            case Exists(inner):
                return self._ones(self.value(inner, masks))
            case Holds(condition) if difference := algebra.diagonal(condition):
                return self._ones(self._zeros_of(difference))
            case Holds(condition):
                return self._holding(self.value(condition, masks))
            case Sum(terms):
                return self._added([self.value(term, masks) for term in terms], masks)
            case Product(factors):
                values, _ = self._needed(factors, masks)
                domain, numbers, present = self._aligned(values, [], masks)
                return ValueField.over(domain, operations.multiplied(numbers, self._precision)).keeping(
                    present
                )
            case Guard():
                return self._guarded(node, masks, needs_value=True)
            case Call(_, (argument,)) if type := conversion_type(node):
                return self._converted(argument, Precision(type), masks)
            case Call():
                return self._called(node, masks)
            case Reduction("sum", loops, body):
                terms_of_body = algebra.multiplied_out(body)
                return self._added([self._summed(term, loops, masks) for term in terms_of_body], masks)
            case Reduction("argmin" | "argmax"):
                return self._first_best(node, masks)
            case Top(loop, value, count):
                points = self._ranked(value, loop, masks)
                domain, holds, doubts = rankings.top(points.spanning([loop], self._extents), loop, count)
                return ValueField.over(domain, Numbers(self._precision.cast(holds), doubts, TRUTH))
            case Reduction():
                return self._reduced(node, masks)
        raise TypeError(f"The reference cannot evaluate {node!r}.")

    def _converted(self, argument: Expression, own: Precision, masks: Masks) -> ValueField:
        inside = Evaluator(self._read, self._extents, self._offsets, own, self._random_signs, self._reserve)
        value = inside.value(argument, masks)
        self.met_infinity |= inside.met_infinity
        return ValueField.over(value, operations.converted(value.numbers, own, self._precision))

    def _added(self, terms: Sequence[ValueField], masks: Masks) -> ValueField:
        if len(terms) == 1:
            return terms[0]
        domain = self._domain([self._united(terms)], _loops(terms), masks)
        numbers, present = zip(*(term.numbers_at(domain) for term in terms))
        total = operations.added(numbers, self._precision)
        return ValueField.over(domain, total).keeping(reduce(np.logical_or, present))

    def _guarded(self, guard: Guard, masks: Masks, needs_value: bool) -> ValueField:
        """Without `needs_value`, a value that is absent where the condition holds is a zero."""
        conditions = algebra.conditions(guard.condition)
        if needs_value:
            values, _ = self._needed([*conditions, guard.value], masks)
            domain, numbers, present = self._aligned(values, [], masks)
        else:
            values, narrower = self._needed(conditions, masks)
            domain, numbers, present = self._aligned(values, [self.value(guard.value, narrower)], masks)
        errors = reduce(np.add, (each.errors for each in numbers))
        return ValueField.over(domain, numbers[-1]._replace(errors=errors)).keeping(present)

    def _called(self, call: Call, masks: Masks) -> ValueField:
        if sides := compared_indices(call):
            domain = self._domain([], call.free_loops, masks)
            holds = operations.COMPARISONS[call.operator](*(self._index(side, domain) for side in sides))
            return ValueField.over(domain, Numbers(self._precision.cast(holds), NO_ERROR, TRUTH))
        if needed := algebra.needed_arguments(call):
            values, narrower = self._needed(needed, masks)
            others = [self.value(argument, narrower) for argument in call.arguments[len(needed) :]]
            domain, numbers, present = self._aligned(values, others, masks)
        else:
            values = [self.value(argument, masks) for argument in call.arguments]
            deciding = [argument in algebra.sparse_arguments(call) for argument in call.arguments]
            sparse = [value for value, decides in zip(values, deciding) if decides]
            domain = self._domain([self._united(sparse)] if sparse else [], _loops(values), masks)
            numbers, presences = map(list, zip(*(value.numbers_at(domain) for value in values)))
            presences = [each for each, decides in zip(presences, deciding) if decides]
            present = reduce(np.logical_or, presences or [np.ones((), bool)])
        return ValueField.over(domain, operations.called(call.operator, numbers, self._precision)).keeping(
            present
        )

    def _summed(self, factors: Sequence[Expression], loops: Sequence[str], masks: Masks) -> ValueField:
        term = Product(tuple(factors))
        listed = algebra.listed_loops(term, self._listing)
        for number, factor in enumerate(factors if self._precision.type.kind != "bool" else ()):
            if not factor.free_loops <= listed and (split := self._split(factor)):
                entries, background = split
                rest = [*factors[:number], *factors[number + 1 :]]
                held = algebra.conditions(entries)
                terms = [[factor, *held], [MINUS_ONE, background, *held], [background]]
                return self._added([self._summed([*rest, *each], loops, masks) for each in terms], masks)
        masks, kept = self._outside(loops, masks), term.free_loops.difference(loops)
        values, _ = self._needed(factors, masks)
        values += [
            self._ones(EVERYWHERE.spanning([v], self._extents)) for v in loops if v not in _loops(values)
        ]
        if masks and (mask := self._mask(kept, masks, planned(values, kept, self._extents)[-1].result.size)):
            values.append(self._ones(mask))
        return reductions.summed(
            values, kept, self._extents, self._precision, self._uncorrelated(factors, loops)
        )

    def _reduced(self, reduction: Reduction, masks: Masks) -> ValueField:
        reducer, loops, body = reduction.reducer, reduction.loops, reduction.body
        whole = math.prod(self._extents[loop] for loop in loops)
        if whole and (rewritten := self._by_entries(reduction, whole)):
            return self.value(rewritten, masks)
        inner, is_guard = self._outside(loops, masks), isinstance(body, Guard)
        if isinstance(body, Guard):
            points = self._guarded(body, inner, needs_value=reducer == "any")
        else:
            points = self.value(body, inner)
        points = points.spanning(loops, self._extents)
        if points.size:
            found = reductions.folded(reducer, points, loops, 0 if is_guard else whole, self._precision)
        else:
            found = self._ones(Field(0, {v: np.zeros(0, np.int64) for v in reduction.free_loops}, {}))
        if reducer == "any":
            return found
        domain = self._domain([], reduction.free_loops, masks)
        numbers, present = found.numbers_at(domain)
        empty = reductions.identity(reducer, self._precision) if is_guard or not whole else 0
        return ValueField.over(domain, numbers._replace(values=np.where(present, numbers.values, empty)))

    def _ranked(self, value: Expression, loop: str, masks: Masks, allowed: Field | None = None) -> ValueField:
        """A value is ranked in the type that it is converted from."""
        masks, own = self._outside([loop], masks), conversion_type(value)
        masks += (allowed.pattern,) if allowed and allowed.columns else ()
        if own is None or own.kind == "complex":
            return self.value(value, masks)
        inside = Evaluator(
            self._read, self._extents, self._offsets, Precision(own), self._random_signs, self._reserve
        )
        found = inside.value(value.children[0], masks)
        self.met_infinity |= inside.met_infinity
        return found

    def _first_best(self, node: Reduction, masks: Masks) -> ValueField:
        (loop,), body = node.loops, node.body
        extent, allowed = self._extents[loop], None
        if isinstance(body, Guard):
            allowed = self._guarded(Guard(algebra.ONE, body.condition), self._outside([loop], masks), True)
            allowed, body = allowed.spanning([loop], self._extents), body.value
        points = self._ranked(body, loop, masks, allowed).spanning([loop], self._extents)
        if allowed is not None:
            domain = self._domain([allowed.pattern], allowed.loops | points.loops, ())
            (numbers, _), (holds, present) = points.numbers_at(domain), allowed.numbers_at(domain)
            numbers = numbers.finished()
            points = ValueField.over(domain, Numbers(numbers.values, numbers.errors + holds.errors)).keeping(
                present
            )
        found = rankings.first_best(points, loop, node.reducer == "argmax", 0 if allowed else extent)
        domain = self._domain([], node.free_loops, masks)
        (places, doubts), present = found.at(domain)
        places = np.where(present, places, -1 if allowed or not extent else 0)
        return ValueField.over(domain, self._precision.given(places)._replace(errors=doubts))

    def _by_entries(self, reduction: Reduction, whole: int) -> Expression | None:
        """The same, as a reduction over the entries combined with the value at all other points."""
        reducer, loops, body = reduction.reducer, reduction.loops, reduction.body
        if not set(loops) <= body.free_loops or not (split := self._split(body)):
            return None
        entries, background = split
        if background.free_loops.intersection(loops):
            return None
        at_entries = Reduction(reducer, loops, _also_guarded(body, entries))
        if reducer in _COMBINERS:
            has_gaps = Call("not", (Reduction("all", loops, entries),))
            return Call(
                _COMBINERS[reducer], (at_entries, Reduction(reducer, (), _also_guarded(background, has_gaps)))
            )
        if isinstance(body, Guard) or self._precision.type.kind == "bool" or whole >= 2**24:
            return None
        gaps = Sum((Number(whole), Product((MINUS_ONE, Reduction("sum", loops, entries)))))
        return Product((at_entries, Call("**", (background, gaps))))

    def _split(self, node: Expression) -> tuple[Expression, Expression] | None:
        points = math.prod(self._extents[loop] for loop in node.free_loops)
        large = len(node.free_loops) > 1 and points > _MOST_POINTS_VISITED
        return algebra.split_at_entries(node, self._listing) if large else None

    def _needed(self, nodes: Sequence[Expression], masks: Masks) -> tuple[list[ValueField], Masks]:
        """The values of a product's factors, and the masks with their patterns. The sparsest go first."""

        def unlisted_points(node: Expression) -> int:
            unlisted = node.free_loops - algebra.listed_loops(node, self._listing)
            return 0 if isinstance(node, Access | Stored) else math.prod(self._extents[v] for v in unlisted)

        values = {}
        for node in sorted(dict.fromkeys(nodes), key=unlisted_points):
            values[node] = value = self.value(node, masks)
            masks = (*masks, value.pattern) if value.columns else masks
        # A factor that occurs twice must be two objects, since a contraction tells its fields apart so.
        return [values[node].renamed({}) for node in nodes], masks

    def _aligned(
        self, needed: Sequence[ValueField], others: Sequence[ValueField], masks: Masks
    ) -> tuple[Field, list[Numbers], Array]:
        """A domain, all these values on it, and where all the needed ones are present."""
        values = [*needed, *others]
        domain = self._domain([value.pattern for value in needed], _loops(values), masks)
        numbers, present = zip(*(value.numbers_at(domain) for value in values))
        return domain, list(numbers), reduce(np.logical_and, present[: len(needed)])

    def _domain(self, patterns: Sequence[Field], loops: Collection[str], masks: Masks) -> Field:
        """Points over `loops`, among them every one that all the patterns and masks hold."""
        tables = [pattern for pattern in patterns if pattern.columns or not pattern.rows] or [EVERYWHERE]
        if masks:
            own = planned(tables, loops, self._extents)[-1].result
            if mask := self._mask(loops, masks, own.rows * self._points(loops, own.listed)):
                tables = [mask] if mask.columns.keys() >= own.listed.keys() else [mask, *tables]
        domain = contracted(tables, loops, self._extents).spanning(loops, self._extents)
        self._reserve(domain)
        require_memory(_BYTES_PER_POINT * domain.size, f"Checking a result of {domain.size:,} elements")
        return domain

    def _mask(self, loops: Collection[str], masks: Masks, points: float) -> Field | None:
        """One mask or all together as a pattern over `loops`, if that is cheaper than so many points."""

        def cost(chosen: Masks) -> float:
            steps = planned(chosen, loops, self._extents)
            joining = sum(step.work for step in steps) if chosen[1:] else 0
            return joining + steps[-1].result.rows * self._points(loops, steps[-1].result.listed)

        best = min([*((mask,) for mask in masks), masks], key=cost)
        return contracted(best, loops, self._extents) if 2 * cost(best) < points else None

    def _outside(self, bound: Collection[str], masks: Masks) -> Masks:
        """The masks for a reduction's body, where the names of its loops mean other loops."""
        names = {loop: f"{loop} {len(self._extents)}" for loop in bound if loop in _loops(masks)}
        self._extents |= {name: self._extents[loop] for loop, name in names.items()}
        return tuple(mask.renamed(names) for mask in masks)

    def _uncorrelated(self, factors: Sequence[Expression], loops: Collection[str]) -> bool:
        """Whether each term of the sum is a product of a different choice of numbers with random signs."""
        reads = [factor for factor in factors if isinstance(factor, Access)]
        tensors = {read.tensor for read in reads}
        return (
            all(isinstance(factor, Access | Number | Stored) for factor in factors)
            and len(tensors) == len(reads)
            and tensors <= set(self._random_signs)
            and set(loops) <= {subscript.bare for read in reads for subscript in read.subscripts}
        )

    def _holding(self, condition: ValueField) -> ValueField:
        """A point where rounding could decide the condition is kept, with an infinite error."""
        holds = operations.truth(condition.numbers, self._precision)
        return ValueField.over(condition, holds).keeping((holds.values != 0) | (holds.errors > 0))

    def _zeros_of(self, index: Index) -> Field:
        """The points where a function of two loops is zero."""
        (first, _), (second, factor) = sorted(
            ((str(v), n) for v, n in index.terms), key=lambda t: self._extents[t[0]]
        )
        line = Field(self._extents[first], {first: np.arange(self._extents[first])}, {})
        solved, remainders = np.divmod(-self._index(index.without([second]), line), factor)
        solved -= self._offsets.get(second, 0)
        points = Field(line.rows, {**line.columns, second: solved}, {})
        return points.where((remainders == 0) & (solved >= 0) & (solved < self._extents[second]))

    def _ones(self, domain: Field) -> ValueField:
        return ValueField.over(domain, Numbers(self._precision.cast(1), NO_ERROR, TRUTH))

    def _index(self, index: Index, domain: Field) -> Array:
        scaled = (n * (domain.coordinates(str(v)) + self._offsets.get(str(v), 0)) for v, n in index.terms)
        return np.asarray(sum(scaled, index.constant))

    def _united(self, values: Sequence[ValueField]) -> Field:
        return united([value.pattern for value in values], self._extents)

    def _points(self, loops: Collection[str], listed: Collection[str]) -> int:
        return math.prod(self._extents[loop] for loop in loops if loop not in listed)

    def _listing(self, access: Access) -> Collection[str]:
        return self._read(access, self._precision).columns.keys()


def _loops(fields: Sequence[Field]) -> frozenset[str]:
    return frozenset[str]().union(*(field.loops for field in fields))


def _also_guarded(body: Expression, condition: Expression) -> Guard:
    if isinstance(body, Guard):
        return Guard(body.value, Call("and", (condition, body.condition)))
    return Guard(body, condition)
