"""A term to its nests. Each reduction inside it gets a temporary, whose nests come first."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy

from autotune.language.absence import (
    Present,
    SparseReduction,
    absence_causes,
    is_diagonal,
    needed_accesses,
)
from autotune.language.conversions import computed_in, conversion_type, ranked_in, truth_in
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    LoopIndex,
    PointsTo,
    Reduction,
    Stored,
    Top,
    add,
    choose,
    compared_indices,
    multiply,
    negate,
)
from autotune.language.operators import REDUCERS, gives_index
from autotune.language.types import TYPES, ElementType
from autotune.nests.flattening import flattened
from autotune.nests.implicit_zeros import skipping_implicit_zeros
from autotune.nests.selection import Selection
from autotune.nests.statement import OrderedStatement
from autotune.nests.terms import as_one_term, separate_terms, sum_within
from autotune.nests.tree import Update
from autotune.nests.values import (
    COUNT,
    ONE,
    ZERO,
    Coordinate,
    Element,
    IndexTest,
    Size,
    factors,
    stored,
    when,
    without_guards,
)

_ON_TRUTH = {"any": "sum", "all": "prod"}
_DOUBLES = {TYPES["f32"]: TYPES["f64"], TYPES["c64"]: TYPES["c128"]}


def reduced_as(reducer: str, body: Expression, type: ElementType) -> tuple[str, Expression, ElementType]:
    """An update's reducer, value and type. `any` and `all` are a sum and a product of truths."""
    if reducer not in _ON_TRUTH:
        return reducer, body, type
    value, guards = without_guards(body)
    return _ON_TRUTH[reducer], multiply([Call("!=", (value, ZERO)), *guards]), TYPES["bool"]


