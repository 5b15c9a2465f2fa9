"""A loop order to its plain tree: one perfect nest for each term of each statement, with nothing fused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import groupby, takewhile

from autotune.errors import KernelError
from autotune.language.absence import (
    Present,
    SparseReduction,
    absence_causes,
    is_diagonal,
    listed_loops,
    needed_accesses,
)
from autotune.language.background import hidden_absences, tests_computed_values, worked_through
from autotune.language.conversions import computed_in, conversion_type
from autotune.language.expression import (
    MINUS_ONE,
    Access,
    Call,
    Expression,
    Guard,
    LoopIndex,
    Reduction,
    Stored,
    Sum,
    accesses,
    add,
    choose,
    compared_indices,
    grouped,
    multiply,
    negate,
    walk,
)
from autotune.language.extents import Problem
from autotune.language.formats import Format
from autotune.language.index import Division, Index
from autotune.language.kernel import Kernel
from autotune.language.operators import REDUCERS
from autotune.language.types import TYPES, ElementType
from autotune.language.views import Pad, shapes_through
from autotune.nests import walking
from autotune.nests.flattening import flattened
from autotune.nests.identities import with_stored_identity
from autotune.nests.implicit_zeros import skipping_implicit_zeros
from autotune.nests.loop import Extent, Loop
from autotune.nests.shapes import tensor_shape, variable_extent
from autotune.nests.sparsity import format_for, temporary_for
from autotune.nests.tree import Nest, Tree, Update
from autotune.nests.values import (
    ONE,
    ZERO,
    Coordinate,
    Element,
    IndexTest,
    Size,
    Storage,
    factors,
    stored,
    when,
)
from autotune.ordering.admissible import converted_uses
from autotune.ordering.spelling import statement_orders

_ON_TRUTH = {"any": "sum", "all": "prod"}
_COUNT = TYPES["i64"]
_DOUBLES = {TYPES["f32"]: TYPES["f64"], TYPES["c64"]: TYPES["c128"]}


def plain_tree(problem: Problem, order: Sequence[str], as_written: bool = False) -> Tree:
    """`as_written` is for another compiler: it leaves out what only serves, or only limits, our lowering."""
    kernel = problem.kernel
    program = _Program(problem, as_written)
    for statement, own_order in zip(kernel.statements, statement_orders(kernel, order)):
        _Statement(program, statement, own_order).add()
    return Tree(problem, tuple(program.nests))


class _Program:
    """What the statements share."""

    def __init__(self, problem: Problem, as_written: bool) -> None:
        self.problem, self.as_written = problem, as_written
        self.nests: list[Nest] = []
        self.computed: dict[str, Storage] = {}
        """Where later statements find each tensor that an earlier one names."""
        self.accesses = 0
        self._names = set(problem.shapes)

    def fresh(self, stem: str) -> str:
        self._names.add(name := walking.unused_name(stem, self._names))
        return name


class _Statement:
    def __init__(self, program: _Program, statement: Kernel, order: Sequence[str]) -> None:
        self._program, self._statement, self._type = program, statement, statement.arithmetic
        self._problem, self._kernel = program.problem, program.problem.kernel
        self._formats = {use.access: use.format for use in converted_uses(statement, order)}
        self._places = {id(access): n for n, access in enumerate(statement.accesses, program.accesses)}
        program.accesses += len(statement.accesses)

        self._variables: dict[str, Loop] = {}
        self._indices: dict[str, Index] = {}
        by_name: dict[str, tuple[str, Loop]] = {}
        for variable in statement.variables:
            name = self._kernel.qualified(statement, variable)
            self._variables[variable] = whole = Loop(name, variable_extent(self._problem, name))
            own = whole.split(size) if (size := statement.blocks.get(variable)) else (whole,)
            self._indices[variable] = own[-1].unsplit_index if size else whole.index
            by_name |= {local: (variable, loop) for local, loop in zip(statement.split(variable), own)}
        self._order = [by_name[local] for local in order]
        self._blocks = {loop.name: loop.extent.sample for _, loop in self._order if loop.blocks}
        self._presence: dict[tuple[Expression, ...], Expression] = {}
        """The condition that a reduction is present, by the reduction in its type, and its masks."""
        self._diagonals: dict[Expression, Element] = {}

    def add(self) -> None:
        statement, terms = self._statement, self._statement.terms
        if right := with_stored_identity(statement, self._problem):
            self._type, terms = statement.type_of(statement.output.tensor), {frozenset(): right}
        first, *copies = targets = self._targets()
        variables = frozenset(statement.output.loops)
        for summed, term in terms.items():
            value = flattened(self._worked_through(term), variables)
            self._update(first, "sum", variables | summed, value if summed else self._left_to_right(value))
        for source, target in zip(targets, copies):
            self._program.nests.append(self._nest(variables, Update(target, "sum", source, self._type)))

    def _left_to_right(self, value: Expression) -> Expression:
        """Makes a group of an element-wise sum, unless nests for its terms would add them in that order."""
        if not isinstance(value, Sum) or any(isinstance(node, Reduction) for node in walk(value)):
            return value
        if self._statement.adds:
            return grouped(value)
        # Fusion may swap the first two nests, which changes nothing. Scattering is quicker than merging.
        dense = list(takewhile(lambda term: not self._listed(term), value.terms))
        later = value.terms[len(dense) :]
        if len(value.terms) == 2:
            return value
        if dense and 0 < len(later) <= 2 and all(map(self._listed, later)):
            return add([grouped(add(dense)), *later])
        return grouped(value)

    def _skips_only_apart(self, value: Expression) -> bool:
        """Whether it is a sum of bands and sparse terms. In one nest, no band could bound the loop."""
        terms = value.terms if isinstance(value, Sum) else ()
        return any(map(_is_band, terms)) and all(_is_band(term) or self._listed(term) for term in terms)

    def _worked_through(self, term: Expression) -> Expression:
        if not self._program.as_written:
            return worked_through(term, self._statement.formats, self._type)
        inputs = self._kernel.sparse_inputs
        worked = worked_through(term, inputs, self._type)
        # MLIR cannot leave a diagonal's zeros out of a sparse output, so it gets the guard only if it must.
        is_needless = any(map(is_diagonal, walk(worked))) and not any(
            hidden_absences(term, inputs, self._type)
        )
        return term if is_needless or tests_computed_values(worked, inputs) else worked

    def _targets(self) -> list[Element]:
        """Where the statement's sums go, and then each place that they are copied to.

        They are copied to be rounded to a narrower type, and to be both returned and fused with a reader.
        """
        kernel, statement = self._kernel, self._statement
        name, format = statement.output.tensor, self._formats[statement.output]
        returned, ours = name in kernel.outputs, not self._program.as_written
        if format and not format.buildable and (ours or not returned):
            if returned:
                raise KernelError(
                    f"The output {name} cannot be built in the format {format}. An output's levels must be "
                    "ordered and unblocked, and a singleton level must follow a nonunique one."
                )
            format = format_for(tensor_shape(self._problem, name)).permuted(
                list(dict.fromkeys(format.dimensions))
            )
        read_later = any(access.tensor == name for access in kernel.accesses)
        # A sparse output that no statement reads is narrowed as it is handed over.
        type = self._type if format and returned and not read_later and ours else kernel.type_of(name)
        shape, role = tensor_shape(self._problem, name), "output" if returned else "temporary"
        storages = [Storage(name, shape, type, role, format, initialised=statement.adds)]  # type: ignore[arg-type]
        if returned and read_later and not format and not statement.adds and ours:
            storages.insert(0, Storage(self._program.fresh(name), shape, type, "temporary"))
        self._program.computed[name] = storages[0]
        total = self._total_type(statement.output.free_loops) if statement.variables else self._type
        if {type, total} != {self._type}:
            storages.insert(0, Storage(self._program.fresh(name), shape, total, "temporary", format))
        subscripts = tuple(self._indices[variable] for variable in statement.output.loops)
        return [replace(Element.of(s, subscripts, self._blocks), written=statement.output) for s in storages]

    def _total_type(self, free_loops: frozenset[str]) -> ElementType:
        """A sum to one number may have millions of terms, and in f32 would stop growing at 2 ** 24 ones."""
        is_whole = not free_loops and not self._program.as_written
        return _DOUBLES.get(self._type, self._type) if is_whole else self._type

    def _update(self, target: Element, reducer: str, variables: frozenset[str], term: Expression) -> None:
        """Adds the nests that combine the term into the target, over these variables."""
        ours = not self._program.as_written
        is_free = self._type.exact or self._skips_only_apart(term)
        parts = _separate_terms(grouped(term, False) if is_free else term)
        if parts[1:] and reducer == "sum" and not target.storage.format and ours:
            # A nest for each is quicker than one that merges them.
            for part in parts:
                self._update(target, reducer, variables, part)
        elif reducer == "sum" and (inner := self._sum_within(term, variables)):
            body = multiply(inner.body if factor is inner else factor for factor in factors(term))
            self._update(target, reducer, variables.union(inner.loops), _as_one_term(body))
        else:
            nest = self._nest(variables, Update(target, reducer, self._value(term, term), self._type))
            self._program.nests += skipping_implicit_zeros(nest, self._program.fresh) if ours else [nest]

    def _sum_within(self, term: Expression, variables: frozenset[str]) -> Reduction | None:
        """The term's sum, if the rest is guards and a sign, which can move inside without changing it."""
        match [f for f in factors(term) if not isinstance(f, Guard) and f != MINUS_ONE]:
            case [Reduction(reducer, bound) as inner] if variables.isdisjoint(bound):
                if reducer == "sum" or (reducer == "any" and self._type.kind == "bool"):
                    return inner
        return None

    def _nest(self, variables: frozenset[str], update: Update) -> Nest:
        nest = walking.nested([loop for variable, loop in self._order if variable in variables], update)
        for name, size in _collapsed(update):
            if name in walking.loops(nest) and not walking.loops(nest)[name].whole:
                nest = walking.with_split(nest, name, size)
        return nest

    def _value(self, node: Expression, term: Expression) -> Expression:
        match node:
            case Access():
                return self._element(node)
            case Present(Call(_, (Reduction() as reduction,)) as in_its_type):
                if (key := (in_its_type, *self._masks(reduction, term))) not in self._presence:
                    self._value(in_its_type, term)
                return self._presence[key]
            case Stored(Access() as access):
                return stored(self._element(access))
            case Call() if is_diagonal(node) and node in self._merged_diagonals(term):
                return self._diagonal(node)
            case LoopIndex(variable):
                return Coordinate(self._indices[variable])
            case Call(comparison) if sides := compared_indices(node):
                return IndexTest(self._in_loops(sides[0] + sides[1] * -1), comparison)
            case Call(_, (argument,)) if type := conversion_type(node):
                inside = copy(self)
                inside._type = type
                return node.with_children([inside._value(argument, term)])
            case Reduction():
                return self._reduced(node, term)
        return node.with_children([self._value(child, term) for child in node.children])

    def _reduced(self, reduction: Reduction, term: Expression) -> Expression:
        """Adds the nests that compute a reduction within a term, and gives its value."""
        reducer, body, type = reduction.reducer, reduction.body, self._type
        guards = [f for f in factors(body) if isinstance(f, Guard)]
        value = multiply([f for f in factors(body) if not isinstance(f, Guard)] or [ONE])
        if reducer in _ON_TRUTH:
            reducer, value, type = _ON_TRUTH[reducer], Call("!=", (value, ZERO)), TYPES["bool"]
        elif reducer == "sum":
            type = self._total_type(reduction.free_loops)
        masks = self._masks(reduction, term)
        body, variables = multiply([value, *guards, *masks]), reduction.free_loops.union(reduction.loops)
        is_gathered = not self._may_be_sparse(reduction) and self._is_gathered(reduction, term)
        value = body if is_gathered or self._may_be_sparse(reduction) else ONE
        target = self._temporary(reduction.reducer, reduction.free_loops, type, value)
        self._update(target, reducer, variables, _as_one_term(body))
        if is_gathered:
            # This one supplies the identity where the row has no entry. Fusion makes it a scalar.
            row, target = target, self._temporary(reduction.reducer, reduction.free_loops, type, ONE)
            self._program.nests.append(self._nest(reduction.free_loops, Update(target, reducer, row, type)))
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
            if access.tensor in self._statement.formats
            and access.free_loops
            and access.free_loops <= reduction.free_loops
            and access not in needed_accesses(reduction.body)
        ]
        masks = [access for access in needed if access.tensor in self._kernel.inputs]
        # One more reader may keep an intermediate from being fused, so it serves only where nothing else does.
        listed = self._listed(reduction.body) if self._may_be_sparse(reduction) else frozenset()
        listed = listed.union(*(mask.free_loops for mask in masks))
        masks += [access for access in needed if not (access.free_loops <= listed or self._program.as_written)]
        return tuple(when(Stored(mask)) for mask in masks)

    def _may_be_sparse(self, reduction: Reduction) -> bool:
        """Whether its temporary can leave out the elements that no point reaches."""
        return REDUCERS[reduction.reducer].skips_absent or (
            isinstance(reduction, SparseReduction) and reduction.is_matrix and self._comes_by_rows(reduction)
        )

    def _is_gathered(self, reduction: Reduction, term: Expression) -> bool:
        """Whether a dense row of it would be cleared in full, for a term that reads only a few elements."""
        order, masks = self._order_of(reduction), self._masks(reduction, term)
        listed = reduction.free_loops & self._listed(reduction.body) & self._listed(term)
        is_row = order[-1] in listed and not any(order[-1] in mask.free_loops for mask in masks)
        return is_row and len(listed) > 1 and self._comes_by_rows(reduction) and not self._program.as_written

    def _comes_by_rows(self, reduction: Reduction) -> bool:
        """Whether the order finishes one row of the result before it starts the next."""
        return reduction.free_loops.issuperset(self._order_of(reduction)[: len(reduction.free_loops) - 1])

    def _order_of(self, reduction: Reduction) -> list[str]:
        return [v for v, _ in self._order if v in reduction.free_loops or v in reduction.loops]

    def _unsupported(self, reduction: SparseReduction, support: Expression) -> tuple[Element, Expression]:
        """How many of the reduction's points lie off its support, and the condition that it is present."""
        variables = support.free_loops.difference(reduction.loops)
        sizes = [Size(self._variables[variable].extent) for variable in reduction.loops]
        count = self._temporary("count", variables, _COUNT, support)
        counting = Update(count, "sum", self._value(support, support), _COUNT)
        nest = self._nest(variables.union(reduction.loops), counting)
        self._program.nests += skipping_implicit_zeros(nest, self._program.fresh)
        present: Expression = Present.of(count)
        zeros = self._temporary("zeros", variables, _COUNT, support)
        others = multiply([add([multiply(sizes), negate(count)]), when(present)])
        self._program.nests.append(self._nest(variables, Update(zeros, "sum", others, _COUNT)))
        for size in () if reduction.is_matrix else sizes:
            present = Call("or", (present, Call("not", (size,))))
        return zeros, present

    def _merged_diagonals(self, node: Expression, merged: bool = False) -> Iterator[Expression]:
        """The tests such as `i == j` that are merged with sparse operands, and so cannot bound a loop."""
        if is_diagonal(node):
            if merged and len(node.free_loops) == 2 and not self._program.as_written:
                yield node
        elif not isinstance(node, Reduction):
            for group in absence_causes(node):
                for child in group if all(map(self._listed, group)) else ():
                    yield from self._merged_diagonals(child, merged or len(group) > 1)

    def _diagonal(self, test: Expression) -> Element:
        """A sparse temporary with an entry wherever the test holds."""
        if test not in self._diagonals:
            self._diagonals[test] = self._temporary("diagonal", test.free_loops, TYPES["bool"], test)
            self._update(self._diagonals[test], "sum", test.free_loops, when(test))
        return self._diagonals[test]

    def _listed(self, value: Expression) -> frozenset[str]:
        return listed_loops(value, lambda access: self._element(access).sparse)

    def _temporary(self, stem: str, over: frozenset[str], type: ElementType, value: Expression) -> Element:
        """One that can hold the value, and is sparse where that is."""
        variables = list(dict.fromkeys(v for v, _ in self._order if v in over))
        return temporary_for(
            self._program.fresh(stem),
            {self._indices[variable]: self._variables[variable].extent for variable in variables},
            type,
            [self._element(access) for access in needed_accesses(value)],
            [self._indices[variable] for variable in self._listed(value) & over],
        )

    def _element(self, access: Access) -> Element:
        tensor, format = access.tensor, self._formats[access]
        if computed := self._program.computed.get(tensor):
            storage = replace(computed, format=_readable(format, computed.format))
        else:
            shape = tensor_shape(self._problem, tensor)
            storage = Storage(tensor, shape, self._kernel.type_of(tensor), "input", format)
        subscripts = tuple(map(self._in_loops, self._statement.stored_indices(access)))
        return replace(
            Element.of(storage, subscripts, self._blocks),
            bounds=tuple(self._padding_bounds(access)),
            places=frozenset([self._places[id(access)]] if id(access) in self._places else []),
            written=access,
        )

    def _padding_bounds(self, access: Access) -> Iterator[tuple[Index, Extent]]:
        views = self._kernel.views.get(access.tensor, ())
        shapes = shapes_through(views, self._problem.shapes[access.tensor])
        indices = access.subscripts
        for depth in reversed(range(len(views))):
            indices = views[depth].translate(indices)
            if isinstance(views[depth], Pad):
                yield from zip(map(self._in_loops, indices), map(Extent, shapes[depth]))

    def _in_loops(self, index: Index) -> Index:
        return index.substituted(self._indices, self._blocks)


