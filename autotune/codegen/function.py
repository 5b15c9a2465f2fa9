"""The text of one LLVM function, as it is being written."""

from __future__ import annotations

from itertools import count


class Function:
    def __init__(self, converts_halves: bool = False, masks_bytes: bool = False) -> None:
        self.converts_halves, self.masks_bytes = converts_halves, masks_bytes
        """What the processor has instructions for, as `Cpu` says."""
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

    def branch(self, condition: str, then: str, otherwise: str, metadata: str = "") -> None:
        self.do(f"br i1 {condition}, label %{then}, label %{otherwise}{metadata}")
