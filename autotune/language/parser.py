"""Reads `C[i,j] = A[i,k] * B[k,j]`, and einsum strings."""

import math
import re
from string import ascii_uppercase
from typing import Any

from autotune import limits
from autotune.errors import KernelError
from autotune.language.expression import Access, Expression, Number, add, multiply, negate
from autotune.language.index import Index
from autotune.language.syntax import parse, whole_number

_GRAMMAR = r"""
start: access "=" sum
sum: product (SIGN product)*
product: signed ("*" signed)*
signed: SIGN* (access | number | "(" sum ")")
number: NUMBER
access: NAME "[" (subscript ("," subscript)*)? "]"
subscript: SIGN? multiple (SIGN multiple)*
multiple: NAME | INT | INT "*" NAME | NAME "*" INT
SIGN: "+" | "-"
NAME: /[A-Za-z_][A-Za-z0-9_]*/
%import common (INT, NUMBER, WS)
%ignore WS
"""
_EINSUM = re.compile(r"([A-Za-z,]*)->([A-Za-z]*)")


def parse_assignment(text: str) -> tuple[Access, Expression]:
    """The output and the right side."""
    if "->" in text and "[" not in text:
        text = _spell_out_einsum(text)
    output, right = parse(_GRAMMAR, text, "expression").children
    return _access(output), _expression(right)


def _spell_out_einsum(text: str) -> str:
    match = _EINSUM.fullmatch("".join(text.split()))
    if not match:
        raise KernelError(f"{text!r} is no einsum string. Use letters and commas, as in ik,kj->ij.")
    inputs = match[1].split(",")
    limits.require_within(len(inputs), len(ascii_uppercase) - 1, "The number of operands in an einsum string")
    factors = (f"{name}[{','.join(letters)}]" for name, letters in zip(ascii_uppercase, inputs))
    return f"Z[{','.join(match[2])}] = {' * '.join(factors)}"


def _signed(children: list[Any]) -> list[tuple[int, Any]]:
    """Each subtree, with the sign that the tokens before it come to."""
    sign, found = 1, []
    for child in children:
        if isinstance(child, str):
            sign *= -1 if child == "-" else 1
        else:
            found.append((sign, child))
            sign = 1
    return found


def _expression(tree: Any) -> Expression:
    match tree.data:
        case "access":
            return _access(tree)
        case "number":
            if math.isinf(value := float(tree.children[0])):
                raise KernelError(f"The number {tree.children[0][:24]} is too large for floating point.")
            return Number(value)
        case "product":
            return multiply(map(_expression, tree.children))
    parts = [(sign, _expression(child)) for sign, child in _signed(tree.children)]
    return add(part if sign > 0 else negate(part) for sign, part in parts)


def _access(tree: Any) -> Access:
    name, *subscripts = tree.children
    return Access(str(name), tuple(map(_subscript, subscripts)))


def _subscript(tree: Any) -> Index:
    total = Index()
    for sign, multiple in _signed(tree.children):
        term = Index((), 1)
        for token in multiple.children:
            if token.type == "NAME":
                term = Index.of(str(token))
            else:
                sign *= whole_number(token)
        total += term * sign
    return total
