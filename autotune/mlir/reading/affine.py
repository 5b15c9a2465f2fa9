"""Reads an `affine_map`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autotune.errors import KernelError
from autotune.frozen import frozen
from autotune.language.index import Index
from autotune.language.syntax import parse, whole_number
from autotune.mlir.reading.syntax import Item, spelled

_GRAMMAR = r"""
start: "affine_map" "<" names ("[" "]")? "->" "(" (sum ("," sum)*)? ")" ">"
names: "(" (NAME ("," NAME)*)? ")"
?sum: product | sum "+" product -> add | sum "-" product -> subtract
?product: factor | product "*" factor -> multiply | product NAME factor -> divide
?factor: NAME -> loop | INT -> constant | "-" factor -> negate | "(" sum ")"
NAME: /[A-Za-z_][\w$.]*/
%import common (INT, WS)
%ignore WS
"""
_MOST_OPERATORS = 400


@frozen
class AffineMap:
    names: tuple[str, ...]
    results: tuple[Index, ...]
    """In terms of `dimension(0)`, `dimension(1)` and so on, since each map has names of its own."""


def dimension(number: int) -> str:
    return f"d{number}"


def parse_map(items: Sequence[Item]) -> AffineMap:
    text = spelled(items)
    if sum(map(text.count, "+-* ")) > _MOST_OPERATORS:
        raise KernelError("An indexing map is too long to read.")
    children: list[Any] = parse(_GRAMMAR, text, "indexing map").children
    names = tuple(map(str, children[0].children))
    if len(set(names)) < len(names):
        raise KernelError(f"{text} names a loop twice.")
    return AffineMap(names, tuple(_index(result, names) for result in children[1:]))


def _index(tree: Any, names: tuple[str, ...]) -> Index:
    match tree.data, [child if isinstance(child, str) else _index(child, names) for child in tree.children]:
        case "loop", [str(name)] if name in names:
            return Index.of(dimension(names.index(name)))
        case "loop", [name]:
            raise KernelError(f"An indexing map uses {name}, which is not among its loops.")
        case "constant", [str(digits)]:
            return Index((), whole_number(digits))
        case "negate", [Index() as operand]:
            return operand * -1
        case "add", [Index() as left, Index() as right]:
            return left + right
        case "subtract", [Index() as left, Index() as right]:
            return left + right * -1
        case "multiply", [Index() as left, Index() as right] if not (left.terms and right.terms):
            return left * right.constant if left.terms else right * left.constant
        case "divide", [_, operator, _]:
            raise KernelError(f"An indexing map uses {operator}, but a subscript here is a sum of loops.")
    raise KernelError("An indexing map multiplies two loops, which is not affine.")
