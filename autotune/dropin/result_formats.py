"""Whether a result that was given no format is sparse, and in which format."""

from __future__ import annotations

from collections.abc import Collection
from itertools import permutations

from autotune.language import formats
from autotune.language.absence import absence_causes, absent_without, is_diagonal
from autotune.language.background import worked_through
from autotune.language.dataflow import recurrence_format
from autotune.language.expression import Access, Expression, PointsTo, Reduction
from autotune.language.formats import Format
from autotune.language.fullness import is_full
from autotune.language.kernel import Kernel

_Links = frozenset[tuple[str, ...]]
"""Pairs of loops, each both ways round."""


def with_result_formats(kernel: Kernel) -> Kernel:
    """With a format for each output that is sparse by the rule of `_is_sparse`, unless it was given one."""
    for number, tensor in enumerate([statement.output.tensor for statement in kernel.statements]):
        is_free = tensor in kernel.outputs and tensor not in (
            *kernel.formats,
            *kernel.stated_dense,
            *kernel.inputs,
        )
        if is_free and (format := _format_of(kernel.statements[number])):
            kernel = kernel.replace(formats=kernel.formats | {tensor: format})
    return kernel


def _format_of(statement: Kernel) -> Format | None:
    if statement.recurs:
        return recurrence_format(statement.written[0], statement.sparse_inputs, statement.formats)
    output = statement.output
    sparse = {a: statement.formats[a.tensor] for a in statement.accesses if a.tensor in statement.formats}
    within = [a for a in sparse if len(a.loops) == len(a.subscripts) and a.free_loops <= output.free_loops]
    if (
        len(output.loops) < 2
        or not (sparse or statement.lookups)
        or not _is_sparse(statement, sparse, within)
    ):
        return None
    for access in within:
        format, loops = sparse[access], [index.bare for index in access.subscripts]
        if set(loops) == output.free_loops and format.buildable and not format.pads:
            # In the operand's own order, so that neither needs converting.
            return format.permuted([output.loops.index(loops[d] or "") for d in format.dimensions])
    if len(output.loops) > 2:
        return formats.of_kinds(*["compressed"] * len(output.loops))
    if statement.lookups:
        return formats.CSR
    if all(format.kinds[0] == "compressed" for format in sparse.values()):
        return formats.DCSR
    return (
        formats.CSC if all(format.levels == formats.CSC.levels for format in sparse.values()) else formats.CSR
    )


def _is_sparse(statement: Kernel, sparse: Collection[Access], within: Collection[Access]) -> bool:
    """If all operands are and it is somewhere absent, or if sparse factors mask or join it in every term."""
    if all(access in sparse for access in statement.accesses if access.subscripts):
        return not is_full(statement, statement.formats)
    wanted = frozenset(permutations(statement.output.loops, 2))
    terms = (
        worked_through(term, statement.formats, statement.arithmetic) for term in statement.terms.values()
    )
    return all(absent_without(term, within.__contains__) or wanted <= _links(term, sparse) for term in terms)


def _links(node: Expression, sparse: Collection[Access]) -> _Links:
    """The loops that a chain of sparse factors joins. A window, as in `I[i+p]`, joins none."""
    if isinstance(node, Access):
        joins = node in sparse and all(index.lookup or len(index.loops) < 2 for index in node.subscripts)
        return frozenset(permutations(node.loops, 2) if joins else ())
    if is_diagonal(node) or isinstance(node, PointsTo):
        return frozenset(permutations(node.free_loops, 2))
    by_child = {id(child): _links(child, sparse) for child in node.children}
    links = _Links().union(
        *(frozenset.intersection(*(by_child[id(child)] for child in group)) for group in absence_causes(node))
    )
    for loop in {first for first, _ in links}:
        links = links.union(permutations([second for first, second in links if first == loop], 2))
    bound = node.loops if isinstance(node, Reduction) else ()
    return frozenset(link for link in links if set(link).isdisjoint(bound))
