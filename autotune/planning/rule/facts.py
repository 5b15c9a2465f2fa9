"""What the rule's formulas know of a loop nest in one order. The plug-in's `count` works out the same."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from operator import mul

from autotune.frozen import frozen
from autotune.planning.rule.terms import MOST_UNROLLED, PAGE_BYTES, ROW_ENTRIES, UNKNOWN_EXTENT, WINDOW_FILL


@frozen
class LevelFacts:
    loops: tuple[str, ...]
    sparse: bool
    singleton: bool


@frozen
class Operand:
    levels: tuple[LevelFacts, ...]
    strides: Mapping[str, int]
    """In elements, for each loop that indexes it."""
    element_bytes: int
    plain: bool
    converted: float = 0.0
    """How many times it is converted in each call."""


@frozen
class Nest:
    extents: Mapping[str, int]
    parallel: frozenset[str]
    inputs: tuple[Operand, ...]
    output: Operand


@dataclass
class LoopFacts:
    """docs/rule.md defines each fact."""

    length: float
    starts: float = 0.0
    steps: float = 0.0
    levels: int = 0
    runs: bool = False
    repeats: bool = False
    unrolled: bool = False
    chain: float = 0.0


@dataclass
class Access:
    """docs/rule.md defines each fact."""

    count: float
    bytes: int
    written: bool
    guessed: bool
    lane_stride: int
    rows: float
    row_bytes: int
    alignment: int
    inner_stride: int
    jumps: float
    jump_bytes: int
    converted: float


def facts_of(nest: Nest, order: Sequence[str]) -> tuple[list[LoopFacts], list[Access]]:
    loops = _loops(nest, order)
    rolled = next((name for name in reversed(order) if not loops[name].unrolled), "")
    vector = rolled if rolled in nest.parallel and not loops[rolled].levels else ""
    if not vector:
        summing = list(takewhile(lambda name: name not in nest.parallel, reversed(order)))
        for innermost in summing[:1]:
            loops[innermost].chain = math.prod(loops[name].length for name in summing)
    operands = [operand for operand in (*nest.inputs, nest.output) if operand.strides]
    return list(loops.values()), [_access(nest, operand, loops, vector) for operand in operands]


def _loops(nest: Nest, order: Sequence[str]) -> dict[str, LoopFacts]:
    loops = {name: LoopFacts(nest.extents[name]) for name in order}
    moves_row = dict.fromkeys(order, False)
    for operand in nest.inputs:
        for depth, level in enumerate(operand.levels):
            if not (level.sparse and level.loops):
                continue
            place = max(map(order.index, level.loops))
            name, loop = order[place], loops[order[place]]
            loop.levels += 1
            loop.runs |= any(below.singleton for below in operand.levels[depth + 1 : depth + 2])
            moves_row[name] |= place == 0 or order[place - 1] in operand.strides
            # The top level of a matrix lists nearly every row.
            if depth or len(operand.levels) == 1:
                entries = ROW_ENTRIES if len(level.loops) == 1 else WINDOW_FILL * nest.extents[name]
                loop.length = min(loop.length, entries)
    starts = accumulate((loop.length for loop in loops.values()), mul, initial=1.0)
    outer_is_dense = False
    for (name, loop), count in zip(loops.items(), starts):
        loop.starts, loop.steps = count, count * loop.length
        loop.repeats = bool(loop.levels) and outer_is_dense and not moves_row[name]
        outer_is_dense = not loop.levels
    size = 2.0 + sum(name in operand.strides for name in order[-1:] for operand in nest.inputs)
    for loop in reversed(loops.values()):
        size *= loop.length
        if loop.levels or size > MOST_UNROLLED:
            break
        loop.unrolled = True
    return loops


def _access(nest: Nest, operand: Operand, loops: Mapping[str, LoopFacts], vector: str) -> Access:
    strides, innermost, written = operand.strides, list(loops)[-1], operand is nest.output
    own = [name for name in loops if name in strides]
    along_row = min(own, key=strides.__getitem__)
    crossing = own[own.index(along_row) + 1 :] if operand.plain else []
    apart = [strides[name] * operand.element_bytes for name in crossing]
    jumping = next((name for name in reversed(own) if operand.plain and loops[name].levels), "")
    count = loops[own[-1]].steps
    return Access(
        count=count,
        bytes=operand.element_bytes,
        written=written,
        guessed=UNKNOWN_EXTENT in nest.extents.values(),
        lane_stride=strides.get(vector, 0),
        rows=math.prod(loops[name].length for name in crossing),
        row_bytes=max(apart, default=0),
        alignment=math.gcd(PAGE_BYTES, *apart),
        inner_stride=0 if loops[innermost].levels else strides.get(innermost, 0),
        jumps=loops[jumping].steps if jumping else 0.0,
        jump_bytes=strides.get(jumping, 0) * operand.element_bytes,
        converted=operand.converted * (count if written else math.prod(loops[name].length for name in own)),
    )
