"""The text of one LLVM function, as it is being written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from autotune.loops.ir import Buffer


@dataclass(frozen=True)
class Piece:
    """One machine value. A wide vector is several; the last may have more lanes than are `used`."""

    name: str
    element: str
    lanes: int = 1
    used: int = 1

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def constant_vector(element: str, items: Sequence[object]) -> str:
    return f"<{len(items)} x {element}> <{', '.join(f'{element} {item}' for item in items)}>"


def element_type(buffer: Buffer) -> str:
    return {"f32": "float", "f64": "double"}.get(buffer.dtype) or f"i{8 * buffer.element_bytes}"


def suffix(piece: Piece) -> str:
    """The part of an intrinsic's name that gives its type."""
    element = {"float": "f32", "double": "f64"}.get(piece.element, piece.element)
    return element if piece.lanes == 1 else f"v{piece.lanes}{element}"


class Function:
    def __init__(self) -> None:
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.block = ".entry"
        self._numbers = count()

    def value(self, instruction: str) -> str:
        name = f"%.{next(self._numbers)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def allocate(self, type: str) -> str:
        name = f"%.{next(self._numbers)}"
        self.allocations.append(f"  {name} = alloca {type}")
        return name

    def call(self, result: str, name: str, *arguments: object, flags: str = "") -> str:
        """Each argument reads as its type, a space, and its value."""
        spelled = list(map(str, arguments))
        types = (text[: text.index(">") + 1] if text.startswith("<") else text.split()[0] for text in spelled)
        self.declarations[f"declare {result} @{name}({', '.join(types)})"] = None
        instruction = f"call {flags}{result} @{name}({', '.join(spelled)})"
        if result != "void":
            return self.value(instruction)
        self.do(instruction)
        return ""

    def labels(self, *names: str) -> list[str]:
        number = next(self._numbers)
        return [f".{name}{number}" for name in names]

    def start(self, label: str) -> None:
        self.block = label
        self.lines.append(f"{label}:")

    def jump(self, label: str, metadata: str = "") -> None:
        self.do(f"br label %{label}{metadata}")

    def branch(self, condition: str, then: str, otherwise: str) -> None:
        self.do(f"br i1 {condition}, label %{then}, label %{otherwise}")
