"""Results that are nowhere absent, and the guard that would keep one sparse."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache

from autotune.errors import LimitError
from autotune.language.absence import never_absent
from autotune.language.background import has_absent_background, joined
from autotune.language.expression import Guard, Reduction
from autotune.language.kernel import Kernel
from autotune.language.statement import Assignment


def is_full(statement: Kernel, partial: Collection[str]) -> bool:
    """Whether its value is nowhere absent, given the tensors that are absent somewhere."""
    return any(
        never_absent(term, lambda access: access.tensor in partial)
        and not has_absent_background(term, statement.formats, statement.arithmetic)
        for term in statement.terms.values()
    )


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
    return f"{cause} A guard would keep it sparse: {Assignment(output, Guard(statement.right, condition))}"
