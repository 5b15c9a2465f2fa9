"""Reads a format: a name such as `csr` or `bsr(4,4)`, or MLIR's level map."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from autotune.cache import cached
from autotune.errors import KernelError, suggestion
from autotune.frozen import replace
from autotune.language import formats
from autotune.language.formats import Format, LevelFormat
from autotune.language.syntax import parse, whole_number

_GRAMMAR = r"""
start: ("map" "=")? (named | level_map) ("," width)* ","?
named: NAME ("(" INT ("," INT)* ")")?
level_map: names "->" "(" level ("," level)* ")"
names: "(" NAME ("," NAME)* ")"
level: coordinate ":" kind [names]
coordinate: NAME (NAME INT)?
kind: NAME ("[" INT "," INT "]")?
width: NAME "=" INT
NAME: /[A-Za-z_][A-Za-z0-9_]*/
%import common (INT, WS)
%ignore WS
"""
_ATTRIBUTE = re.compile(r"\s*#sparse_tensor\.encoding\s*<\s*\{(.*)\}\s*>\s*", re.DOTALL)
_BY_RANK: dict[str, Callable[[int], Format]] = {
    "csr": lambda rank: formats.CSR,
    "csc": lambda rank: formats.CSC,
    "dcsr": lambda rank: formats.DCSR,
    "dcsc": lambda rank: formats.DCSR.permuted((1, 0)),
    "sparse": lambda rank: formats.of_kinds("compressed"),
    "coo": lambda rank: formats.coo(max(rank, 1)),
    "csf": lambda rank: formats.of_kinds(*["compressed"] * max(rank, 1)),
}
_BY_BLOCK = {"bsr": formats.bsr, "nm": formats.n_out_of_m}
_WIDTH_FIELDS = {"posWidth": "position_width", "crdWidth": "coordinate_width"}
_PROPERTIES = ("nonunique", "nonordered", "soa")


@lru_cache(maxsize=256)
def parse_format(text: str, rank: int) -> Format:
    """`rank` says how many levels `coo` and `csf` have."""
    return cached(("format", text, rank), lambda: _parsed(text, rank))


def _parsed(text: str, rank: int) -> Format:
    # Building the parser takes longer than compiling a small kernel.
    if text in _BY_RANK:
        return _BY_RANK[text](rank)
    if attribute := _ATTRIBUTE.fullmatch(text):
        text = attribute[1]
    children: list[Any] = parse(_GRAMMAR, text, "format").children
    body, *widths = children
    parsed = _named(body, rank) if body.data == "named" else _level_map(body)
    for width in widths:
        parsed = _with_width(parsed, *width.children)
    _check(parsed)
    return parsed


def _known(word: str, choices: Any, what: str) -> str:
    spellings = {choice.lower(): choice for choice in choices}
    if word.lower() not in spellings:
        raise KernelError(f'Unknown {what} "{word}". {suggestion(word, choices)}')
    return spellings[word.lower()]


def _named(tree: Any, rank: int) -> Format:
    word, *numbers = tree.children
    name = _known(word, [*_BY_RANK, *_BY_BLOCK], "format")
    if name in _BY_BLOCK:
        if len(numbers) != 2:
            raise KernelError(f'The format "{name}" takes two numbers, as in "{name}(2,4)".')
        return _BY_BLOCK[name](*map(whole_number, numbers))
    if numbers:
        raise KernelError(f'The format "{name}" takes no numbers.')
    return _BY_RANK[name](rank)


def _level_map(tree: Any) -> Format:
    names, *level_trees = tree.children
    dimensions = [str(name) for name in names.children]
    levels = tuple(_level(level, dimensions) for level in level_trees)
    for dimension, name in enumerate(dimensions):
        parts = [(level.block, level.within_block) for level in levels if level.dimension == dimension]
        block = parts[0][0] if parts else None
        if parts != ([(None, False)] if block is None else [(block, False), (block, True)]):
            raise KernelError(
                f"The format must store {name} once: whole, "
                f'or as "{name} floordiv n" and later "{name} mod n".'
            )
    return Format(levels)


def _level(tree: Any, dimensions: list[str]) -> LevelFormat:
    coordinate, kind_tree, property_names = tree.children
    name, *division = coordinate.children
    if name not in dimensions:
        raise KernelError(
            f"The format stores {name}, which is not among its dimensions ({', '.join(dimensions)})."
        )
    block = whole_number(division[1]) if division else None
    within_block = bool(division) and _known(division[0], ["floordiv", "mod"], "operator") == "mod"
    word, *numbers = kind_tree.children
    kind = _known(word, formats.KINDS, "level kind")
    if (kind == "structured" or numbers) and not (
        kind == "structured" and numbers and within_block and whole_number(numbers[1]) == block
    ):
        raise KernelError('Write a structured level as "j mod 4 : structured[2, 4]", with the same m twice.')
    stated = {
        _known(p, _PROPERTIES, "level property") for p in (property_names.children if property_names else [])
    }
    return LevelFormat(
        dimensions.index(name),
        kind,
        block,
        within_block,
        unique="nonunique" not in stated,
        ordered="nonordered" not in stated,
        soa="soa" in stated,
        group=whole_number(numbers[0]) if numbers else 0,
    )


def _with_width(parsed: Format, word: str, digits: str) -> Format:
    name = _known(word, _WIDTH_FIELDS, "format setting")
    if (bits := whole_number(digits)) not in (0, *formats.WIDTHS):
        raise KernelError(f"{name} is {bits}, but a width is 8, 16, 32 or 64 bits.")
    changes: dict[str, Any] = {_WIDTH_FIELDS[name]: bits}
    return replace(parsed, **changes)


def _check(parsed: Format) -> None:
    for depth, level in enumerate(parsed.levels):
        above = parsed.kinds[:depth]
        if level.block == 0:
            raise KernelError("A block must be at least 1 wide.")
        if level.kind == "structured" and not 0 < level.group <= (level.block or 0):
            raise KernelError(f"A structured level cannot keep {level.group} entries out of {level.block}.")
        if level.kind == "structured" and depth != len(parsed.levels) - 1:
            raise KernelError("A structured level must be the last one.")
        if level.kind == "batch" and set(above) - {"batch"}:
            raise KernelError("Batch levels must come before all others.")
        if level.kind == "singleton" and (not above or parsed.levels[depth - 1].dense):
            raise KernelError("A singleton level must follow a compressed or a singleton one.")
        if level.soa and level.kind != "singleton":
            raise KernelError("Only a singleton level can be soa.")
        if (level.dense or level.kind == "structured") and not (level.unique and level.ordered):
            raise KernelError(f"A {level.kind} level cannot be nonunique or nonordered.")