class Updates:
    """Adds the nests of one statement to its program."""

    def __init__(self, statement: OrderedStatement, type: ElementType) -> None:
        self._statement, self._program, self._type = statement, statement.program, type
        self._ours = not statement.program.as_written
        self._presence: dict[tuple[Expression, ...], Expression] = {}
        """The condition that a reduction is present, by the reduction in its type, and its masks."""
        self._diagonals: dict[Expression, Element] = {}

    def add(self, target: Element, reducer: str, variables: frozenset[str], term: Expression) -> None:
        """Adds the nests that combine the term into the target, over these variables."""
        parts = separate_terms(term, self._statement.listed, self._type)
        if parts[1:] and reducer == "sum" and not target.storage.format and self._ours:
            for part in parts:
                self.add(target, reducer, variables, part)
        elif reducer == "sum" and (inner := sum_within(term, variables, self._type)):
            body = multiply(inner.body if factor is inner else factor for factor in factors(term))
            self.add(target, reducer, variables.union(inner.loops), as_one_term(body))
        else:
            self.add_nest(variables, Update(target, reducer, self.value_of(term), self._type))

    def add_nest(self, variables: frozenset[str], update: Update) -> None:
        nest = self._statement.nest(variables, update)
        self._program.nests += skipping_implicit_zeros(nest, self._program.fresh) if self._ours else [nest]

    def total_type(self, free_loops: frozenset[str]) -> ElementType:
        """A sum to one number may have millions of terms, and in f32 would stop growing at 2 ** 24 ones."""
        return _DOUBLES.get(self._type, self._type) if self._ours and not free_loops else self._type

    def value_of(self, term: Expression) -> Expression:
        """In the tree's terms. It adds the nests of the reductions inside."""
        return self._value(term, term)

    def _value(self, node: Expression, term: Expression) -> Expression:
        match node:
            case Access():
                return self._statement.element(node)
            case Present(Call(_, (Reduction() as reduction,)) as in_its_type):
                if (key := (in_its_type, *self._masks(reduction, term))) not in self._presence:
                    self._value(in_its_type, term)
                return self._presence[key]
            case Stored(Access() as access):
                return stored(self._statement.element(access))
            case Call() if is_diagonal(node) and node in self._merged_diagonals(term):
                return self._diagonal(node)
            case PointsTo(lookup):
                return Stored(self._statement.index_array(lookup))
            case LoopIndex(variable):
                return Coordinate(self._statement.indices[variable])
            case Call(comparison) if sides := compared_indices(node):
                return IndexTest(self._statement.in_loops(sides[0] + sides[1] * -1), comparison)
            case Call(_, (argument,)) if type := conversion_type(node):
                return node.with_children([self._in(type)._value(argument, term)])
            case Top(variable, value, count):
                return self._selection(variable, value, [], node.free_loops).top(count)
            case Reduction(reducer, (variable,), body) if gives_index(node):
                value, condition = body.children if isinstance(body, Guard) else (body, ONE)
                guards = [*without_guards(condition)[1], *self._masks(node, term)]
                selection = self._selection(variable, value, guards, node.free_loops | {variable})
                return selection.first_best(REDUCERS[reducer].operator)
            case Reduction():
                return self._reduced(node, term)
        return node.with_children([self._value(child, term) for child in node.children])

    def _in(self, type: ElementType) -> Updates:
        inside = copy(self)
        inside._type = type
        return inside

    def _selection(
        self, variable: str, value: Expression, guards: list[Expression], variables: frozenset[str]
    ) -> Selection:
        """The value is compared several times, so all but a plain access is computed once, and kept."""
        type, statement = ranked_in(value, self._type), self._statement
        (value,) = value.children if conversion_type(value) == type else (value,)
        tests = [self._value(guard, multiply(guards)).children[1] for guard in guards]
        typed = [when(t if isinstance(t, Stored | IndexTest) else truth_in(self._type, t)) for t in tests]
        if isinstance(value, Access) and all(index.bare for index in value.subscripts):
            kept = statement.element(value)
        else:
            body = multiply([value, *guards])
            kept = statement.temporary("ranked", body.free_loops, type, body)
            computed = multiply([self._in(type)._value(value, body), *typed])
            self.add_nest(body.free_loops, Update(kept, "sum", computed, type))
        guards_vary = any(variable in guard.free_loops for guard in guards)
        return Selection(statement, self.add_nest, variable, variables, kept, type, typed, guards_vary)

    def _reduced(self, reduction: Reduction, term: Expression) -> Expression:
        """Adds the nests that compute a reduction within a term, and gives its value."""
        reducer, value, type = reduced_as(reduction.reducer, reduction.body, self._type)
        loops, (value, guards) = reduction.free_loops, without_guards(value)
        if reduction.reducer == "sum":
            type = self.total_type(loops)
        masks = self._masks(reduction, term)
        body, is_gathered = multiply([value, *guards, *masks]), self._is_gathered(reduction, term)
        is_sparse = is_gathered or self._may_be_sparse(reduction)
        target = self._statement.temporary(reduction.reducer, loops, type, body if is_sparse else ONE)
        self.add(target, reducer, loops.union(reduction.loops), as_one_term(body))
        if is_gathered:
            # This one has the identity where the row has no entry. Fusion makes it a scalar.
            row, target = target, self._statement.temporary(reduction.reducer, loops, type, ONE)
            self.add_nest(loops, Update(target, reducer, row, type))
        key = (computed_in(self._type, reduction), *masks)
        if not isinstance(reduction, SparseReduction):
            self._presence[key] = Present.of(target)
            return target
        support = multiply(guards)
        narrowing = (mask for mask in masks if mask.free_loops <= support.free_loops)
        zeros, self._presence[key] = self._unsupported(reduction, multiply([support, *narrowing]))
        operator = REDUCERS[reduction.reducer].operator
        with_zero = multiply([target, ZERO]) if operator == "*" else Call(operator, (target, ZERO))
        return multiply([flattened(choose(zeros, with_zero, target), ()), when(self._presence[key])])

    def _masks(self, reduction: Reduction, term: Expression) -> tuple[Expression, ...]:
        """Guards by the sparse operands without which the term has no use for the reduction."""
        needed = [
            access
            for access in needed_accesses(term)
            if access.tensor in self._statement.kernel.formats
            and access.free_loops
            and access.free_loops <= reduction.free_loops
            and access not in needed_accesses(reduction.body)
        ]
        masks = [access for access in needed if access.tensor in self._program.kernel.inputs]
        # Another reader may keep an intermediate from being fused, so it masks only what nothing else lists.
        listed = self._statement.listed(reduction.body) if self._may_be_sparse(reduction) else frozenset()
        listed = listed.union(*(mask.free_loops for mask in masks))
        masks += [access for access in needed if self._ours and not access.free_loops <= listed]
        return tuple(when(Stored(mask)) for mask in masks)

    def _may_be_sparse(self, reduction: Reduction) -> bool:
        """Whether its temporary can leave out the elements that no point reaches."""
        return REDUCERS[reduction.reducer].skips_absent or (
            isinstance(reduction, SparseReduction) and reduction.is_matrix and self._comes_by_rows(reduction)
        )

    def _is_gathered(self, reduction: Reduction, term: Expression) -> bool:
        """Whether a dense row of it would be cleared in full, though few elements are written and read."""
        if not self._ours or self._may_be_sparse(reduction) or not self._comes_by_rows(reduction):
            return False
        listed = reduction.free_loops & self._statement.listed(reduction.body) & self._statement.listed(term)
        unmasked = listed.difference(*(mask.free_loops for mask in self._masks(reduction, term)))
        return len(listed) > 1 and self._order_of(reduction)[-1] in unmasked

    def _comes_by_rows(self, reduction: Reduction) -> bool:
        """Whether the order finishes one row of the result before it starts the next."""
        return reduction.free_loops.issuperset(self._order_of(reduction)[: len(reduction.free_loops) - 1])

    def _order_of(self, reduction: Reduction) -> list[str]:
        return self._statement.in_order(reduction.free_loops.union(reduction.loops))

    def _unsupported(self, reduction: SparseReduction, support: Expression) -> tuple[Element, Expression]:
        """How many of the reduction's points lie off its support, and the condition that it is present."""
        variables = support.free_loops.difference(reduction.loops)
        sizes = [Size(self._statement.extents[variable]) for variable in reduction.loops]
        count = self._statement.temporary("count", variables, COUNT, support)
        counting = Update(count, "sum", self._value(support, support), COUNT)
        self.add_nest(variables.union(reduction.loops), counting)
        present: Expression = Present.of(count)
        zeros = self._statement.temporary("zeros", variables, COUNT, support)
        others = multiply([add([multiply(sizes), negate(count)]), when(present)])
        self.add_nest(variables, Update(zeros, "sum", others, COUNT))
        for size in () if reduction.is_matrix else sizes:
            present = Call("or", (present, Call("not", (size,))))
        return zeros, present

    def _merged_diagonals(self, node: Expression, merged: bool = False) -> Iterator[Expression]:
        """The tests such as `i == j` that are merged with sparse operands, and so cannot bound a loop."""
        if is_diagonal(node):
            if merged and len(node.free_loops) == 2 and self._ours:
                yield node
        elif not isinstance(node, Reduction):
            for group in absence_causes(node):
                for child in group if all(map(self._statement.listed, group)) else ():
                    yield from self._merged_diagonals(child, merged or len(group) > 1)

    def _diagonal(self, test: Expression) -> Element:
        """A sparse temporary with an entry wherever the test holds."""
        if test not in self._diagonals:
            self._diagonals[test] = self._statement.temporary(
                "diagonal", test.free_loops, TYPES["bool"], test
            )
            self.add(self._diagonals[test], "sum", test.free_loops, when(test))
        return self._diagonals[test]
