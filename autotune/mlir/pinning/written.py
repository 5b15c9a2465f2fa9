"""Finds the parts of one linalg operation in the module's text, in custom or generic form."""

from __future__ import annotations

from itertools import pairwise, takewhile

from autotune.errors import KernelError
from autotune.frozen import frozen
from autotune.mlir.pinning.source import Piece, Source, split_pieces
from autotune.mlir.reading.operations import Operation
from autotune.mlir.reading.syntax import words


@frozen
class WrittenOperand:
    value: Piece
    type: list[Piece]


@frozen
class Written:
    result: Piece
    pieces: list[Piece]
    """From the operation's name up to its location."""
    end: int
    """After its location."""
    operands: list[WrittenOperand]
    result_type: list[Piece]
    """Empty where the custom form leaves it out."""

    def after(self, word: str) -> Piece | None:
        return next((second for first, second in pairwise(self.pieces) if first.word == word), None)


def written(source: Source, operation: Operation) -> Written:
    anchor = next(word for word in words(operation.items) if word.startswith("%"))
    group = source.piece_of(anchor).parent
    assert group is not None
    siblings = group.siblings
    names = (operation.name, f'"{operation.name}"')
    start = next(place for place in range(siblings.index(group), -1, -1) if siblings[place].word in names)
    if len(operation.results) != 1 or siblings[start - 2].word != operation.results[0]:
        raise KernelError("it has no single result that is a tensor")
    following = _following(operation)
    rest = list(
        takewhile(
            lambda piece: piece.word[0] not in "%^" and piece.word.strip('"') not in ("loc", following),
            siblings[start + 1 :],
        )
    )
    pieces = [siblings[start], *rest]
    location = siblings[start + len(pieces) :][:2]
    end = location[-1].end if location and location[0].word == "loc" else pieces[-1].end
    arrow = next((place for place, piece in enumerate(pieces) if piece.word == "->"), len(pieces))
    result_type = pieces[arrow + 1 :]
    if result_type and result_type[0].word == "(":
        result_type = result_type[0].parts
    return Written(siblings[start - 2], pieces, end, _operands(operation, pieces, arrow), result_type)


def _following(operation: Operation) -> str:
    siblings = operation.parent.body if operation.parent else []
    return next((second.name for first, second in pairwise(siblings) if first is operation), "")


def _operands(operation: Operation, pieces: list[Piece], arrow: int) -> list[WrittenOperand]:
    if operation.generic_form:
        lists = [[pieces[1].parts, pieces[arrow - 1].parts]]
    else:
        lists = [group.split(":") for word, group in pairwise(pieces) if word.word in ("ins", "outs")]
    return [
        WrittenOperand(value[0], type) for halves in lists for value, type in zip(*map(split_pieces, halves))
    ]