def _readable(wanted: Format | None, built: Format | None) -> Format | None:
    return wanted if wanted and built and wanted.buildable else built


def _collapsed(update: Update) -> Iterator[tuple[str, int]]:
    """A loop that a reshape spreads over two sparse levels is split, so that each part follows one."""
    for element in walking.reads(update) if update.target.storage.format is None else ():
        for index in element.subscripts if element.storage.format else ():
            for atom, _ in index.terms:
                if isinstance(atom, Division) and atom.numerator.bare:
                    yield atom.numerator.bare, atom.divisor


def _separate_terms(node: Expression) -> list[Expression]:
    """The terms of a sum. Neighbours made of numbers and indices alone stay one, as they skip no point."""

    def is_everywhere(term: Expression) -> bool:
        return not any(isinstance(part, Access | Guard | Reduction | Stored) for part in walk(term))

    runs = groupby(node.terms if isinstance(node, Sum) and not node.is_group else [node], is_everywhere)
    return [part for together, run in runs for part in ([add(run)] if together else run)]


def _is_band(term: Expression) -> bool:
    """Whether an inequality of indices guards it."""
    conditions = (factor.condition for factor in factors(term) if isinstance(factor, Guard))
    return any(compared_indices(condition) and not is_diagonal(condition) for condition in conditions)


def _as_one_term(value: Expression) -> Expression:
    """Terms that may cancel meet before they join a total. Contractions stay apart, as with `@`."""
    is_plain_sum = isinstance(value, Sum) and not any(map(_is_contraction, value.terms))
    return grouped(value) if is_plain_sum else value


def _is_contraction(term: Expression) -> bool:
    """Whether it multiplies tensors that have different loops."""
    return len({factor.free_loops for factor in factors(term) if any(accesses(factor))} - {frozenset()}) > 1
