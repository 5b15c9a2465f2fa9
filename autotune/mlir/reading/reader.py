"""Lists the operations of a module that could be a kernel, and reads the chosen one."""

from __future__ import annotations

from autotune.errors import KernelError, SeveralOperationsError, located
from autotune.language.kernel import Kernel
from autotune.mlir.names import LOOPS_ATTRIBUTE
from autotune.mlir.reading.builder import build_kernel
from autotune.mlir.reading.constants import is_fill
from autotune.mlir.reading.generic import inputs_and_outputs, read_generic, strings
from autotune.mlir.reading.operations import Operation, parse_module
from autotune.mlir.reading.types import has_encoding

Chain = list[Operation]
"""One operation, or the generics that autotune wrote for the terms of one sum."""


def read_mlir(text: str, name: str, operation: int | str | None = None) -> Kernel:
    """`operation` chooses among several, by its number from 1 or by the name of its function."""
    chains = _chains(parse_module(text))
    if not chains:
        raise KernelError("The file has no linalg.generic, and no named linalg operation, to read.")
    chosen = _choose(chains, operation)
    # Results are stored by the kernel's name, so two operations of one file need two.
    name = f"{name}-{chains.index(chosen) + 1}" if len(chains) > 1 else name
    return build_kernel([read_generic(link) for link in chosen], name)


def _chains(module: Operation) -> list[Chain]:
    """Those on sparse tensors or, if there are none, all."""
    by_last: dict[Operation | None, Chain] = {}
    for operation in module.walk():
        if operation.name.startswith("linalg.") and operation.name not in ("linalg.yield", "linalg.index"):
            with located(f"line {operation.line}"):
                if not is_fill(operation):
                    by_last[operation] = [*by_last.pop(_continued(operation), []), operation]
    chains = list(by_last.values())
    return [chain for chain in chains if any(has_encoding(link.items) for link in chain)] or chains


def _continued(operation: Operation) -> Operation | None:
    loops, (_, outputs) = strings(operation, LOOPS_ATTRIBUTE), inputs_and_outputs(operation)
    earlier = operation.producer(outputs[0][0]) if loops and outputs else None
    return earlier if earlier and strings(earlier, LOOPS_ATTRIBUTE) == loops else None


def _choose(chains: list[Chain], choice: int | str | None) -> Chain:
    wanted = str(choice).removeprefix("@")
    matching = [
        chain
        for number, chain in enumerate(chains, 1)
        if choice is None or wanted in (str(number), chain[0].function)
    ]
    if len(matching) == 1:
        return matching[0]
    titles = [
        f"{number}: {first.name} on line {first.line}" + (first.function and f", in @{first.function}")
        for number, (first, *_) in enumerate(chains, 1)
    ]
    advice = "Choose one with --operation, by its number or its function:" + "".join(
        f"\n  {t}" for t in titles
    )
    if choice is None:
        error = SeveralOperationsError(f"The file has {len(chains)} operations. {advice}")
        error.titles = titles
        raise error
    cause = f"@{wanted} has {len(matching)} operations" if matching else f"There is no operation {choice}"
    raise KernelError(f"{cause}. {advice}")
