"""Makes the cursors that a nest starts from."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from autotune.compiler.lowering.dense_output import row_major
from autotune.compiler.lowering.levels import Tensor
from autotune.compiler.lowering.terms import Add, Cursor, Node, Term, Value, product
from autotune.compiler.plan import Plan
from autotune.language import expression
from autotune.language.index import Index
from autotune.language.views import Pad, shapes_through
from autotune.loops import arithmetic
from autotune.loops.arithmetic import evaluate
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Const


def input_cursor(builder: Builder, plan: Plan, number: int) -> Cursor:
    input = plan.inputs[number]
    shape = plan.problem.shapes[input.access.tensor]
    indices = plan.level_indices(input.access, input.format)
    guards = list(_padding_guards(plan, input.access))
    if input.format is None:
        tensor = Tensor.plain(builder.buffer(input.name, plan.kernel.dtype, "input"), math.prod(shape))
        indices = (row_major(indices, shape),)
    else:
        tensor = Tensor.declare(
            builder, input.name, input.format, shape, plan.kernel.dtype, "input", input.restored_blocks
        )
        # Under a reshape, a level may be reached before the loops that decide the padding are all known.
        levels = zip(indices, input.format.levels) if guards else ()
        guards += [(index, level.size(shape)) for index, level in levels if level.dense]
    needed = [
        (i, bound) for i, bound in guards if i.span(plan.extents)[0] < 0 or i.span(plan.extents)[1] >= bound
    ]
    return Cursor(number, tensor, indices, tuple(dict.fromkeys(needed)))


def scratch_cursor(number: int, buffer: Buffer, element: Index) -> Cursor:
    return Cursor(number, Tensor.plain(buffer, evaluate(buffer.size or Const(0), {})), (element,))


def _padding_guards(plan: Plan, access: expression.Access) -> Iterator[tuple[Index, int]]:
    views = plan.kernel.views.get(access.tensor, ())
    shapes = shapes_through(views, plan.problem.shapes[access.tensor])
    indices = access.subscripts
    for view, below in reversed(list(zip(views, shapes))):
        indices = view.translate(indices)
        if isinstance(view, Pad):
            yield from zip(map(plan.in_loops, indices), below)


def right_side(plan: Plan, cursors: Sequence[Cursor]) -> Node:
    """The sum of the kernel's terms. An access that multiplying out repeats gets a cursor for each place."""
    by_access = {id(access): cursor for access, cursor in zip(plan.kernel.accesses, cursors)}
    taken: list[int] = []

    def node(part: expression.Expression) -> Node:
        match part:
            case expression.Number(value):
                return Value(arithmetic.number(value, plan.kernel.dtype))
            case expression.Product(factors):
                return product([node(factor) for factor in factors])
            case expression.Sum(terms):
                return Add(tuple(map(node, terms)))
        cursor = by_access[id(part)]
        taken.append(len(cursors) + len(taken) if cursor.number in taken else cursor.number)
        return Cursor(taken[-1], cursor.tensor, cursor.indices, cursor.guards)

    terms = []
    for summed, part in plan.kernel.terms.items():
        for piece in part.terms if isinstance(part, expression.Sum) and not plan.output.format else [part]:
            terms.append(Term(node(piece), frozenset(plan.split(list(summed)))))
    return Add(tuple(terms)) if len(terms) > 1 else terms[0]
