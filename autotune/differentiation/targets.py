"""Spells `+=` as a plain sum, so that the values before and after it have a name each."""

from __future__ import annotations

from autotune.differentiation.program import unused_name
from autotune.frozen import replace
from autotune.language.expression import add
from autotune.language.kernel import Kernel
from autotune.language.statement import Assignment


def without_targets(kernel: Kernel) -> tuple[Kernel, dict[str, str]]:
    """The kernel, and by each target's name the new input that takes its value before the addition."""
    before: dict[str, str] = {}
    statements = []
    for statement in kernel.statements:
        output, right = statement.output, statement.right
        if statement.adds:
            before[output.tensor] = unused_name(
                f"{output.tensor}_before", {*kernel.tensors, *before.values()}
            )
            right = add([replace(output, tensor=before[output.tensor]), right])
        statements.append(Assignment(output, right))
    if not before:
        return kernel, before
    text = "; ".join(map(str, statements))
    types = kernel.types | {name: kernel.type_of(target).name for target, name in before.items()}
    changed = kernel.replace(
        expr=text, types=types, outputs=kernel.outputs, matrix=None, dynamic=kernel.dynamic
    )
    return changed, before
