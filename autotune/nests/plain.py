"""A loop order to its plain tree: one perfect nest for each term of each statement, with nothing fused."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from autotune.errors import KernelError
from autotune.language.absence import (
    is_diagonal,
)
from autotune.language.background import hidden_absences, tests_computed_values, worked_through
from autotune.language.expression import (
    Expression,
    walk,
)
from autotune.language.extents import Problem
from autotune.language.types import ElementType
from autotune.nests.flattening import flattened
from autotune.nests.identities import with_stored_identity
from autotune.nests.recurrences import add_recurrence
from autotune.nests.shapes import tensor_shape
from autotune.nests.sparsity import format_for
from autotune.nests.statement import OrderedStatement, Program
from autotune.nests.terms import left_to_right
from autotune.nests.tree import Tree, Update
from autotune.nests.updates import Updates
from autotune.nests.values import (
    Storage,
)
from autotune.ordering.spelling import statement_orders


def plain_tree(problem: Problem, order: Sequence[str], as_written: bool = False) -> Tree:
    """`as_written` is for another compiler: it leaves out what only serves, or only limits, our lowering."""
    program = Program(problem, as_written)
    for kernel, own_order in zip(problem.kernel.statements, statement_orders(problem.kernel, order)):
        if kernel.recurs:
            add_recurrence(program, kernel, own_order)
        else:
            _add(OrderedStatement(program, kernel, own_order))
    return Tree(problem, tuple(program.nests))


def _add(statement: OrderedStatement) -> None:
    kernel, variables = statement.kernel, statement.kernel.output.free_loops
    type, terms = kernel.arithmetic, kernel.terms
    if right := with_stored_identity(kernel, statement.program.problem):
        type, terms = kernel.type_of(kernel.output.tensor), {frozenset(): right}
    updates = Updates(statement, type)
    total = updates.total_type(variables) if kernel.variables else type
    targets = [statement.target(storage) for storage in _storages(statement, type, total)]
    for summed, term in terms.items():
        value = flattened(_worked_through(statement, term, type), variables)
        value = value if summed else left_to_right(value, statement.listed, kernel.adds)
        updates.add(targets[0], "sum", variables | summed, value)
    for source, target in pairwise(targets):
        updates.add_nest(variables, Update(target, "sum", source, type))


def _worked_through(statement: OrderedStatement, term: Expression, type: ElementType) -> Expression:
    if not statement.program.as_written:
        return worked_through(term, statement.kernel.formats, type)
    inputs = statement.program.kernel.sparse_inputs
    worked = worked_through(term, inputs, type)
    # MLIR cannot leave a diagonal's zeros out of a sparse output, so it gets the guard only if it must.
    is_needless = any(map(is_diagonal, walk(worked))) and not any(hidden_absences(term, inputs, type))
    return term if is_needless or tests_computed_values(worked, inputs) else worked


def _storages(statement: OrderedStatement, arithmetic: ElementType, total: ElementType) -> list[Storage]:
    """Where the statement's sums go, and then each place that they are copied to.

    They are copied to be rounded to a narrower type, and to be both returned and fused with a reader.
    """
    program, output, adds = statement.program, statement.kernel.output, statement.kernel.adds
    name, format, shape = (
        output.tensor,
        statement.formats[output],
        tensor_shape(program.problem, output.tensor),
    )
    returned, ours = name in program.kernel.outputs, not program.as_written
    if format and not format.buildable and (ours or not returned):
        if returned:
            raise KernelError(
                f"The output {name} cannot be built in the format {format}. An output's levels must be "
                "ordered and unblocked, and a singleton level must follow a nonunique one."
            )
        format = format_for(shape).permuted(list(dict.fromkeys(format.dimensions)))
    read_later = any(access.tensor == name for access in program.kernel.accesses)
    # A sparse output that no statement reads is narrowed as it is handed over.
    type = arithmetic if format and returned and not read_later and ours else program.kernel.type_of(name)
    storages = [Storage(name, shape, type, "output" if returned else "temporary", format, initialised=adds)]
    if returned and read_later and not format and not adds and ours:
        storages.insert(0, Storage(program.fresh(name), shape, type, "temporary"))
    program.computed[name] = storages[0]
    if {type, total} != {arithmetic}:
        storages.insert(0, Storage(program.fresh(name), shape, total, "temporary", format))
    return storages
