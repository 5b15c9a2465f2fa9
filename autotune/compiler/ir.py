"""The loop IR. Integers have 64 bits, reals the kernel's type. A scalar beside a vector is broadcast."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Kind = Literal["int", "real", "bool"]
COMPARISONS = ("<", "<=", "==", "!=")


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: str
    role: Literal["input", "output", "scratch", "local"]
    size: int | None = None
    """Known for scratch, which the caller zeroes once, and for local buffers, which are on the stack."""
    hint: bool = False
    """What it holds changes only the speed, so iterations that share it are still independent."""


@dataclass(frozen=True)
class Const:
    value: int | float
    kind: Kind = "int"


@dataclass(frozen=True)
class Var:
    name: str
    kind: Kind = "int"
    lanes: int = 1


@dataclass(frozen=True)
class Binary:
    """`//` and `%` round down; `and` and `or` skip a scalar right side where the left decides."""

    op: str
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Unary:
    """`flags` takes a load of bytes, and gives a bit for each of the `FLAGS` bytes from there on."""

    op: Literal["not", "as_int", "lowest_bit", "sum", "flags"]
    operand: Expr


@dataclass(frozen=True)
class Select:
    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Load:
    buffer: Buffer
    index: Expr
    lanes: int = 1


@dataclass(frozen=True)
class Lanes:
    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Shuffle:
    left: Expr
    right: Expr
    picks: tuple[int, ...]


Expr = Const | Var | Binary | Unary | Select | Load | Lanes | Shuffle


@dataclass(frozen=True)
class Let:
    """Only a `mutable` variable may be assigned to later."""

    var: Var
    value: Expr
    mutable: bool = False


@dataclass(frozen=True)
class Assign:
    """With `add`, the variable is a sum that nothing reads until its loops end, so passes may reorder it."""

    var: Var
    value: Expr
    add: bool = False


@dataclass(frozen=True)
class Store:
    """An index of `Lanes` scatters, one lane after another."""

    buffer: Buffer
    index: Expr
    value: Expr
    add: bool = False
    lanes: int = 1


@dataclass(frozen=True)
class Clear:
    buffer: Buffer
    index: Expr
    count: Expr


@dataclass(frozen=True)
class Prefetch:
    buffer: Buffer
    index: Expr


@dataclass(frozen=True)
class For:
    var: Var
    start: Expr
    stop: Expr
    body: Body
    step: int = 1
    loop: str | None = None
    """The kernel's loop that this one runs. Passes touch no others."""
    level_size: Expr | None = None
    """For a loop over the positions of a sparse level, how many positions the whole level has."""


@dataclass(frozen=True)
class While:
    condition: Expr
    body: Body


@dataclass(frozen=True)
class If:
    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True)
class Routine:
    """Statements that the printer shows as one line: a search, or the transposition of one block."""

    summary: str
    body: Body


Statement = Let | Assign | Store | Clear | Prefetch | For | While | If | Routine
Body = tuple[Statement, ...]


@dataclass(frozen=True)
class Stage:
    """Each thread runs a stage with its own value of `PART`, and all finish before the next stage starts."""

    title: str
    body: Body
    threads: int = 1


@dataclass(frozen=True)
class Program:
    dtype: str
    buffers: tuple[Buffer, ...]
    stages: tuple[Stage, ...]


FLAGS = 64
PART = Var("part")
TRUE, FALSE = Const(1, "bool"), Const(0, "bool")
ZERO = Const(0.0, "real")


def kind_of(expr: Expr) -> Kind:
    match expr:
        case Const() | Var():
            return expr.kind
        case Binary(op, left):
            return "bool" if op in COMPARISONS else kind_of(left)
        case Unary(op, operand):
            return "int" if op == "as_int" else kind_of(operand)
        case Load(buffer):
            return "real" if buffer.dtype.startswith("float") else "int"
        case Select(_, first) | Shuffle(first):
            return kind_of(first)
        case Lanes(items):
            return kind_of(items[0])


def lanes_of(expr: Expr) -> int:
    match expr:
        case Var() | Load():
            return expr.lanes
        case Binary(_, left, right):
            return max(lanes_of(left), lanes_of(right))
        case Unary(op, operand) if op != "sum":
            return lanes_of(operand)
        case Select(condition, then, otherwise):
            return max(lanes_of(condition), lanes_of(then), lanes_of(otherwise))
        case Lanes(items) | Shuffle(_, _, items):
            return len(items)
    return 1
