"""Which intermediates a forward pass may save, so that the backward pass need not compute them again."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from autotune.frozen import replace
from autotune.language.absence import never_absent
from autotune.language.background import has_absent_background
from autotune.language.expression import Access, Call, Expression, Guard, Stored, rewritten
from autotune.language.formats import Format
from autotune.language.fullness import full_tensors
from autotune.language.kernel import Kernel
from autotune.language.statement import Assignment


def saveable(kernel: Kernel, gradient: Kernel) -> list[str]:
    """Those that the gradient needs, and that lose nothing. A dense array forgets where it is absent."""
    told_from_zero = {
        tensor for statement in gradient.statements for tensor in _outside_divisors(statement.right)
    }
    return [
        tensor
        for tensor, statement in _intermediates(kernel).items()
        if tensor in gradient.intermediates
        and (
            _mask_of(statement, kernel) is not None
            if tensor in statement.formats
            else tensor in full_tensors(kernel) or tensor not in told_from_zero
        )
    ]


def saved_formats(kernel: Kernel, saved: Collection[str]) -> dict[str, Format]:
    return {t: s.formats[t] for t, s in _intermediates(kernel).items() if t in saved and t in s.formats}


def following_saved_patterns(
    statements: Sequence[Assignment], kernel: Kernel, saved: Collection[str]
) -> list[Assignment]:
    """A saved tensor with an input's entries stands for it in conditions, or loops would merge the two."""
    masks = ((_mask_of(s, kernel), tensor) for tensor, s in _intermediates(kernel).items() if tensor in saved)
    twins = {mask: tensor for mask, tensor in masks if mask}

    def followed(node: Expression) -> Expression:
        if isinstance(node, Stored) and node.access.tensor in twins:
            return Stored(replace(node.access, tensor=twins[node.access.tensor]))
        return node

    return [replace(statement, right=rewritten(statement.right, followed)) for statement in statements]


def _intermediates(kernel: Kernel) -> dict[str, Kernel]:
    return {s.output.tensor: s for s in kernel.statements if s.output.tensor in kernel.intermediates}


def _mask_of(statement: Kernel, kernel: Kernel) -> str | None:
    """The sparse input whose very entries the statement's result has."""
    output = statement.output
    match statement.right:
        case Guard(value, Stored(Access(mask, subscripts))) if subscripts == output.subscripts:
            is_same = (
                statement.formats.get(output.tensor) == statement.formats[mask] and mask not in kernel.views
            )
            partial = {*kernel.sparse_inputs, *kernel.views, *kernel.intermediates, *kernel.outputs}
            is_full = never_absent(value, lambda access: access.tensor in partial)
            is_full = is_full and not has_absent_background(value, statement.formats, statement.arithmetic)
            return mask if is_same and is_full and statement.formats[mask].is_csr_or_csc else None
    return None


def _outside_divisors(node: Expression) -> Iterator[str]:
    if isinstance(node, Access):
        yield node.tensor
    for child in node.children[:1] if isinstance(node, Call) and node.operator == "/" else node.children:
        yield from _outside_divisors(child)
