"""What every knob has: a spelling, a condition, a rewrite, and the values worth trying."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from autotune.codegen.cpu import Cpu
from autotune.errors import KernelError
from autotune.frozen import frozen
from autotune.nests import walking
from autotune.nests.tree import Tree
from autotune.storage.statistics import Statistics
from autotune.storage.value_facts import ValueFacts


class IllegalKnob(KernelError):
    """A knob's condition does not hold."""


@frozen
class PlanningContext:
    """What is known, besides the tree, when a schedule is chosen."""

    cpu: Cpu
    statistics: Mapping[str, Statistics]
    """Of the sparse operands that have data."""
    calls: float = 1
    """How many share the cost of converting an operand."""
    threads: int = 1
    backend: str = "llvm"
    values: ValueFacts | None = None
    """Of the first sparse input, if it is at hand."""

    @property
    def bound(self) -> bool:
        return self.calls != 1


Option = tuple["Knob", ...]
Options = Iterator[Option]


@frozen
class Knob:
    """A departure from the plain order. Its fields are the parts of its value, as in `tile=j:32`."""

    name: ClassVar[str]
    example: ClassVar[Any]
    """A value, whose types say how one is written."""
    unset: ClassVar[Any] = False
    """The value that means the knob is not used."""
    depends_on_values: ClassVar[bool] = False
    """Whether other values on the same pattern may not suit it. A call then does without it."""

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        """Raises `IllegalKnob` if the condition does not hold."""
        return tree

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        """The uses that the search may try, beside none. `tree` has the knobs that run earlier.

        An option may bring other knobs, as slices bring their tile. One that is empty or illegal, or leaves
        the tree as it is, is passed over.
        """
        yield from ()

    @property
    def subject(self) -> object:
        """A schedule may use a knob several times, for different subjects."""
        return None

    def require(self, holds: object, condition: str) -> None:
        if not holds:
            raise IllegalKnob(f"The knob {self.name} does not apply here: {condition}.")

    @property
    def value(self) -> Any:
        parts = tuple(vars(self).values())
        return parts[0] if len(parts) == 1 else parts or True

    @classmethod
    def of(cls, value: Any) -> Self:
        if cls.example is True:
            return cls()
        several_fields = isinstance(cls.example, tuple) and len(cls.example) > 1
        return cls(*value) if several_fields else cls(tuple(value) if isinstance(value, list) else value)  # type: ignore[call-arg]

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """From what follows the `=`. An example with one part stands for any number of such parts."""
        if cls.example is True or not text:
            return cls() if cls.example is True and not text else None
        if isinstance(cls.example, str):
            return cls.of(text.lower())
        parts = [int(p) if p.isascii() and p.isdigit() and len(p) < 9 else p for p in re.split("[:,]", text)]
        kinds = list(map(type, parts))
        if isinstance(cls.example, int):
            return cls.of(parts[0]) if kinds == [int] else None
        wanted = [*map(type, cls.example)] * (len(parts) if len(cls.example) == 1 else 1)
        return cls.of(tuple(parts)) if kinds == wanted else None

    def __str__(self) -> str:
        value = self.value
        shown = ":".join(map(str, value)) if isinstance(value, tuple) else value
        return self.name if value is True else f"{self.name}={shown}"


def vector_bits(tree: Tree, cpu: Cpu) -> int:
    return walking.vector_bits(*tree.nests) or cpu.vector_bits
