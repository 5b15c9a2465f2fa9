"""A loop order to its plain tree: one perfect nest for each term of each statement, with nothing fused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import groupby

from autotune.errors import KernelError
from autotune.language import Format, Kernel
from autotune.language.absence import needed_accesses
from autotune.language.conversions import conversion_type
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
    add,
    compared_indices,
    multiply,
    walk,
)
from autotune.language.extents import Problem
from autotune.language.index import Division, Index
from autotune.language.operators import REDUCERS
from autotune.language.types import TYPES, ElementType
from autotune.language.views import Pad, shapes_through
from autotune.nests import walking
from autotune.nests.identities import with_stored_identity
from autotune.nests.implicit_zeros import skipping_implicit_zeros
from autotune.nests.loop import Extent, Loop
from autotune.nests.shapes import tensor_shape, variable_extent
from autotune.nests.sparsity import format_for, temporary_for
from autotune.nests.tree import Nest, Tree, Update
from autotune.nests.values import ONE, ZERO, Coordinate, Element, IndexTest, Storage, divisor, factors, when
from autotune.ordering import statement_orders
from autotune.ordering.admissible import converted_uses

_ON_TRUTH = {"any": "sum", "all": "prod"}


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

    def add(self) -> None:
        statement, terms = self._statement, self._statement.terms
        if right := with_stored_identity(statement, self._problem):
            self._type, terms = statement.type_of(statement.output.tensor), {frozenset(): right}
        first, *copies = targets = self._targets()
        variables = frozenset(statement.output.loops)
        for summed, term in terms.items():
            self._update(first, "sum", variables | summed, _flattened(term))
        for source, target in zip(targets, copies):
            self._program.nests.append(self._nest(variables, Update(target, "sum", source, self._type)))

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
        if type != self._type:
            storages.insert(0, Storage(self._program.fresh(name), shape, self._type, "temporary", format))
        subscripts = tuple(self._indices[variable] for variable in statement.output.loops)
        return [replace(Element.of(s, subscripts, self._blocks), written=statement.output) for s in storages]

    def _update(self, target: Element, reducer: str, variables: frozenset[str], term: Expression) -> None:
        """Adds the nests that combine the term into the target, over these variables."""
        ours = not self._program.as_written
        parts = _separate_terms(term)
        if parts[1:] and reducer == "sum" and not target.storage.format and ours:
            # A nest for each is quicker than one that merges them.
            for part in parts:
                self._update(target, reducer, variables, part)
        elif reducer == "sum" and (inner := self._sum_within(term, variables)):
            body = multiply(inner.body if factor is inner else factor for factor in factors(term))
            self._update(target, reducer, variables.union(inner.loops), body)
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

    def _reduced(self, reduction: Reduction, term: Expression) -> Element:
        """Adds the nests that compute a reduction within a term, and gives the temporary that holds it."""
        reducer, body, type = reduction.reducer, reduction.body, self._type
        guards = [f for f in factors(body) if isinstance(f, Guard)]
        value = multiply([f for f in factors(body) if not isinstance(f, Guard)] or [ONE])
        if reducer in _ON_TRUTH:
            reducer, value, type = _ON_TRUTH[reducer], Call("!=", (value, ZERO)), TYPES["bool"]
        masks = [
            when(Stored(access))
            for access in needed_accesses(term)
            if access.tensor in self._kernel.sparse_inputs
            and access.free_loops
            and access.free_loops <= reduction.free_loops
            and access not in needed_accesses(body)
        ]
        body = multiply([value, *guards, *masks])
        target = self._temporary(reduction, body, type)
        self._update(target, reducer, reduction.free_loops.union(reduction.loops), body)
        return target

    def _temporary(self, reduction: Reduction, body: Expression, type: ElementType) -> Element:
        variables = list(dict.fromkeys(v for v, _ in self._order if v in reduction.free_loops))
        needed = [self._element(access) for access in needed_accesses(body)]
        return temporary_for(
            self._program.fresh(reduction.reducer),
            {self._indices[variable]: self._variables[variable].extent for variable in variables},
            type,
            needed if REDUCERS[reduction.reducer].skips_absent else [],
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

    runs = groupby(node.terms if isinstance(node, Sum) else [node], is_everywhere)
    return [part for together, run in runs for part in ([add(run)] if together else run)]


def _flattened(node: Expression) -> Expression:
    """Turns guards and quotients into factors."""
    match node:
        case Guard(value, condition):
            return multiply([_flattened(value), *map(when, _conjuncts(condition))])
        case Call("/", (numerator, denominator)):
            return multiply([_flattened(numerator), divisor(_flattened(denominator))])
        case Reduction(reducer, _, body) if not REDUCERS[reducer].skips_absent:
            return node.with_children([_seeing_zeros(body)])
    return node.with_children([_flattened(child) for child in node.children])


def _conjuncts(condition: Expression) -> list[Expression]:
    if isinstance(condition, Call) and condition.operator == "and":
        return [part for argument in condition.arguments for part in _conjuncts(argument)]
    return [_flattened(condition)]


def _seeing_zeros(body: Expression) -> Expression:
    """A body that is zero where it would be absent. Only a guard around the whole of it leaves points out."""
    value, conditions = (body.value, _conjuncts(body.condition)) if isinstance(body, Guard) else (body, [])
    return multiply([Sum((_flattened(value), ZERO)), *map(when, conditions)])
