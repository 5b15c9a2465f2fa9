"""The loop IR. A scalar beside a vector is broadcast.

A type is "index", a 64-bit integer that never overflows, or a name in `TYPES`. Conditions are "bool".
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from autotune.frozen import frozen
from autotune.language.operators import OPERATORS
from autotune.language.types import TYPES, ElementType

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_GIVING_TRUTH = {"bit", *(name for name, row in OPERATORS.items() if row.gives_truth)}
_INDEX_ARRAYS = ("uint8", "uint16", "uint32", "uint64")
Role = Literal["input", "output", "scratch", "local"]


@frozen
class Buffer:
    name: str
    dtype: str
    """A name in `TYPES`, or "uint8" to "uint64" for an array of indices."""
    role: Role
    size: Expr | None = None
    """Known for scratch, which the caller zeroes once, and for local buffers, which are on the stack."""
    hint: bool = False
    """What it holds changes only the speed, so iterations that share it are still independent."""
    recurs: bool = False
    """Only loops that run `in_turn` read what their other iterations wrote to it."""
    decodes: bool = False
    """A small table of values. Its codes need not lie where the entries' coordinates do."""

    @property
    def type(self) -> str:
        """What a load from it gives."""
        return "index" if self.dtype in _INDEX_ARRAYS else self.dtype

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.dtype) if self.type == "index" else TYPES[self.dtype].numpy

    @property
    def element_bytes(self) -> int:
        return self.numpy.itemsize if self.type == "index" else TYPES[self.dtype].size


@frozen
class Const:
    value: int | float | complex
    type: str = "index"


@frozen
class Var:
    """Its name is its identity."""

    name: str
    type: str = "index"
    lanes: int = 1


@frozen
class Binary:
    """A row of `OPERATORS`, `-`, or on indices one of `& | << >> bit`. Both sides have one type.

    `bit` tells whether the left side has that bit set.
    `//` and `%` round down. `and` and `or` skip a scalar right side where the left decides.
    """

    op: str
    left: Expr
    right: Expr


@frozen
class Unary:
    """A row of `OPERATORS`, `lowest_bit`, or `flags`.

    `flags` takes a load of bytes, and gives an index with a bit for each of the `FLAGS` bytes from there on.
    """

    op: str
    operand: Expr


@frozen
class Cast:
    operand: Expr
    type: str


@frozen
class Reduce:
    """Combines the lanes of a vector by a row of `REDUCERS`, in any order."""

    reducer: str
    operand: Expr


@frozen
class Select:
    condition: Expr
    then: Expr
    otherwise: Expr


@frozen
class Load:
    buffer: Buffer
    index: Expr
    lanes: int = 1


@frozen
class Lanes:
    items: tuple[Expr, ...]


@frozen
class Shuffle:
    left: Expr
    right: Expr
    picks: tuple[int, ...]


Expr = Const | Var | Binary | Unary | Cast | Reduce | Select | Load | Lanes | Shuffle


@frozen
class Let:
    """Only a `mutable` variable may be assigned to later."""

    var: Var
    value: Expr
    mutable: bool = False


@frozen
class Assign:
    """With `combine`, a row of `REDUCERS`, it updates a total. Passes may reorder such updates."""

    var: Var
    value: Expr
    combine: str | None = None
    share: tuple[str, ...] = ()
    """Within a pass, names the partial total that this update is about to be given."""


@frozen
class Store:
    """It converts the value to the buffer's type. An index of `Lanes` scatters, one lane after another."""

    buffer: Buffer
    index: Expr
    value: Expr
    combine: str | None = None
    lanes: int = 1
    nontemporal: bool = False
    """It bypasses the caches, if its address turns out to be aligned."""


@frozen
class Clear:
    buffer: Buffer
    index: Expr
    count: Expr


@frozen
class Prefetch:
    buffer: Buffer
    index: Expr


@frozen
class For:
    var: Var
    start: Expr
    stop: Expr
    body: Body
    step: int = 1
    loop: str | None = None
    """The kernel's loop that this one runs. Passes touch no others."""
    in_turn: bool = False
    """Its iterations read what earlier ones wrote."""
    level_size: Expr | None = None
    """For a loop over the positions of a sparse level, how far they may be read: most often to its end."""
    tile: int = 0
    """Asks for strips of this many iterations, which run in the lanes of vectors."""
    jam: int = 0
    """Asks for this many iterations to share the loops inside."""
    accumulators: int = 1
    """Asks for this many successive entries to add to different sums."""
    prefetch: int = 0
    """Asks for the rows that its iterations pick to be fetched this many iterations ahead."""
    stream: int = 0
    """Asks for the level's own arrays to be fetched this many elements ahead."""


@frozen
class While:
    condition: Expr
    body: Body
    loop: str | None = None
    """The kernel's loop that this one runs, if it is no search."""


@frozen
class If:
    condition: Expr
    body: Body
    otherwise: Body = ()


@frozen
class Routine:
    """Statements that the printer shows as one line: a search, or the transposition of one block."""

    summary: str
    body: Body


Statement = Let | Assign | Store | Clear | Prefetch | For | While | If | Routine
Body = tuple[Statement, ...]


@frozen
class Rounds:
    """Runs a stage several times. The first element of each buffer counts."""

    count: Buffer
    number: Buffer
    """It is set before each round, from 0 on."""


@frozen
class Stage:
    """Each thread runs a stage with its own value of `PART`, and all finish before the next stage starts."""

    title: str
    body: Body
    threads: int = 1
    phase: int = 0
    """Each phase has an entry point of its own, so that the caller can act between them."""
    is_rare: bool = False
    """It is not worth the time to optimise."""
    vector_bits: int = 0
    """The width of its vectors. A stage that no pass will see may leave it to the emitter, with 0."""
    nontemporal: bool = False
    """Asks for its stores to outputs to bypass the caches, where they can."""
    rounds: Rounds | None = None


@frozen
class Program:
    buffers: tuple[Buffer, ...]
    stages: tuple[Stage, ...]
    extents: tuple[Var, ...] = ()
    """Those that are read at run time. Every stage may use them."""

    @property
    def parameters(self) -> tuple[Buffer, ...]:
        """The buffers that the caller supplies."""
        return tuple(buffer for buffer in self.buffers if buffer.role != "local")

    @property
    def phases(self) -> range:
        return range(max((stage.phase for stage in self.stages), default=0) + 1)


FLAGS = 64
PART = Var("part")
TRUE, FALSE = Const(1, "bool"), Const(0, "bool")


def element(type: str) -> ElementType:
    return TYPES["i64" if type == "index" else type]


def type_of(expr: Expr) -> str:
    match expr:
        case Var() | Const() | Cast():
            return expr.type
        case Binary():
            return "bool" if expr.op in _GIVING_TRUTH else type_of(expr.left)
        case Load():
            return expr.buffer.type
        case Unary("flags"):
            return "index"
        case Unary():
            return "bool" if expr.op in _GIVING_TRUTH else type_of(expr.operand)
        case Select(_, first) | Shuffle(first) | Reduce(_, first):
            return type_of(first)
        case Lanes(items):
            return type_of(items[0])


def lanes_of(expr: Expr) -> int:
    match expr:
        case Var() | Load():
            return expr.lanes
        case Const() | Reduce():
            return 1
        case Binary():
            return max(lanes_of(expr.left), lanes_of(expr.right))
        case Unary() | Cast():
            return lanes_of(expr.operand)
        case Select(condition, then, otherwise):
            return max(lanes_of(condition), lanes_of(then), lanes_of(otherwise))
        case Lanes(items) | Shuffle(_, _, items):
            return len(items)
