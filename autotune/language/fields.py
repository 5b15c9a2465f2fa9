"""Reads the values that a kernel's keys hold: text, tables, formats, views and sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from autotune import limits
from autotune.errors import KernelError, located, suggestion
from autotune.language.expression import Access
from autotune.language.format_parser import parse_format
from autotune.language.formats import Format
from autotune.language.views import View, parse_views

_ADVICE_BY_RANK = ("leave it out of the formats", 'use "sparse"', 'use "csr" or "coo"', 'use "csf" or "coo"')


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise KernelError(f"{what} must be text, not {value!r}.")
    return value


def table(value: object, what: str, noun: str, known: Sequence[str]) -> Mapping[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise KernelError(f"{what} must be a table by {noun} name, not {value!r}.")
    for key in value:
        require_known(key, what, noun, known)
    return value


def require_known(name: object, what: str, noun: str, known: Sequence[str]) -> None:
    if name not in known:
        raise KernelError(
            f'{what} names "{name}", which is no {noun} of the expression. {suggestion(str(name), known)}'
        )


def views(steps: object, use: Access) -> tuple[View, ...]:
    with located(f"The view of {use.tensor}"):
        chain = parse_views(steps)
        if chain and chain[-1].ranks[1] != len(use.subscripts):
            raise KernelError(f"It has {chain[-1].ranks[1]} dimensions, but is indexed {use}.")
    return chain


def is_dense(spelling: object) -> bool:
    return isinstance(spelling, str) and spelling.strip().lower() == "dense"


def format(spelling: object, use: Access, chain: Sequence[View]) -> Format | None:
    """None for "dense"."""
    what = f"The format of {use.tensor}"
    rank = chain[0].ranks[0] if chain else len(use.subscripts)
    if isinstance(spelling, Format):
        parsed = spelling
    elif is_dense(text(spelling, what)):
        return None
    else:
        with located(what):
            parsed = parse_format(str(spelling), rank)
    if parsed.rank != rank:
        has = f"is stored with rank {rank}" if chain else f"is indexed {str(use).removeprefix(use.tensor)}"
        raise KernelError(
            f'{use.tensor} {has}, but the format "{spelling}" has {parsed.rank} '
            f"{'dimension' if parsed.blocked else 'level'}{'s' * (parsed.rank != 1)}. "
            f"For {rank}, {_ADVICE_BY_RANK[min(rank, 3)]}."
        )
    return parsed


def size(value: Any, loop: str) -> int:
    if isinstance(value, str) and value.strip().isdigit():
        raise KernelError(f"The size of {loop} is the text {value!r}. Write it without quotes.")
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < 1:
        raise KernelError(f"The size of {loop} is {value!r}, but must be a whole number, at least 1.")
    limits.require_within(int(value), limits.MAX_EXTENT, f"The extent of {loop}")
    return int(value)


def with_dotted_keys(value: object) -> object:
    """TOML reads `S.j = 32` as a table S that holds j."""
    if not isinstance(value, Mapping):
        return value
    flat: dict[str, object] = {}
    for key, inner in value.items():
        flat |= {f"{key}.{k}": v for k, v in inner.items()} if isinstance(inner, Mapping) else {key: inner}
    return flat
