"""A module's text as it is written: where its words and brackets are, and edits to it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise

from lark import Token

from autotune.frozen import frozen
from autotune.mlir.reading.syntax import Group, Item, parse_items

_GAP = re.compile(r"(?:\s|//[^\n]*|\{-#[\s\S]*?#-\})*")


@dataclass(eq=False)
class Piece:
    """A word, or a bracketed group, whose `word` is its opening bracket. Aliases are not expanded."""

    word: str
    start: int
    end: int
    parent: Piece | None
    parts: list[Piece] = field(default_factory=list)

    @property
    def siblings(self) -> list[Piece]:
        return self.parent.parts if self.parent else [self]

    def split(self, separator: str = ",") -> list[list[Piece]]:
        return split_pieces(self.parts, separator)


def split_pieces(pieces: Sequence[Piece], separator: str = ",") -> list[list[Piece]]:
    cuts = [-1, *(place for place, piece in enumerate(pieces) if piece.word == separator), len(pieces)]
    return [list(pieces[start + 1 : end]) for start, end in pairwise(cuts) if start + 1 < end]


@frozen
class Edit:
    start: int
    end: int
    text: str

    @staticmethod
    def replacing(pieces: Sequence[Piece], text: str) -> Edit:
        return Edit(pieces[0].start, pieces[-1].end, text)

    @staticmethod
    def inserting(position: int, text: str) -> Edit:
        return Edit(position, position, text)


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self._words: dict[int | None, Piece] = {}
        top = Piece("", 0, len(text), None)
        self._place(parse_items(text), top, 0)
        triples = zip(top.parts, top.parts[1:], top.parts[2:])
        self._aliases = {name.word: value for name, equals, value in triples if equals.word == "="}
        prefixes = ("%pin" + "_" * length for length in count())
        self.fresh_prefix = next(prefix for prefix in prefixes if prefix not in text)
        """No value of the module has a name that starts with this."""

    def piece_of(self, word: Item) -> Piece:
        """`word` comes from `parse_module` of the same text."""
        assert isinstance(word, Token)
        return self._words[word.start_pos]

    def resolved(self, piece: Piece) -> Piece:
        """The first piece of what an alias stands for; any other piece as it is."""
        for _ in self._aliases:
            if not (piece.word.startswith("#") and piece.word in self._aliases):
                break
            piece = self._aliases[piece.word]
        return piece

    def of(self, pieces: Sequence[Piece]) -> str:
        return self.text[pieces[0].start : pieces[-1].end]

    def indent_at(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip())]

    def edited(self, edits: Iterable[Edit], within: Piece | None = None) -> str:
        """The whole text, or one piece of it, with edits that do not overlap."""
        position, end = (within.start, within.end) if within else (0, len(self.text))
        parts = []
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            parts += [self.text[position : edit.start], re.sub(r"\r?\n", self.newline, edit.text)]
            position = edit.end
        return "".join([*parts, self.text[position:end]])

    def _place(self, items: Sequence[Item], parent: Piece, position: int) -> int:
        """The parser keeps the positions of words only, so a bracket is what follows the last gap."""
        for item in items:
            start = self._after_gap(position)
            if isinstance(item, Group):
                piece = Piece(item.bracket, start, start, parent)
                piece.end = self._after_gap(self._place(item.items, piece, start + 1)) + 1
            else:
                piece = self._words[start] = Piece(str(item), start, start + len(item), parent)
            parent.parts.append(piece)
            position = piece.end
        return position

    def _after_gap(self, position: int) -> int:
        gap = _GAP.match(self.text, position)
        return gap.end() if gap else position
