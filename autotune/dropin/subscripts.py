"""Reads the subscripts of `numpy.einsum`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from string import ascii_letters, ascii_lowercase, ascii_uppercase
from typing import Any

from autotune.errors import KernelError, MisfitError

Loops = tuple[str, ...]
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands of the form `einsum(A, [0, 1], x, [1], [0])`."""
    subscripts = ",".join(map(_letters, arguments[1::2]))
    if len(arguments) % 2:
        return f"{subscripts}->{_letters(arguments[-1])}", arguments[:-1:2]
    return subscripts, arguments[::2]


def _letters(sublist: Any) -> str:
    letters: dict[Any, str] = {**dict(enumerate(ascii_uppercase + ascii_lowercase)), ...: "..."}
    try:
        return "".join(letters[label] for label in sublist)
    except (KeyError, TypeError):
        raise KernelError(
            'einsum takes subscripts such as "ik,k" and then the operands, or each operand and then a list '
            f"of numbers below {len(ascii_letters)}."
        ) from None


def loops_for(subscripts: str, shapes: Sequence[tuple[int, ...]]) -> tuple[list[Loops], Loops]:
    """A loop for each dimension of each operand, and of the result.

    A dimension of extent 1 that is broadcast gets a loop of its own, and summing over that changes nothing.
    """
    left, arrow, right = "".join(subscripts.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise KernelError(f'"{subscripts}" has subscripts for {len(terms)} operands, but {len(shapes)} came.')
    inputs = [_expanded(term, len(shape), subscripts) for term, shape in zip(terms, shapes)]
    counts = Counter(loop for loops in inputs for loop in loops)
    hidden = _hidden(sum(loop not in ascii_letters for loop in counts))
    if not arrow:
        output = (*hidden, *sorted(loop for loop, n in counts.items() if n == 1 and loop not in hidden))
    else:
        before, ellipsis, after = _parts(right, subscripts)
        if hidden and not ellipsis:
            raise KernelError(
                f'In "{subscripts}" the operands have dimensions under "...", but not the result.'
            )
        output = (*before, *hidden, *after)
    for loop in output:
        if loop not in counts or output.count(loop) > 1:
            fault = "twice" if loop in counts else "but no operand does"
            raise KernelError(f'In "{subscripts}" the result has the subscript {loop} {fault}.')
    return _broadcast(inputs, shapes), output


def _parts(term: str, subscripts: str) -> tuple[str, ...]:
    if not (match := _TERM.fullmatch(term)):
        raise KernelError(
            f'"{subscripts}" is no einsum string. Use letters, commas and "...", as in ik,kj->ij.'
        )
    return match.groups("")


def _hidden(count: int) -> Loops:
    """The loops under an ellipsis. They are numbered from the right, where broadcasting aligns them."""
    return tuple(f"dim{number}" for number in range(count, 0, -1))


def _expanded(term: str, rank: int, subscripts: str) -> Loops:
    before, ellipsis, after = _parts(term, subscripts)
    left_over = rank - len(before + after)
    if left_over < 0 or (left_over and not ellipsis):
        raise MisfitError(f'In "{subscripts}" an operand of rank {rank} has the subscripts "{term}".')
    return (*before, *_hidden(left_over), *after)


def _broadcast(inputs: list[Loops], shapes: Sequence[tuple[int, ...]]) -> list[Loops]:
    longer = {loop for loops, shape in zip(inputs, shapes) for loop, n in zip(loops, shape) if n != 1}
    renamed = []
    for number, (loops, shape) in enumerate(zip(inputs, shapes)):
        # Within one operand nothing is broadcast: a repeated subscript takes a diagonal.
        own = {loop for loop, extent in zip(loops, shape) if extent != 1}
        renamed.append(tuple(f"{loop}_{number}" if loop in longer - own else loop for loop in loops))
    return renamed
