"""A one-dimensional workspace, in which the last level of a sparse output is gathered."""

from __future__ import annotations

from collections.abc import Callable

from autotune.compiler import arithmetic as a
from autotune.compiler.builder import Builder
from autotune.compiler.ir import PART, ZERO, Const, Expr, Load, Unary
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sinks import Sink
from autotune.compiler.lowering.terms import Value
from autotune.language.index import Index

_WORD = 64
_TOP_WORDS = 4


class Workspace(Sink):
    """A dense row of values, and a tree of bitmaps in which each bit marks a nonzero word of the tier below.

    Walking the tree finds the entries in rising order, so nothing is sorted, and leaves all clear again
    at a cost that follows the entries.
    """

    def __init__(self, builder: Builder, index: Index, extent: int, threads: int) -> None:
        self._builder, self._index = builder, index
        self._part = PART if threads > 1 else Const(0)
        # Whole cache lines, so that threads share none.
        self._sizes = [-(-extent // _WORD) * _WORD]
        words = [-(-extent // _WORD)]
        while words[-1] > _TOP_WORDS:
            words.append(-(-words[-1] // _WORD))
        self._top_words = words[-1]
        self._sizes += [-(-count // 8) * 8 for count in words]
        self._buffers = [
            builder.buffer(
                f"workspace.bits{tier}" if tier else "workspace.row",
                "uint64" if tier else builder.real,
                "scratch",
                size * threads,
            )
            for tier, size in enumerate(self._sizes)
        ]

    @property
    def needs_presence(self) -> bool:
        return True

    def _element(self, tier: int, index: Expr) -> Load:
        return Load(self._buffers[tier], a.add(a.multiply(self._part, self._sizes[tier]), index))

    def write(self, value: Value, scope: Scope) -> None:
        builder = self._builder
        with builder.when(value.present):
            index = scope.evaluate(self._index)
            cell = self._element(0, index)
            builder.store(cell.buffer, cell.index, value.masked, add=True)
            with builder.routine("mark it in the workspace's bitmaps"):
                for tier in range(1, len(self._buffers)):
                    bit = a.binary("<<", 1, a.binary("&", index, _WORD - 1))
                    index = builder.let("word", a.binary(">>", index, 6))
                    word = self._element(tier, index)
                    builder.store(word.buffer, word.index, a.binary("|", word, bit))

    def drain(self, append: Callable[[Expr, Expr], None]) -> None:
        with self._builder.loop("word", 0, self._top_words) as word:
            self._drain(len(self._buffers) - 1, word, append)

    def _drain(self, tier: int, index: Expr, append: Callable[[Expr, Expr], None]) -> None:
        builder = self._builder
        element = self._element(tier, index)
        held = builder.declare("bits" if tier else "gathered", element)
        builder.store(element.buffer, element.index, 0 if tier else ZERO)
        if not tier:
            return append(index, held)
        with builder.repeat_while(a.binary("!=", held, 0)):
            below = builder.let("marked", a.add(a.multiply(index, _WORD), Unary("lowest_bit", held)))
            builder.assign(held, a.binary("&", held, a.add(held, -1)))
            self._drain(tier - 1, below, append)
        return None
