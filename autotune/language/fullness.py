"""Results that are nowhere or seldom absent, and the guard that would keep one sparse."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache

from autotune.errors import LimitError
from autotune.language.absence import never_absent
from autotune.language.background import has_absent_background, joined
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Reduction,
    accesses,
    compared_indices,
    walk,
)
from autotune.language.kernel import Kernel


def is_full(statement: Kernel, partial: Collection[str]) -> bool:
    """Whether its value is nowhere absent, given the tensors that are absent somewhere."""
    return any(_is_everywhere(term, statement, partial) for term in statement.terms.values())


def _is_everywhere(value: Expression, statement: Kernel, partial: Collection[str]) -> bool:
    is_present = never_absent(value, lambda access: access.tensor in partial)
    return is_present and not has_absent_background(value, statement.formats, statement.arithmetic)


@lru_cache(maxsize=1024)
def full_tensors(kernel: Kernel) -> dict[str, str]:
    """The tensors that a kernel computes at every point, each with advice for when it does not fit."""
    partial, full = {*kernel.sparse_inputs, *kernel.views}, {}
    for statement in kernel.statements:
        if is_full(statement, partial):
            full[statement.output.tensor] = _advice(statement, kernel.sparse_inputs)
        else:
            partial.add(statement.output.tensor)
    return full


def least_entries(kernel: Kernel, tensor: str, shape: Sequence[int], entries: Callable[[str], int]) -> int:
    """A lower bound on the entries of a sparse result. `entries` counts those of a sparse input."""
    points = math.prod(shape)
    if tensor in full_tensors(kernel):
        return points
    if tensor not in (guarded := _guarded_tensors(kernel)):
        return 0
    loops, gaps = guarded[tensor]
    extents = dict(zip(loops, shape))
    return max(0, points - sum(_most_points(gap, extents, entries) for gap in gaps))


@lru_cache(maxsize=1024)
def _guarded_tensors(kernel: Kernel) -> dict[str, tuple[tuple[str, ...], list[Expression]]]:
    """The tensors that are full but for a guard whose `_gaps` are known, with their loops and those gaps."""
    partial, found = {*kernel.sparse_inputs, *kernel.views, *kernel.intermediates, *kernel.outputs}, {}
    counted = {*kernel.sparse_inputs} - {*kernel.views}
    for statement in kernel.statements:
        term = statement.terms.get(frozenset())
        if not (isinstance(term, Guard) and _is_everywhere(term.value, statement, partial)):
            continue
        if (gaps := _gaps(term.condition, statement, counted)) is not None:
            found[statement.output.tensor] = statement.output.loops, gaps
    return found


def _gaps(condition: Expression, statement: Kernel, counted: Collection[str]) -> list[Expression] | None:
    """It fails only where one of these accesses has an entry, or one of these comparisons fails."""
    if isinstance(condition, Call) and condition.operator == "and":
        left, right = (_gaps(side, statement, counted) for side in condition.arguments)
        return None if left is None or right is None else left + right
    if isinstance(condition, Call) and (sides := compared_indices(condition)):
        of_two_loops = all(side.bare for side in sides) and len(condition.free_loops) == 2
        return [condition] if of_two_loops and condition.operator != "==" else None
    read = list(dict.fromkeys(accesses(condition)))
    if any(compared_indices(node) for node in walk(condition)):
        return None
    if not all(
        access.tensor in counted and all(index.bare for index in access.subscripts) for access in read
    ):
        return None
    holds_elsewhere = has_absent_background(
        Call("not", (condition,)), statement.formats, statement.arithmetic
    )
    return list(read) if holds_elsewhere else None


def _most_points(gap: Expression, extents: Mapping[str, int], entries: Callable[[str], int]) -> int:
    repeats = math.prod(extent for loop, extent in extents.items() if loop not in gap.free_loops)
    if isinstance(gap, Access):
        return repeats * entries(gap.tensor)
    assert isinstance(gap, Call)
    short, long = sorted(extents[loop] for loop in gap.free_loops)
    return repeats * (short if gap.operator == "!=" else short * long - short * (short - 1) // 2)


@contextmanager
def advising(kernel: Kernel, tensor: str) -> Iterator[None]:
    """Adds the advice to a refusal to make room for the tensor."""
    try:
        yield
    except LimitError as error:
        if advice := full_tensors(kernel).get(tensor):
            error.args = (f"{error} {advice}",)
        raise


def _advice(statement: Kernel, sparse_inputs: Collection[str]) -> str:
    output = statement.output
    cause = f"{output.tensor} has a value at every point."
    sparse = [access for access in statement.accesses if access.tensor in sparse_inputs]
    masks = [access for access in sparse if access.free_loops == output.free_loops]
    if not (condition := joined("or", masks) or joined("and", sparse)):
        return cause
    if others := tuple(sorted(condition.free_loops - output.free_loops)):
        condition = Reduction("any", others, condition)
    if len(condition.free_loops) < 2:
        return cause
    # The right side is left out, since inferring its types may have changed how the user wrote it.
    return f"{cause} A guard would keep it sparse: {output} = (...) if {condition}"
