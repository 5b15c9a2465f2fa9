"""What the grammars share: a parser whose errors point at the place."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING

from autotune import forks, limits
from autotune.errors import KernelError

if TYPE_CHECKING:
    from lark import Lark, Token, Tree


@cache
def _parser(grammar: str) -> Lark:
    from lark import Lark

    return Lark(grammar, parser="lalr")


def require_readable(text: str, what: str) -> None:
    limits.require_within(len(text), limits.MAX_TEXT, f"The length of the {what}")
    depths = accumulate((character == "(") - (character == ")") for character in text)
    limits.require_within(max(depths, default=0), limits.MAX_NESTING, f"The nesting of the {what}")


def parse(grammar: str, text: str, what: str, hints: Mapping[str, str] | None = None) -> Tree[Token]:
    """`hints` has advice for symbols that people bring from other languages."""
    # Text that the cache has seen is never parsed again.
    with forks.importing():
        from lark import UnexpectedInput, UnexpectedToken

    require_readable(text, what)
    line = re.sub(r"\s", " ", text)
    try:
        return _parser(grammar).parse(line)
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        place = len(line.rstrip()) if ended else error.pos_in_stream or 0
        found = error.token.value if isinstance(error, UnexpectedToken) else line[place]
        cause = "it ends too soon" if ended else f"unexpected {found!r}"
        hint = f" {hints[found]}" if hints and found in hints else ""
        raise KernelError(
            f"Syntax error in the {what} at column {place + 1}: {cause}.{hint}\n  {line}\n  {' ' * place}^"
        ) from None


def whole_number(digits: str) -> int:
    most = limits.MAX_EXTENT
    if len(digits.lstrip("0")) > len(str(most)) or int(digits[-20:]) > most:
        raise KernelError(f"The number {digits[:24]} is past the limit of {most:,}.")
    return int(digits[-20:])
