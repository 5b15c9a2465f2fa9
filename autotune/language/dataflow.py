"""How tensors pass between a kernel's statements: inputs, outputs, and the formats of intermediates."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence

from autotune.errors import KernelError, suggestion
from autotune.frozen import replace
from autotune.language.absence import listed_loops, needed_accesses
from autotune.language.background import worked_through
from autotune.language.equations import pattern_of
from autotune.language.expression import Access, Sum, add
from autotune.language.formats import Format, of_kinds
from autotune.language.scatter import with_scatter_spelled_out
from autotune.language.statement import Assignment
from autotune.language.terms import by_reductions
from autotune.language.types import ElementType


def check_definitions(statements: Sequence[Assignment]) -> None:
    """Each statement names a new tensor, and each tensor has one rank."""
    first_use: dict[str, Access] = {}
    assigned = set()
    for statement in statements:
        tensor = statement.output.tensor
        if tensor in assigned:
            raise KernelError(f"{tensor} is assigned twice. Give each statement a new tensor.")
        if tensor in first_use:
            raise KernelError(
                f"{tensor} is read before the statement that assigns it. Move that one up, or rename it."
            )
        assigned.add(tensor)
        if computed := [lookup for lookup in statement.lookups if lookup.array in assigned]:
            raise KernelError(
                f"{computed[0]} is a subscript, but {computed[0].array} is computed. An index array must be "
                "an input, so that it can be checked. Compute it in a call of its own."
            )
        for access in (statement.output, *statement.uses):
            first = first_use.setdefault(access.tensor, access)
            if len(first.subscripts) != len(access.subscripts):
                raise KernelError(f"{access.tensor} has two ranks: it is indexed {first} and {access}.")


def inputs_of(statements: Sequence[Assignment]) -> tuple[str, ...]:
    """By first appearance. The target of a += follows its statement's other operands."""
    assigned = {statement.output.tensor for statement in statements}
    found = []
    for statement in statements:
        found += [access.tensor for access in statement.uses if access.tensor not in assigned]
        if statement.adds:
            found.append(statement.output.tensor)
    return tuple(dict.fromkeys(found))


def index_arrays_of(statements: Sequence[Assignment]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(lookup.array for statement in statements for lookup in statement.lookups))


def outputs_of(statements: Sequence[Assignment], listed: object = None) -> tuple[str, ...]:
    """In the order of their statements: those listed, or else those that nothing reads, and any += target."""
    assigned = [statement.output.tensor for statement in statements]
    if listed is None:
        read = {a.tensor for s in statements for a in s.accesses if a.tensor != s.output.tensor}
        listed = [tensor for tensor in assigned if tensor not in read]
    if not listed or not isinstance(listed, list | tuple) or not all(isinstance(t, str) for t in listed):
        raise KernelError(f"outputs must be a list of one name or more, such as {json.dumps(assigned[-1:])}.")
    for tensor in listed:
        if tensor not in assigned:
            raise KernelError(
                f'outputs names "{tensor}", which no statement assigns. {suggestion(tensor, assigned)}'
            )
    return tuple(s.output.tensor for s in statements if s.adds or s.output.tensor in listed)


def inferred_format(statement: Assignment, formats: Mapping[str, Format], type: ElementType) -> Format | None:
    """A format for the statement's tensor, if sparse operands list two or more of its loops in every term."""
    statement = with_scatter_spelled_out(statement)
    output = statement.output
    parts = by_reductions(statement.right, statement.summed_loops).values()
    right = add(worked_through(part, formats, type) for part in parts)
    sparse = {tensor for tensor, format in formats.items() if format.sparse}
    terms = right.terms if isinstance(right, Sum) else (right,)
    if any(len(listed_loops(t, lambda a: a.tensor in sparse) & output.free_loops) < 2 for t in terms):
        return None
    needed = needed_accesses(right)
    for access in (*needed, *statement.accesses):
        format = formats.get(access.tensor)
        same_shape = access.subscripts == output.subscripts and format and format.rank == len(output.loops)
        if format and same_shape and format.buildable and not format.pads:
            # Only a needed operand is sure to have as many entries as the result.
            return format if access in needed else replace(format, position_width=0)
    return of_kinds("dense", *["compressed"] * (len(output.loops) - 1))


def recurrence_format(
    statement: Assignment, sparse_inputs: Collection[str], formats: Mapping[str, Format]
) -> Format | None:
    """One that follows the input whose entries a matrix or a higher tensor takes, if there is one."""
    loops = statement.output.loops
    if len(loops) < 2 or not (pattern := pattern_of(statement, sparse_inputs)):
        return None
    dimensions = dict.fromkeys(formats[pattern.input.tensor].dimensions)
    format = of_kinds("dense", *["compressed"] * (len(loops) - 1))
    return format.permuted([loops.index(pattern.input.loops[dimension]) for dimension in dimensions])
