"""MLIR text as words and bracketed groups, which holds the custom syntax of any dialect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from autotune.errors import KernelError

_GRAMMAR = r"""
start: _item*
_item: WORD | STRING | MARK | group
!group: "(" _item* ")" | "[" _item* "]" | "{" _item* "}" | "<" _item* ">"
WORD: /[%^][\w$.-]+(#\d+)?/ | /\d+\.\d*[eE][-+]?\d+/ | /[#!@]?[\w$.?]+/
STRING: /@?"(\\.|[^"\\\n])*"/
MARK: /->|[<>]=|[-+*=:,|\/]/
COMMENT.2: /\/\/[^\n]*/ | /\{-#[\s\S]*?#-\}/
%ignore COMMENT
%ignore /\s+/
"""
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_MOST_NESTING = 100


@dataclass(frozen=True, eq=False)
class Group:
    bracket: str
    items: tuple[Item, ...]
    line: int
    depth: int = 1


Item = str | Group


def refusal(line: int, message: str) -> KernelError:
    return KernelError(f"line {line}: {message}")


def group_of(bracket: str, items: Sequence[Item], line: int) -> Group:
    depth = 1 + max((item.depth for item in items if isinstance(item, Group)), default=0)
    if depth > _MOST_NESTING:
        raise refusal(line, f"Brackets are nested past the limit of {_MOST_NESTING}.")
    return Group(bracket, tuple(items), line, depth)


class _Groups(Transformer[Token, list[Item]]):
    def start(self, items: list[Item]) -> list[Item]:
        return items

    def group(self, items: list[Item]) -> Group:
        return group_of(str(items[0]), items[1:-1], line_of(items[0]))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Groups())


def parse_items(text: str) -> list[Item]:
    try:
        return _parser().parse(text)  # type: ignore[return-value]
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise refusal(error.line, "The text ends with a bracket still open.") from None
        found = text[error.pos_in_stream or 0]
        raise refusal(error.line, f"Syntax error at column {error.column}: unexpected {found!r}.") from None


def line_of(item: Item) -> int:
    return getattr(item, "line", 1)


def inside(item: Item | None, bracket: str) -> tuple[Item, ...] | None:
    return item.items if isinstance(item, Group) and item.bracket == bracket else None


def is_word(item: Item | None, prefix: str) -> bool:
    return isinstance(item, str) and item.startswith(prefix)


def split(items: Sequence[Item], separator: str = ",") -> list[list[Item]]:
    parts: list[list[Item]] = [[]]
    for item in items:
        if item == separator:
            parts.append([])
        else:
            parts[-1].append(item)
    return parts if items else []


def after(items: Sequence[Item], word: str) -> Item | None:
    return next((following for item, following in pairwise(items) if item == word), None)


def words(items: Sequence[Item]) -> Iterator[str]:
    for item in items:
        if isinstance(item, Group):
            yield from words(item.items)
        else:
            yield item


def spelled(items: Sequence[Item]) -> str:
    """The items as text that MLIR reads again."""
    return "".join(
        item.bracket + spelled(item.items) + _CLOSERS[item.bracket] if isinstance(item, Group) else f" {item}"
        for item in items
    ).strip()
